// Applies the forks, exits, names and mappings that wait in all CPUs' rings, in order of time.
#pragma once

#include "sources/perf/perf_events.h"

void task_records_start(struct perf_events *events);
// Any thread may call it, inside an epoch. With nothing to apply, it takes no lock and returns false.
// It looks at every CPU's ring, so a sample calls it only where there is a sign of such a record.
bool task_records_apply(void);

// The time of the first exec, or 0 if there has been none.
uint64_t task_records_first_exec_ns(void);
// Whether records were lost since the last call. What they told must then be read from /proc.
bool task_records_take_loss(void);
