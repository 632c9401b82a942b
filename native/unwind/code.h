// The target's machine code, from its file or, where it has none, from its memory.
#pragma once

#include "unwind/unwind.h"

struct unwind_code {
    const struct unwind_target *target;
    const struct unwind_mapping *mapping;
    const uint8_t *window;
    uint64_t window_address, window_size;
    uint8_t copy[4096];
};

void unwind_code_init(struct unwind_code *code, const struct unwind_target *target,
                      const struct unwind_mapping *mapping);

// `size` bytes, valid until the next call. NULL if they are unreadable or outside the mapping.
const uint8_t *unwind_code_at(struct unwind_code *code, uint64_t address, size_t size);

// Code that cannot be read decodes as FLOW_STOP.
void unwind_code_decode(struct unwind_code *code, uint64_t address, struct arch_instruction *instruction);

enum unwind_call { CALL_ABSENT, CALL_PRESENT, CALL_UNREADABLE };
// What precedes a return address. `callee` is 0 unless the call is direct.
enum unwind_call unwind_code_call_before(struct unwind_code *code, uint64_t address, uint64_t *callee);
