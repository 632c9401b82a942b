// Chooses the rule for a code address, and remembers it.
#pragma once

#include "unwind/rule.h"
#include "unwind/unwind.h"

// Rules for code without a file expire after some thousands of stacks, since a JIT may reuse its memory.
void unwind_cache_begin_stack(struct unwind_cache *cache);

struct unwind_rule unwind_cache_rule(struct unwind_cache *cache, const struct unwind_target *target,
                                     const struct unwind_mapping *mapping, uint64_t pc, bool is_return_address);
