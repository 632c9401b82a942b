// What the session asks of a live source of samples.
#pragma once

#include "base/support.h"

#define EXEC_WAIT_NS (500 * MILLISECOND_NS) // For a launched command's exec to show, once it has begun.

struct recording_plan {
    uint64_t period_ns;
    const uint32_t *pids; // The first is the root.
    size_t pid_count;
    bool launched; // The root is our child, and is held just before its exec.
    bool delayed;  // Samples are not wanted until start_sampling.
    // The source may set these.
    uint64_t granted_period_ns;    // If it cannot keep to `period_ns`.
    const struct preload *preload; // A library that the source needs in the root, or NULL.
};

// What a source can see. The analysis asks for these, and never for the source's name.
enum capability {
    CAPABILITY_SWITCHES = 1,
    CAPABILITY_INSTRUCTION_ADDRESSES = 2, // Samples of running threads have native stacks.
    CAPABILITY_KERNEL_FRAMES = 4,
    CAPABILITY_WAKERS = 8,
    CAPABILITY_THREAD_STATES = 16,  // Each thread's state is polled from /proc.
    CAPABILITY_MISSED_SAMPLES = 32, // It notices when a period on a CPU passes without a sample.
};

struct backend {
    const char *name;
    // Returns NULL, or the step that failed, with errno set and nothing left open.
    const char *(*prepare)(struct recording_plan *plan);
    // Called once a launched root has been let go. Returns when recording began.
    uint64_t (*start)(void);
    void (*start_sampling)(void);
    // Brings `totals` up to date, and forgets the tasks that have ended.
    void (*tidy)(void);
    void (*stop)(void);
    // A set of enum capability. It is settled once `prepare` has succeeded.
    unsigned (*capabilities)(void);
    // Asks for a longer period. The source adds a row to RATES once that holds, which may be later or never.
    void (*set_period)(uint64_t period_ns);
};

extern const struct backend perf_backend, timer_backend, poll_backend;
