// Follows the links between one thread state's frames.
#pragma once

#include "cpython/code.h"
#include "cpython/snapshot.h"

// More than fit in a snapshot, so only a loop of links reaches it.
#define PYTHON_MAX_RAW_FRAMES 16384

struct python_walk {
    struct python_raw_frame *frames; // Innermost first, without the interpreter's own shim frames.
    size_t count, capacity;
    bool lacks_root; // The stack is too large to follow to its end.
    bool holds_gil, is_collecting;
    uint64_t loop_hook;
};

enum python_walk_result { PYTHON_WALKED, PYTHON_WALK_TORN, PYTHON_WALK_STATE_GONE };

enum python_walk_result python_walk_frames(struct python_walk *walk, struct python_snapshot *snapshot,
                                           const struct python_layout *layout, const struct python_thread *state);
