#include "sources/perf/ring.h"

#include <sys/mman.h>
#include <unistd.h>

#include "base/namespaces.h"

bool ring_init(struct ring *ring, int fd, size_t data_bytes, const struct perf_layout *layout) {
    size_t page_bytes = (size_t)getpagesize();
    uint8_t *start = mmap(NULL, page_bytes + data_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (start == MAP_FAILED)
        return false;
    *ring = (struct ring){
        .fd = fd, .header = (void *)start, .data = start + page_bytes, .data_bytes = data_bytes, .layout = layout};
    ring->clock_offset_ns = proc_clock_offsets(OWN_PROCESS).monotonic_ns;
    return true;
}

void ring_deinit(struct ring *ring) {
    if (!ring->header)
        return;
    munmap(ring->header, (size_t)getpagesize() + ring->data_bytes);
    close(ring->fd);
    buffer_free(&ring->wrapped);
    ring->header = NULL;
}

static size_t tail_offset(const struct ring *ring) { return ring->tail & (ring->data_bytes - 1); }

// Records are multiples of 8 bytes, so a header never wraps.
static size_t oldest_size(const struct ring *ring) {
    return ((const struct perf_event_header *)(ring->data + tail_offset(ring)))->size;
}

bool ring_peek(struct ring *ring, struct perf_record *record) {
    for (;; ring_pop(ring)) {
        if (ring->tail == ring->known_head)
            ring->known_head = __atomic_load_n(&ring->header->data_head, __ATOMIC_ACQUIRE);
        if (ring->tail == ring->known_head)
            return false;
        const void *bytes = ring->data + tail_offset(ring);
        size_t size = oldest_size(ring), size_before_end = ring->data_bytes - tail_offset(ring);
        if (size > size_before_end) {
            ring->wrapped.size = 0;
            buffer_append(&ring->wrapped, bytes, size_before_end);
            buffer_append(&ring->wrapped, ring->data, size - size_before_end);
            bytes = ring->wrapped.bytes;
        }
        if (perf_record_parse(ring->layout, bytes, size, record)) {
            record->time_ns += (uint64_t)ring->clock_offset_ns;
            return true;
        }
        ring->lost_count++;
    }
}

void ring_pop(struct ring *ring) {
    uint64_t tail = ring->tail + MAX(oldest_size(ring), sizeof(struct perf_event_header));
    atomic_store_explicit(&ring->tail, tail, memory_order_release);
    // The kernel's CPU writes to the header with every record, so it is touched once a batch.
    if (tail == ring->known_head || tail - ring->released_tail >= ring->data_bytes / 8) {
        ring->released_tail = tail;
        __atomic_store_n(&ring->header->data_tail, tail, __ATOMIC_RELEASE);
    }
}
