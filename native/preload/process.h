// Starts and ends the sampling of this process.
#pragma once

#include "sources/timer/preloading.h"
#include "sources/timer/shared.h"

// Without libc the library still loads, and does nothing.
extern char **environ __attribute__((weak));
#pragma weak getauxval

struct sampled_process {
    struct preload preload;
    _Atomic bool is_sampling;
    _Atomic bool hands_on; // To the programs that it runs.
    _Atomic bool is_filtered; // By seccomp, so any system call of ours might kill it.
    struct sigaction shown_action; // What the program takes the signal's action to be while we have the handler.
    uint64_t tick_ns;
    uintptr_t main_stack_top;
    uint32_t pid, sample_capacity;
    struct timer_segment *segment; // It stays mapped when sampling ends, as another thread may be writing to it.
};

extern struct sampled_process process;

// Another library's constructor may start a thread before ours has run.
void process_start_once(void);

// False in the child of a vfork, and in that of a fork that went round libc. It makes no system call once sampling
// has ended, as a seccomp filter may be the reason.
bool process_is_sampled(void);

// The program may have replaced it by a way that is not wrapped.
bool process_has_handler(void);

// Deletes all timers, and gives the signal back. The helper polls this process from now on.
void process_step_back(enum poll_cause cause);

static inline uint64_t raw_clock_ns(clockid_t clock) {
    struct timespec time = {0};
    RAW_SYSCALL(SYS_clock_gettime, clock, &time);
    return timespec_ns(time);
}

// Returns the index of a slot that was free, or `count`. The lowest is the likeliest to be in the cache.
static inline size_t take_slot(_Atomic uint8_t *slots, size_t count) {
    for (size_t index = 0; index < count; index++)
        if (atomic_load_explicit(&slots[index], memory_order_relaxed) == SLOT_FREE &&
            atomic_compare_exchange_strong(&slots[index], &(uint8_t){SLOT_FREE}, SLOT_TAKEN))
            return index;
    return count;
}

// NULL on failure.
void *raw_map(size_t size, int flags, int fd, size_t offset);
