#include "cpython/frames.h"

#define THREAD_ATTACHED 1

size_t python_frame_bytes(const struct python_layout *layout) {
    return layout->minor < 11 ? layout->frame_instruction + 8 : layout->frame_locals;
}

struct python_raw_frame python_parse_frame(const struct python_layout *layout, uint64_t address, const uint8_t *bytes) {
    return (struct python_raw_frame){
        .address = address,
        .code_address = python_untagged(python_word(bytes, layout->frame_code)),
        .globals = python_word(bytes, layout->frame_globals),
        .instruction = python_word(bytes, layout->frame_instruction),
        .bytecode_copy = layout->frame_bytecode_copy ? (uint32_t)python_int(bytes, layout->frame_bytecode_copy) : 0,
    };
}

static bool peek_word(struct python_snapshot *snapshot, uint64_t address, uint64_t *word) {
    const uint8_t *bytes = python_snapshot_peek(snapshot, address, sizeof *word);
    if (bytes)
        *word = python_word(bytes, 0);
    return bytes;
}

static bool holds_gil(struct python_snapshot *snapshot, const struct python_layout *layout,
                      const struct python_thread *state) {
    const uint8_t *gil = python_snapshot_peek(snapshot, state->gil, layout->gil_locked + 4);
    return gil && python_int(gil, layout->gil_locked) > 0 && python_word(gil, layout->gil_holder) == state->address;
}

static bool is_collecting(struct python_snapshot *snapshot, const struct python_layout *layout, uint64_t interpreter) {
    const uint8_t *flag = python_snapshot_peek(snapshot, interpreter + layout->interpreter_gc + layout->gc_collecting, 4);
    return flag && python_int(flag, 0) == 1;
}

// In 3.10 every frame has a cframe, and the last one is the thread's own. Cython's frames and a call that is
// just beginning upset the count, at the inner end, so the two lists are paired from the root.
static void pair_cframes(struct python_walk *walk, struct python_snapshot *snapshot, const struct python_layout *layout,
                         uint64_t cframe) {
    size_t count = 0;
    for (uint64_t at = cframe;
         count <= walk->count + 1 && peek_word(snapshot, at + layout->cframe_previous, &at) && at;)
        count++;
    for (; count > walk->count; count--)
        peek_word(snapshot, cframe + layout->cframe_previous, &cframe);
    for (size_t i = 0; count && i < walk->count; i++) {
        walk->frames[i].c_stack_address = cframe;
        if (walk->count - i <= count)
            peek_word(snapshot, cframe + layout->cframe_previous, &cframe);
    }
}

static enum python_walk_result follow(struct python_walk *walk, struct python_snapshot *snapshot,
                                      const struct python_layout *layout, uint64_t frame, uint64_t cframe) {
    size_t frame_bytes = python_frame_bytes(layout), placed = 0;
    for (size_t steps = 0; frame; steps++) {
        const uint8_t *bytes = frame % 8 ? NULL : python_snapshot_peek(snapshot, frame, frame_bytes);
        if (!bytes) {
            walk->lacks_root = python_snapshot_is_full(snapshot);
            return walk->lacks_root ? PYTHON_WALKED : PYTHON_WALK_TORN;
        }
        if (steps == walk->capacity)
            return PYTHON_WALK_TORN;
        uint64_t previous = python_word(bytes, layout->frame_previous), boundary = 0;
        if (layout->first_shim_owner && bytes[layout->frame_owner] >= layout->first_shim_owner) {
            if (bytes[layout->frame_owner] > layout->first_shim_owner + 1)
                return PYTHON_WALK_TORN;
            boundary = frame;
        } else {
            walk->frames[walk->count++] = python_parse_frame(layout, frame, bytes);
            if (layout->frame_is_entry && bytes[layout->frame_is_entry]) {
                boundary = cframe;
                if (previous)
                    peek_word(snapshot, cframe + layout->cframe_previous, &cframe);
            }
            uint64_t first_local = 0;
            peek_word(snapshot, frame + layout->frame_locals, &first_local);
            walk->frames[walk->count - 1].first_local = python_untagged(first_local);
        }
        for (; boundary && placed < walk->count; placed++)
            walk->frames[placed].c_stack_address = boundary;
        frame = previous;
    }
    // From 3.11 the outermost frame was called from C, so it has a boundary.
    return layout->minor < 11 || placed == walk->count ? PYTHON_WALKED : PYTHON_WALK_TORN;
}

enum python_walk_result python_walk_frames(struct python_walk *walk, struct python_snapshot *snapshot,
                                           const struct python_layout *layout, const struct python_thread *state) {
    walk->count = 0;
    walk->lacks_root = walk->holds_gil = walk->is_collecting = false;
    const uint8_t *bytes = python_snapshot_peek(snapshot, state->address, layout->thread_id + 8);
    if (!bytes || python_word(bytes, layout->thread_interpreter) != state->interpreter ||
        python_word(bytes, layout->thread_id) != state->id)
        return PYTHON_WALK_STATE_GONE;

    uint64_t frame = layout->thread_frame ? python_word(bytes, layout->thread_frame) : 0;
    uint64_t cframe = layout->thread_cframe ? python_word(bytes, layout->thread_cframe) : 0;
    walk->loop_hook = python_word(bytes, layout->thread_loop_hook);
    walk->holds_gil = layout->thread_attached && python_int(bytes, layout->thread_attached) == THREAD_ATTACHED;
    if (!layout->thread_frame && !peek_word(snapshot, cframe + layout->cframe_frame, &frame))
        return PYTHON_WALK_TORN;
    // Pages are fetched in the order of their use, and the frames should closely follow the pointer to them.
    if (frame)
        python_snapshot_peek(snapshot, frame, sizeof frame);
    if (!layout->thread_attached)
        walk->holds_gil = holds_gil(snapshot, layout, state);

    enum python_walk_result result = follow(walk, snapshot, layout, frame, cframe);
    walk->is_collecting = walk->holds_gil && is_collecting(snapshot, layout, state->interpreter);
    if (result == PYTHON_WALKED && layout->minor == 10 && !walk->lacks_root)
        pair_cframes(walk, snapshot, layout, cframe);
    return result;
}
