// The layout of a recording. perflat/recording/tables.py defines the records and enums, and says what they mean.
#pragma once

#include "tables.h" // Made by the build.

#define PACKED __attribute__((packed))

enum chunk_flag { CHUNK_DELTAS = 2, CHUNK_TIMED = 4 };

// A timed chunk's payload starts with this.
struct chunk_times {
    uint64_t earliest_ns, latest_ns;
};

struct PACKED chunk_header {
    char tag[4];
    uint16_t record_bytes; // 0 marks a JSON document.
    uint16_t flags;
    uint32_t stored_bytes, raw_bytes, checksum;
};
