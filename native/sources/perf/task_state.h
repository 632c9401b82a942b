// What only the perf source knows of a thread and of a process.
#pragma once

#include "target/tasks.h"

struct perf_thread {
    // Kept from the switch records, which different CPUs' rings give out of order.
    _Atomic uint64_t switched_in_ns, switched_out_ns, blocked_ns; // The latest of each.
    _Atomic uint64_t read_block_ns; // The start of the block whose stack was read last.
    _Atomic uint64_t resumed_ns;    // The end of that block, or NEVER_NS.
    _Atomic bool queued;            // It is in a list that the next scan will look at.

    // For attaching.
    _Atomic uint64_t attached_ns; // When it got events of its own, until its first switch record.
    _Atomic uint64_t covered_ns;  // What it creates after this inherits all our events. 0 if it may lack some.
    _Atomic bool maybe_doubled;   // It may have both inherited events and its own.

    // For renewing the timers.
    _Atomic bool may_be_forking;      // It has made no thread since it got them.
    _Atomic bool has_doubtful_timers; // It may lack some, or have some twice.
    _Atomic uint64_t timers_ns;       // When they were opened, for it or for an ancestor. 0 for the first ones.
};
DEFINE_SOURCE_STATE(perf_thread, thread);

struct perf_process {
    _Atomic uint32_t last_sampled_tid;
};
DEFINE_SOURCE_STATE(perf_process, process);
