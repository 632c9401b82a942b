// The first pass over a file's records: puts them in time order, and finds out what sort of recording it is.
#pragma once

#include "base/support.h"
#include "sources/replay/plan.h"

struct indexed_record {
    uint64_t time_ns, offset;
};

struct replay_index {
    struct buffer records; // Of struct indexed_record: the kernel's records that can be parsed.
    uint64_t start_ns, end_ns;
    uint64_t intact_size; // The records end here, or the damage begins.
    uint64_t malformed_samples, malformed_records;
    bool is_system_wide, has_hardware_trace;
};

struct replay_index replay_index_build(const struct replay_plan *plan, const uint8_t *data);
