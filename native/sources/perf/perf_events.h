// Opens the perf events and their rings.
//
// Each CPU has a ring for each stream, so that big samples never push out switches, and neither pushes out mappings.
#pragma once

#include "sources/perf/ring.h"
#include "sources/perf/sample_timers.h"
#include "sources/perf/wake_tracepoint.h"

enum stream {
    STREAM_SAMPLES,
    STREAM_SWITCHES,
    STREAM_TASKS, // Forks, exits, names and mappings.
    STREAM_WAKE_UPS, // Only where the tracepoint is allowed.
    STREAM_COUNT,
};

struct cpu_rings {
    int cpu;
    struct ring rings[STREAM_COUNT];
    struct sample_timers timers;
    uint64_t lost_by_closed_timers;
};

struct perf_events {
    _Atomic uint64_t period_ns;
    bool kernel_samples, counts_losses;
    uint32_t stack_copy_bytes;
    int stream_count; // Those that have rings.
    struct wake_tracepoint waking;
    bool follows_wake_ups;
    int waking_fd;
    struct perf_layout layouts[STREAM_COUNT];
    size_t cpu_count;
    struct cpu_rings *cpus;
    struct buffer followed, prepared; // Of struct followed_event.
};

// Keeps all the rings together within this, which is a rank's share of the user's locked memory. 0 sets no limit.
void perf_events_limit_locked_bytes(uint64_t most_bytes);
// Finds out what the kernel allows, and maps the rings. Returns NULL, or the step that failed with errno set.
const char *perf_events_init(struct perf_events *events, uint64_t period_ns);
void perf_events_deinit(struct perf_events *events);

enum follow_flag { FOLLOW_FROM_EXEC = 1, FOLLOW_WITH_SAMPLES = 2 };

// Records the thread, and all that it creates from now on, on every CPU. False with errno set.
bool perf_events_follow(struct perf_events *events, uint32_t tid, unsigned flags);
void perf_events_switch(struct perf_events *events, enum stream stream, bool on);

// Opens new sampling timers for the thread, switched off. False with errno set.
bool perf_events_prepare_timers(struct perf_events *events, uint32_t tid, uint64_t period_ns);
// The prepared timers take the place of all others, and of what those have passed on to new threads.
void perf_events_replace_timers(struct perf_events *events, uint64_t period_ns, bool varies);
void perf_events_drop_prepared(struct perf_events *events);

// LOST records come only once a ring has room again. This asks the kernel, at the price of interrupts.
void perf_events_count_losses(struct perf_events *events);
uint64_t perf_events_lost(const struct perf_events *events, enum stream stream);
