// What one reader keeps between samples.
#pragma once

#include "cpython/frames.h"
#include "cpython/survey.h"
#include "cpython/labels.h"

#define PYTHON_REMEMBERED_THREADS 32

struct python_reader {
    struct python_heap heap;
    struct python_codes codes;

    // The stack that was read last.
    struct python_frame frames[PYTHON_MAX_FRAMES];
    uint32_t depth;
    struct python_thread innermost_state;
    struct python_loop_signs {
        enum python_scheduler scheduler;
        uint64_t anchor;        // What leads to its loop: a frame, an object, or thread_loop_hook of the layout.
        uint32_t loop_frames;   // How many of the innermost frames are the loop's own wait, if it is in that.
        bool is_running_python; // The loop is in a callback or a task.
    } loop;

    struct python_walk walk;

    struct python_survey survey;
    uint64_t awaits_over_limit;
    uint64_t await_cost_repaid_ns; // When looking at tasks will be back within its share of the time.

    struct python_remembered_thread {
        uint32_t process_serial;
        uint64_t state_address, root_frame, used_ns;
    } remembered[PYTHON_REMEMBERED_THREADS];

    // Large, but only the pages that get used take memory.
    struct python_labels labels;
    struct python_forecast forecasts[PYTHON_REMEMBERED_THREADS];
    struct python_raw_frame raw_frames[PYTHON_MAX_RAW_FRAMES];
    struct python_snapshot snapshot;
};

static inline void python_reader_turn_to(struct python_reader *reader, struct python_process *process) {
    reader->heap.process = process;
    reader->heap.layout = &process->layout;
}

static inline void python_reader_append(struct python_reader *reader, struct python_frame frame) {
    if (reader->depth < PYTHON_MAX_FRAMES)
        reader->frames[reader->depth++] = frame;
    else
        reader->frames[PYTHON_MAX_FRAMES - 1].code = 0;
}
