// Running totals, which go into META with each flush.
#pragma once

#include "base/support.h"

struct totals {
    _Atomic uint64_t lost_samples, lost_switches, lost_task_records;
    _Atomic uint64_t throttles; // Times that the kernel paused the timer to keep to its rate limit.
    _Atomic uint64_t scans;
    _Atomic uint64_t scan_reads; // Threads that the scans looked at.
    _Atomic uint64_t awaits_over_limit;
    _Atomic uint64_t escaped_processes; // The kernel takes our events from a process that gains privileges.
};

extern struct totals totals;
