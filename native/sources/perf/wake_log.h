// Writes the rows of the wake-ups that one CPU made. Thread-safe.
#pragma once

#include "sources/perf/ring.h"
#include "sources/perf/wake_tracepoint.h"

struct wake_log;
struct wake_log *wake_log_new(struct ring *ring, const struct wake_tracepoint *tracepoint);

// Takes what the ring holds. Call it inside an epoch. `log` may be NULL.
void wake_log_drain(struct wake_log *log);
