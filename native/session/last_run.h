// Says for how long a blocked thread has not run, by the scheduler's own note of when it last did.
#pragma once

#include "base/support.h"

// A lower bound: the scheduler's clock leaves out interrupts and stolen time. 0 if it is not known.
// It moves the calling thread to that CPU, unless the deadline has passed.
uint64_t time_since_last_run_ns(uint32_t pid, uint32_t tid, uint32_t cpu, uint64_t deadline_ns);
