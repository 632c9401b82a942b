// Frames that a thread copied from its own process, with frames.c, and that a reader names afterwards.
#pragma once

#include "cpython/frames.h"

// What it takes to find the frames.
struct python_recipe {
    uint64_t runtime;
    struct python_layout layout;
};

enum python_copy_result { PYTHON_NOT_COPIED, PYTHON_COPIED };

struct python_copied {
    uint32_t count;
    uint8_t result, holds_gil, is_collecting;
};

// False if the frames of this interpreter cannot be read.
bool python_write_recipe(const struct python_process *process, struct python_recipe *recipe);

// A thread that runs a subinterpreter has frames in several states, and a copy holds those of one.
bool python_has_subinterpreters(struct python_process *process);

// As python_read_stack, for `count` frames up to PYTHON_MAX_RAW_FRAMES. A code object may have died since they were
// copied. Then the stack ends at its caller, and `*is_whole` is false.
enum python_result python_name_frames(struct python_reader *reader, struct python_process *process,
                                      const struct python_raw_frame *frames, size_t count, struct python_stack *stack,
                                      bool *is_whole);
