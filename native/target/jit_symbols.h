// Copies the names of a process's JIT code into the recording, while the process is there to ask.
//
// LLVM, which compiles for numba and JAX, tells debuggers of its code by GDB's JIT interface: a list of ELF objects
// in memory, which starts at the variable __jit_debug_descriptor.
#pragma once

#include "base/support.h"
#include "unwind/unwind.h"

#define MAX_JIT_COMPILERS 6

struct jit_compiler {
    const struct elf_image *image;
    uint64_t load_bias;
    bool was_searched;
    uint64_t descriptor; // 0 if it has none.
    uint64_t newest_entry, newest_digest;
};

struct jit_symbols {
    _Atomic uint32_t count;
    _Atomic bool is_being_read;
    _Atomic uint64_t due_ns;
    struct jit_compiler compilers[MAX_JIT_COMPILERS];
};

// Call it for each executable mapping of a file, from one thread at a time.
void jit_symbols_note_file(struct jit_symbols *symbols, const char *path, const struct unwind_mapping *code);
void jit_symbols_inherit(struct jit_symbols *symbols, const struct jit_symbols *parent);

// Call it when a stack has code without a file, which is in `module`. It adds rows to JIT_SYMBOLS.
void jit_symbols_update(struct jit_symbols *symbols, pid_t pid, uint32_t module);
