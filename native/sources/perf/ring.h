// A ring buffer that the kernel fills with perf records. One thread at a time may take from it.
#pragma once

#include "base/support.h"
#include "sources/perf/perf_record.h"

struct ring {
    int fd;
    struct perf_event_mmap_page *header;
    const uint8_t *data;
    uint64_t data_bytes;
    _Atomic uint64_t tail;
    uint64_t known_head, released_tail;
    const struct perf_layout *layout;
    int64_t clock_offset_ns;      // The kernel stamps records without regard to our time namespace.
    struct buffer wrapped;        // A copy of the record that runs over the ring's end.
    _Atomic uint64_t lost_count;  // Records dropped for lack of room.
};

// Takes over `fd`, unless it fails, with errno set. `data_bytes` is a power of two.
bool ring_init(struct ring *ring, int fd, size_t data_bytes, const struct perf_layout *layout);
void ring_deinit(struct ring *ring);

// Any thread may ask.
static inline bool ring_has_records(const struct ring *ring) {
    return __atomic_load_n(&ring->header->data_head, __ATOMIC_ACQUIRE) != ring->tail;
}

// Decodes the oldest record, which stays valid until ring_pop. False if there is none.
bool ring_peek(struct ring *ring, struct perf_record *record);
void ring_pop(struct ring *ring);
