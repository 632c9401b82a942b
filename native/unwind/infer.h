// Reads from machine code what its unwind table does not say.
#pragma once

#include "unwind/code.h"
#include "unwind/rule.h"

// Rules inferred earlier. A JIT kernel is thousands of instructions that leave the stack alone, so one rule
// serves them all, and a later search need only go as far as a place that an earlier one passed.
struct unwind_memo {
    bool (*recall)(void *context, uint64_t address, struct unwind_rule *rule);
    void (*keep)(void *context, uint64_t address, struct unwind_rule rule);
    void *context;
};

// Follows the code from `address` to a return, and sums up what that does to the registers. Hand-written and
// JIT kernels keep neither tables nor frame pointers, but they do have to return. RULE_NONE if it fails.
// `memo` may be NULL.
struct unwind_rule unwind_infer_rule(struct unwind_code *code, uint64_t address, const struct unwind_memo *memo);

// How far the sp drops between `start`, in a function's prologue, and `address`. False if that varies, as
// with alloca, or cannot be told. `end` is the end of the function.
bool unwind_infer_stack_growth(struct unwind_code *code, uint64_t start, uint64_t address, uint64_t end,
                               uint64_t *growth);
