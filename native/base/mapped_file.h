#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define FUSE_MAGIC 0x65735546 // Only recent headers have it.

// A mapping of code, as a perf record or /proc/PID/maps gives it.
struct mapped_file {
    uint64_t start, size, file_offset;
    uint64_t inode; // 0 if unknown.
    const uint8_t *build_id; // Newer perf asks for this in place of the inode.
    size_t build_id_size;
    const char *path;
    bool executable;
};
