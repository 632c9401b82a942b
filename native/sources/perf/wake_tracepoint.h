// Finds the tracepoint sched:sched_waking, which names each woken thread, and decodes its records.
#pragma once

#include "output/format.h"
#include "sources/perf/perf_record.h"

struct wake_tracepoint {
    uint64_t id; // perf_event_attr's config. 0 if it is out of reach.
    size_t woken_offset;
};

struct wake_tracepoint wake_tracepoint_find(void);

// The row's ids are those of the first PID namespace. False if the record is too short.
bool wake_tracepoint_decode(const struct wake_tracepoint *tracepoint, const struct perf_record *record,
                            struct wake_up_record *row);
