// Finds the path of one nn.Module within another, as named_modules gives it, through their `_modules`.
#pragma once

#include "cpython/labels.h"

#define PYTHON_MAX_LAYER_VISITS 1024 // Modules to look into for one path.

struct python_layer_path {
    char text[PYTHON_MAX_LABEL_BYTES];    // h.3.mlp
    char pattern[PYTHON_MAX_LABEL_BYTES]; // h.*.mlp, if the members of `h` are all of one class.
};

// Adds the steps from `holder`, which may be any object, to `layer`. Leaves the path alone if there are none.
bool python_find_layer(struct python_heap *heap, uint64_t holder, uint64_t layer, struct python_layer_path *path,
                       uint32_t *visits_left);

// Adds a step such as `(Linear)`, for a module that no other holds.
void python_add_class_name(const struct python_heap *heap, uint64_t layer, struct python_layer_path *path);
