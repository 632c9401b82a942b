// Looks names up in the target's dictionaries. Each key that is passed costs a system call.
#pragma once

#include "cpython/objects.h"

struct python_item {
    uint64_t key, value;
};

// Copies the first items of a dictionary that is no instance's own, and returns their number.
size_t python_dict_items(struct python_heap *heap, uint64_t dict, struct python_item *items, size_t capacity);

// Each returns the object's address, or 0.
uint64_t python_dict_item(struct python_heap *heap, uint64_t dict, const char *key);
// From the instance's own dictionary, wherever this version keeps it.
uint64_t python_attribute(struct python_heap *heap, uint64_t object, const char *name);
