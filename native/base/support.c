#include "base/support.h"

#include <errno.h>
#include <linux/futex.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#define THREAD_STACK_BYTES (1 << 20)
#define SHORTEST_SLICE_NS (100 * MICROSECOND_NS)

void die(const char *action) {
    fprintf(stderr, "perflat: the helper could not %s: %s\n", action, strerror(errno));
    _exit(1);
}

void *allocate(size_t size) {
    void *memory = calloc(1, size);
    if (!memory)
        die("allocate memory");
    return memory;
}

void buffer_append(struct buffer *buffer, const void *bytes, size_t size) {
    if (size == 0)
        return;
    if (size > buffer->capacity - buffer->size) {
        buffer->capacity = 2 * (buffer->size + size);
        if (!(buffer->bytes = realloc(buffer->bytes, buffer->capacity)))
            die("allocate memory");
    }
    memcpy((char *)buffer->bytes + buffer->size, bytes, size);
    buffer->size += size;
}

void buffer_free(struct buffer *buffer) {
    free(buffer->bytes);
    *buffer = (struct buffer){0};
}

bool avoid_new_kernel_features(void) { return getenv("PERFLAT_OLD_KERNEL") != NULL; }

// A futex, since many C libraries can wait on a semaphore only by the wall clock, which may be set back.
bool wakeup_wait_until(struct wakeup *wakeup, uint64_t deadline_ns) {
    struct timespec deadline = ns_timespec(deadline_ns);
    syscall(SYS_futex, &wakeup->is_pending, FUTEX_WAIT_BITSET_PRIVATE, 0, &deadline, NULL, FUTEX_BITSET_MATCH_ANY);
    return atomic_exchange(&wakeup->is_pending, 0);
}

void wakeup_send(struct wakeup *wakeup) {
    if (!atomic_exchange(&wakeup->is_pending, 1))
        syscall(SYS_futex, &wakeup->is_pending, FUTEX_WAKE_PRIVATE, 1);
}

uint64_t next_scan_ns(uint64_t due_ns, uint64_t period_ns) {
    uint64_t time_ns = now_ns();
    uint64_t interval_ns = period_ns / 2 + mix_hash(mix_hash(0, time_ns), due_ns) % period_ns;
    bool is_late = time_ns > due_ns + period_ns / 2; // Scans that were missed are not made up for.
    return (is_late ? time_ns : due_ns) + interval_ns;
}

void raise_descriptor_limit(void) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
}

pthread_t start_thread(void *(*run)(void *), void *argument) {
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, THREAD_STACK_BYTES);
    if ((errno = pthread_create(&thread, &attributes, run, argument)))
        die("start a thread");
    pthread_attr_destroy(&attributes);
    return thread;
}

uint32_t usable_cpu_count(void) {
    cpu_set_t cpus[MAX_CPUS / CPU_SETSIZE];
    return sched_getaffinity(0, sizeof cpus, cpus) == 0 ? (uint32_t)CPU_COUNT_S(sizeof cpus, cpus) : 1;
}

bool pin_to_cpu(uint32_t cpu) {
    cpu_set_t *set = allocate(CPU_ALLOC_SIZE(cpu + 1));
    CPU_SET_S(cpu, CPU_ALLOC_SIZE(cpu + 1), set);
    bool is_pinned = sched_setaffinity(0, CPU_ALLOC_SIZE(cpu + 1), set) == 0;
    free(set);
    return is_pinned;
}

// The kernel's struct sched_attr, which only recent C libraries declare.
struct scheduling {
    uint32_t size, policy;
    uint64_t flags;
    int32_t nice;
    uint32_t priority;
    uint64_t slice_ns, deadline_ns, period_ns;
};

bool request_real_time(void) {
    struct sched_param lowest = {.sched_priority = 1};
    return !avoid_new_kernel_features() && pthread_setschedparam(pthread_self(), SCHED_FIFO, &lowest) == 0;
}

bool request_short_slice(void) {
    if (avoid_new_kernel_features())
        return false;
    // From Linux 6.12 the thread with the shorter slice preempts. Older kernels accept it and report 0.
    struct scheduling wanted = {
        .size = sizeof wanted,
        .policy = SCHED_OTHER,
        .nice = getpriority(PRIO_PROCESS, 0),
        .slice_ns = SHORTEST_SLICE_NS,
    };
    struct scheduling granted = {0};
    return syscall(SYS_sched_setattr, 0, &wanted, 0) == 0 &&
           syscall(SYS_sched_getattr, 0, &granted, sizeof granted, 0) == 0 &&
           granted.slice_ns == SHORTEST_SLICE_NS;
}
