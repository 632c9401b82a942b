// A copy of the memory that a walk along one thread's frames needs.
//
// A stack lies mostly where it lay at the last sample. So the parts of pages that recent walks touched are
// fetched with one system call, which is both fast and close to a single instant. Others are read on demand.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#define PYTHON_PAGE_BYTES 4096 // No system's pages are smaller, so each is mapped as a whole or not at all.
#ifndef PYTHON_SNAPSHOT_PAGES // native/preload/ keeps fewer.
#define PYTHON_SNAPSHOT_PAGES 256
#endif
#define PYTHON_MAX_PEEK_BYTES 320

struct python_extent {
    uint64_t page;
    uint16_t start, end;
    uint16_t walks_unused;
    uint16_t turn; // How many pages the walk had touched before this one.
};

// What one thread's next walk will probably touch, by rising address.
struct python_forecast {
    uint32_t count;
    struct python_extent extents[PYTHON_SNAPSHOT_PAGES];
};

struct python_snapshot {
    pid_t pid;
    uint32_t count, last_used, pages_touched;
    bool has_missed; // Some bytes were read later than the others.
    struct python_copy {
        struct python_extent wanted;
        uint16_t valid_start, valid_end;
    } copies[PYTHON_SNAPSHOT_PAGES];
    uint8_t joined[PYTHON_MAX_PEEK_BYTES];
    uint8_t bytes[PYTHON_SNAPSHOT_PAGES][PYTHON_PAGE_BYTES];
};

void python_snapshot_clear(struct python_snapshot *snapshot, pid_t pid);
void python_snapshot_take(struct python_snapshot *snapshot, pid_t pid, const struct python_forecast *forecast);

// The bytes, valid until the next call, or NULL if they are not mapped or the snapshot is full.
const uint8_t *python_snapshot_peek(struct python_snapshot *snapshot, uint64_t address, size_t size);

static inline bool python_snapshot_is_full(const struct python_snapshot *snapshot) {
    return snapshot->pages_touched == PYTHON_SNAPSHOT_PAGES;
}

void python_snapshot_forecast(const struct python_snapshot *snapshot, struct python_forecast *forecast);
