// The machine code at which a sample interrupted its thread.
//
// The helper only keeps evidence of spinning. The analysis gives the verdict.
#pragma once

#include "target/address_space.h"

struct leaf_code {
    uint64_t pc;
    const struct mapping *mapping; // NULL if it is unknown, or if the thread was not running user code.
};

// Code without a file is gone when the process ends, so this adds its bytes to JIT_CODE.
void leaf_code_keep(struct leaf_code leaf, uint32_t tid);

// Whether it is just after a spin hint. That steers what a source reads next, and is not recorded.
bool leaf_code_follows_spin_hint(struct leaf_code leaf);
// Whether it is just after a system call, where a signal that came during the call is handled.
bool leaf_code_follows_system_call(struct leaf_code leaf);
