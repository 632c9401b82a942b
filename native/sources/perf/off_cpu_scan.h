// The thread that reads the stacks which give no samples: it visits each blocked thread once per block.
#pragma once

#include "sources/perf/cpu_reader.h"

// `root_tid`'s waits are read first when there is no time for all.
void off_cpu_scan_start(struct cpu_readers *readers, uint32_t root_tid);
void off_cpu_scan_stop(void);

// For a thread that was asleep before it had events. Only before off_cpu_scan_start.
void off_cpu_scan_add_sleeper(struct thread *thread, uint64_t time_ns);
