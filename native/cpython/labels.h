// Says what a frame is busy with, where its function alone does not: which nn.Module it runs, or which package it
// imports. Both are the frame's first argument.
#pragma once

#include "cpython/code.h"

#define PYTHON_KNOWN_LABELS 2048
#define PYTHON_MAX_LABEL_BYTES 160

struct python_known_label {
    uint64_t key; // Of the argument and of what called it.
    uint64_t object, first_seen_ns, trusted_until_ns;
    uint32_t code_id;
    enum python_label_kind kind;
    char text[PYTHON_MAX_LABEL_BYTES], pattern[PYTHON_MAX_LABEL_BYTES];
};

struct python_labels {
    uint64_t cost_repaid_ns; // When searching for layers will be back within its share of the time.
    struct python_known_label known[PYTHON_KNOWN_LABELS];
};

// Call it after python_codes_resolve. It changes the `code_id` of the frames that have a label, and may
// overwrite the reader's snapshot.
void python_label_frames(struct python_reader *reader, struct python_raw_frame *frames, size_t count, uint64_t now_ns);
