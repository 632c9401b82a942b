// Makes one interned stack of a raw sample's kernel, native and Python frames. One builder serves one thread.
#pragma once

#include "output/intern.h"
#include "stacks/leaf_code.h"
#include "stacks/raw_sample.h"

struct built_stack {
    uint32_t node; // The innermost, or 0 for an empty stack.
    struct leaf_code leaf;
    bool met_unmapped;     // An address lay in no mapping that we know of.
};

struct stack_builder;
struct stack_builder *stack_builder_new(void);

// Call it inside an epoch.
struct built_stack build_stack(struct stack_builder *builder, const struct raw_sample *raw);
// The frames of the stack that was built last, innermost first.
const struct frame *stack_builder_frames(const struct stack_builder *builder, size_t *depth);
