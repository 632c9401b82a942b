// Clocks, memory and scheduling, as every part of the helper uses them.
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/param.h>
#include <time.h>

#define MICROSECOND_NS UINT64_C(1000)
#define MILLISECOND_NS UINT64_C(1000000)
#define SECOND_NS UINT64_C(1000000000)
#define NEVER_NS UINT64_MAX
#define MAX_CPUS 8192 // The most that Linux can be built for.
#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

static inline uint64_t timespec_ns(struct timespec time) {
    return (uint64_t)time.tv_sec * SECOND_NS + (uint64_t)time.tv_nsec;
}

static inline struct timespec ns_timespec(uint64_t time_ns) {
    return (struct timespec){(time_t)(time_ns / SECOND_NS), (long)(time_ns % SECOND_NS)};
}

static inline uint64_t clock_ns(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return timespec_ns(time);
}

static inline uint64_t now_ns(void) { return clock_ns(CLOCK_MONOTONIC); }

static inline uint64_t mix_hash(uint64_t hash, uint64_t value) {
    hash = (hash ^ value) * UINT64_C(0x9E3779B97F4A7C15);
    return hash ^ hash >> 32;
}

// Ends the helper. The target goes on, and the front end keeps what was written.
_Noreturn void die(const char *action);

// Zeroed memory. Never NULL.
void *allocate(size_t size);

struct buffer {
    void *bytes;
    size_t size, capacity;
};

void buffer_append(struct buffer *buffer, const void *bytes, size_t size);
void buffer_free(struct buffer *buffer);

#define BUFFER_EACH(type, item, buffer) \
    for (type *item = (buffer)->bytes; item && (char *)item < (char *)(buffer)->bytes + (buffer)->size; item++)

// True if PERFLAT_OLD_KERNEL is set, which tests use to do without all that a user lacks on Linux 5.4.
bool avoid_new_kernel_features(void);

// Wakes one sleeping thread.
struct wakeup {
    _Atomic uint32_t is_pending;
};

void wakeup_send(struct wakeup *wakeup);
// Sleeps until the deadline. Returns true, and sooner, if a wake-up was sent since the last call.
bool wakeup_wait_until(struct wakeup *wakeup, uint64_t deadline_ns);
// When the scan after the one at `due_ns` is due: between half a period and one and a half later, at random.
// A scan delays the target, so after a fixed interval it would find it in a fixed phase.
uint64_t next_scan_ns(uint64_t due_ns, uint64_t period_ns);

void raise_descriptor_limit(void);
pthread_t start_thread(void *(*run)(void *), void *argument);
uint32_t usable_cpu_count(void);
bool pin_to_cpu(uint32_t cpu);

// Two ways for this thread to preempt others as soon as it wakes. Each returns whether it was granted.
bool request_real_time(void); // Takes a privilege.
bool request_short_slice(void);
