// Gives equal stack nodes, and equal Python code objects, one row each.
//
// Memory is bounded: a table that is full starts afresh, and the analysis merges the rows that this repeats.
#pragma once

#include <stdint.h>

#include "cpython/reader.h"
#include "output/format.h"

struct frame {
    uint64_t address;
    uint32_t owner;
    uint32_t type; // enum node_type
};

void intern_start(void);
// The id of the node for `frame` under `parent`. Call it inside an epoch. A known node takes no lock.
uint32_t intern_node(uint32_t parent, struct frame frame);
// Whether some node may be in the module's code.
bool intern_has_module(uint32_t module);

python_intern_code intern_code;
