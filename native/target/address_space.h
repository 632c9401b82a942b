// One process's code: its executable mappings and its interpreter.
//
// Threads read it inside an epoch, without a lock. Changes need the lock that tasks.c holds.
#pragma once

#include "base/mapped_file.h"
#include "base/support.h"
#include "cpython/reader.h"
#include "target/jit_symbols.h"
#include "unwind/unwind.h"

struct mapping {
    struct unwind_mapping code;
    uint64_t inode;
    bool anonymous;
};

// Never changed once published: a new mapping makes a new list.
struct mapping_list {
    size_t count;
    struct mapping sorted[];
};

struct address_space {
    uint32_t pid;
    _Atomic(struct mapping_list *) mappings;
    _Atomic(struct python_process *) python;
    uint32_t python_module, anonymous_module;
    _Atomic uint64_t reported_python; // The version and status in its last row of INTERPRETERS.
    _Atomic bool is_replaced;
    struct jit_symbols jit_symbols;
};

// `parent` is the space that a fork copied, or NULL for an empty one.
void address_space_init(struct address_space *space, uint32_t pid, const struct address_space *parent);
void address_space_deinit(struct address_space *space);

void address_space_map(struct address_space *space, const struct mapped_file *file, uint64_t time_ns);
// NULL if the address holds no code. `mappings` may be NULL.
const struct mapping *find_mapping(const struct mapping_list *mappings, uint64_t address);

// Adds a row to INTERPRETERS if reading has taught us something new about it. Needs no lock.
void address_space_report_python(struct address_space *space);
// Its process has called exec. What could not be read of its interpreter says nothing of the new program.
void address_space_replace(struct address_space *space);
