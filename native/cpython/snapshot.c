#include "cpython/snapshot.h"

#include <string.h>

#include "base/target_memory.h"

// Copying bytes costs far less than finding their page, so extents are generous.
#define GRAIN_BYTES 512
#define MAX_WALKS_UNUSED 6

_Static_assert(PYTHON_SNAPSHOT_PAGES <= TARGET_MAX_SPANS, "a snapshot is one read");

void python_snapshot_clear(struct python_snapshot *snapshot, pid_t pid) {
    snapshot->pid = pid;
    snapshot->count = snapshot->last_used = snapshot->pages_touched = 0;
    snapshot->has_missed = false;
}

// Copies of neighbouring pages that one span can fill.
struct run {
    uint16_t first, last, turn;
};

// In the order of the last walk. Reading a running thread's frames stalls it on its next write to them, so
// the pointer to the current frame has to be read first, or it would mostly be caught at such a write.
static size_t plan_runs(const struct python_forecast *forecast, struct run *runs) {
    const struct python_extent *extents = forecast->extents;
    size_t count = 0;
    for (uint16_t i = 0; i < forecast->count; i++) {
        struct run run = {i, i, extents[i].turn};
        while (i + 1u < forecast->count &&
               extents[i].page + extents[i].end == extents[i + 1].page + extents[i + 1].start) {
            run.last = ++i;
            run.turn = extents[i].turn < run.turn ? extents[i].turn : run.turn;
        }
        size_t place = count++;
        for (; place && runs[place - 1].turn > run.turn; place--)
            runs[place] = runs[place - 1];
        runs[place] = run;
    }
    return count;
}

void python_snapshot_take(struct python_snapshot *snapshot, pid_t pid, const struct python_forecast *forecast) {
    python_snapshot_clear(snapshot, pid);
    for (; snapshot->count < forecast->count; snapshot->count++) {
        struct python_extent extent = forecast->extents[snapshot->count];
        extent.walks_unused++;
        snapshot->copies[snapshot->count] = (struct python_copy){extent, extent.start, extent.end};
    }
    struct run runs[PYTHON_SNAPSHOT_PAGES];
    struct target_span spans[PYTHON_SNAPSHOT_PAGES];
    size_t count = plan_runs(forecast, runs);
    for (size_t i = 0; i < count; i++) {
        const struct python_extent *first = &forecast->extents[runs[i].first], *last = &forecast->extents[runs[i].last];
        uint64_t start = first->page + first->start;
        spans[i] =
            (struct target_span){start, snapshot->bytes[runs[i].first] + first->start, last->page + last->end - start};
    }
    // A read stops at a page that has been unmapped since.
    for (size_t done = 0; done < count && (done += target_read_spans(pid, spans + done, count - done)) < count;
         done++) {
        for (uint32_t i = runs[done].first; i <= runs[done].last; i++) {
            snapshot->copies[i].valid_end = 0;
            snapshot->copies[i].wanted.walks_unused = MAX_WALKS_UNUSED;
        }
    }
}

// The index of the page's copy, which may be new and empty, or -1.
static int find_copy(struct python_snapshot *snapshot, uint64_t page) {
    // Frames run down through a chunk, so the search does too.
    for (uint32_t step = 0, i = snapshot->last_used; step < snapshot->count; step++) {
        if (snapshot->copies[i].wanted.page == page)
            return (int)(snapshot->last_used = i);
        i = (i ? i : snapshot->count) - 1;
    }
    if (python_snapshot_is_full(snapshot))
        return -1;
    uint32_t spare = 0;
    if (snapshot->count < PYTHON_SNAPSHOT_PAGES)
        spare = snapshot->count++;
    else
        while (snapshot->copies[spare].wanted.walks_unused == 0)
            spare++;
    snapshot->copies[spare] =
        (struct python_copy){.wanted = {.page = page, .start = PYTHON_PAGE_BYTES, .walks_unused = MAX_WALKS_UNUSED}};
    return (int)(snapshot->last_used = spare);
}

static const uint8_t *peek_in_page(struct python_snapshot *snapshot, uint64_t address, size_t size) {
    size_t start = address % PYTHON_PAGE_BYTES, end = start + size;
    int index = find_copy(snapshot, address - start);
    if (index < 0)
        return NULL;
    struct python_copy *copy = &snapshot->copies[index];
    if (start < copy->valid_start || end > copy->valid_end) {
        snapshot->has_missed = true;
        copy->valid_start = copy->valid_end = 0;
        if (!target_read(snapshot->pid, address - start, snapshot->bytes[index], PYTHON_PAGE_BYTES))
            return NULL;
        copy->valid_end = PYTHON_PAGE_BYTES;
    }
    if (start < copy->wanted.start)
        copy->wanted.start = (uint16_t)(start / GRAIN_BYTES * GRAIN_BYTES);
    if (end > copy->wanted.end)
        copy->wanted.end = (uint16_t)((end + GRAIN_BYTES - 1) / GRAIN_BYTES * GRAIN_BYTES);
    if (copy->wanted.walks_unused)
        copy->wanted.turn = (uint16_t)snapshot->pages_touched++;
    copy->wanted.walks_unused = 0;
    return snapshot->bytes[index] + start;
}

const uint8_t *python_snapshot_peek(struct python_snapshot *snapshot, uint64_t address, size_t size) {
    size_t room = PYTHON_PAGE_BYTES - address % PYTHON_PAGE_BYTES;
    if (size <= room)
        return peek_in_page(snapshot, address, size);
    const uint8_t *part = size <= PYTHON_MAX_PEEK_BYTES ? peek_in_page(snapshot, address, room) : NULL;
    if (!part)
        return NULL;
    memcpy(snapshot->joined, part, room);
    if (!(part = peek_in_page(snapshot, address + room, size - room)))
        return NULL;
    memcpy(snapshot->joined + room, part, size - room);
    return snapshot->joined;
}

void python_snapshot_forecast(const struct python_snapshot *snapshot, struct python_forecast *forecast) {
    forecast->count = 0;
    for (uint32_t i = 0; i < snapshot->count; i++) {
        struct python_extent extent = snapshot->copies[i].wanted;
        if (extent.walks_unused >= MAX_WALKS_UNUSED)
            continue;
        uint32_t place = forecast->count++;
        for (; place && forecast->extents[place - 1].page > extent.page; place--)
            forecast->extents[place] = forecast->extents[place - 1];
        forecast->extents[place] = extent;
    }
}
