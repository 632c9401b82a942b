// Looks names up in the target's dictionaries. Each key that is passed costs a system call.
#pragma once

#include "cpython/objects.h"

// Each returns the object's address, or 0.
uint64_t python_dict_item(struct python_heap *heap, uint64_t dict, const char *key);
// From the instance's own dictionary, wherever this version keeps it.
uint64_t python_attribute(struct python_heap *heap, uint64_t object, const char *name);
