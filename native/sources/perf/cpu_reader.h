// Threads that are pinned to a CPU each, and wake for each of its samples.
//
// A reader preempts the sampled thread, whose Python stack therefore stands still while it is read.
#pragma once

#include <semaphore.h>

#include "sources/perf/perf_events.h"
#include "sources/perf/switch_log.h"
#include "sources/perf/wake_log.h"
#include "stacks/sampler.h"

struct cpu_reader {
    struct cpu_readers *all;
    struct cpu_rings *rings;
    struct switch_log *log;
    struct wake_log *wake_ups; // NULL where they are not recorded.
    struct sampler sampler;
    pthread_t thread;
    int epoll_fd, wake_fd;
    _Atomic bool watching; // It will wake by itself if its CPU's next sample does not come.
    uint32_t last_sampled_tid;
    uint64_t last_out_ns;
    struct sample_record missed_sample; // Held back until the next round. Its time is 0 if there is none.
};

struct cpu_readers {
    const struct perf_events *events;
    struct cpu_reader *each;
    size_t count;
    sem_t pinned;
    _Atomic bool sampling; // Until then no sample is expected.
    _Atomic bool stopping;
    // While this is set, a reader wakes the scan if it sees a thread block, or stops watching.
    _Atomic bool scan_is_paused;
    struct wakeup scan_wakeup;
};

#define EACH_READER(reader, readers) \
    for (struct cpu_reader *reader = (readers)->each; reader < (readers)->each + (readers)->count; reader++)

// Returns once each is on its CPU.
void cpu_readers_start(struct cpu_readers *readers, const struct perf_events *events);
// They read what is left in the rings first.
void cpu_readers_stop(struct cpu_readers *readers);

void cpu_reader_wake(struct cpu_reader *reader);
// Wakes the reader if its CPU's occupant has gone without a sample for too long, and it is not watching.
void cpu_reader_check(struct cpu_reader *reader, const struct occupant *occupant, uint64_t time_ns);
