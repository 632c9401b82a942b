// What the front end found in a perf.data file's header. perflat/record/perf_data/replay.py writes these structs.
#pragma once

#include <linux/limits.h>

#include "output/format.h"
#include "sources/perf/perf_record.h"

enum { MAX_BUILD_ID_SIZE = 20 };

struct PACKED replay_event {
    uint64_t sample_type, read_format, sample_regs_user, branch_sample_type;
    uint64_t default_period; // For samples that do not give theirs.
    uint8_t sample_id_all, is_wanted;
};

struct PACKED replay_id {
    uint64_t id;
    uint32_t event;
};

struct PACKED replay_build_id {
    uint8_t id[MAX_BUILD_ID_SIZE]; // Padded with zeros.
    uint32_t path;                 // An offset in `text`.
};

struct replay_plan {
    // The four arrays follow this header, in their order here.
    struct PACKED {
        uint64_t data_offset, data_size;
        uint64_t written_realtime_ns; // When perf finished the file.
        uint32_t event_count, id_count, build_id_count, text_size;
        uint8_t is_like_perf; // perf's rule counts idle CPUs, and takes no parallelism from the switches of whole CPUs.
        uint8_t can_unwind;   // The registers are those of our own architecture.
    } header;
    struct replay_event *events;
    struct replay_id *ids;             // Sorted by id.
    struct replay_build_id *build_ids; // Sorted by path.
    char *text;                        // Strings that end in NUL. The first is perf's build-id cache.
};

static inline bool is_idle(const struct perf_record *record) { return record->pid == 0 && record->tid == 0; }

// Reads standard input.
void replay_plan_read(struct replay_plan *plan);

// Parses a record by the layout of the event that made it, and returns that event. NULL if it is malformed.
const struct replay_event *replay_plan_parse(const struct replay_plan *plan, const uint8_t *bytes, size_t size,
                                             struct perf_record *record);

// Where the file that was mapped is now: at its path, in perf's build-id cache, or (NULL) nowhere.
const char *replay_plan_locate(const struct replay_plan *plan, const struct mapped_file *mapping,
                               uint64_t mapped_realtime_ns, char cached_path[PATH_MAX]);
