// A thread that is pinned to one CPU and wakes for each of its samples.
//
// It preempts the sampled thread, whose Python stack therefore stands still while it is read.
#pragma once

#include <semaphore.h>

#include "perf_events.h"
#include "switch_log.h"
#include "worker.h"

struct cpu_reader {
    const struct perf_events *events;
    struct cpu_rings *rings;
    struct switch_log *log;
    struct worker worker;
    pthread_t thread;
    int wake_fd;
    sem_t ready;           // Posted once it is on its CPU.
    _Atomic bool stopping; // Once woken, it reads what is left and ends.
    _Atomic bool sampling; // Until then no tick is expected.
    _Atomic bool watching; // It will wake by itself if a tick is missed.
    uint32_t last_sampled_tid;
};

void cpu_reader_start(struct cpu_reader *reader, const struct perf_events *events, struct cpu_rings *rings);
void cpu_reader_wake(struct cpu_reader *reader);

// Wakes the reader if its CPU's occupant has gone without a sample for too long, and it is not watching.
void cpu_reader_check(struct cpu_reader *reader, const struct occupant *occupant, uint64_t time_ns);
