// Reads the attributes of objects whose class may have __slots__.
#pragma once

#include "cpython/objects.h"

// From a slot of the object's own class, or else from its dictionary. `name` must be a literal.
uint64_t python_member(struct python_heap *heap, uint64_t object, const char *name);
