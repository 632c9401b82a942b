// Turns perf records, live or from a file, into what every source gives: raw samples and changes to the tasks.
#pragma once

#include "sources/perf/perf_record.h"
#include "stacks/raw_sample.h"

// Without Python frames. It points into `record` and its bytes. Call it inside an epoch.
struct raw_sample perf_raw_sample(const struct perf_record *record);

// Applies a FORK, EXIT, COMM, MMAP or MMAP2 record, and ignores any other. Returns what tasks_exec returns.
bool perf_apply_task_record(const struct perf_record *record);
