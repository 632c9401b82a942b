// How to get from a frame to its caller, in 24 bytes. The CFA is the caller's sp.
#pragma once

#include "arch.h"

// Where a value is. The first values are those of enum arch_register: in memory, at that register + offset.
enum unwind_place {
    PLACE_AT_SP = ARCH_SP,
    PLACE_AT_FP = ARCH_FP,
    PLACE_AT_BASE = ARCH_BASE,
    PLACE_AT_CFA = ARCH_REGISTER_COUNT,
    PLACE_UNCHANGED, // Still in its register.
    PLACE_UNKNOWN,
};

enum unwind_rule_kind {
    RULE_NONE,      // Nothing describes this code.
    RULE_TABLE,     // From .eh_frame.
    RULE_INFERRED,  // From the instructions that lead to the function's return.
    RULE_SIGNAL,    // The code that a signal handler returns to.
    RULE_OUTERMOST, // There is no caller.
};

// What a rule restores. The return address takes the sp's index, since the CFA gives the sp.
enum { SAVED_RETURN = ARCH_SP, SAVED_FP = ARCH_FP, SAVED_BASE = ARCH_BASE, SAVED_COUNT };

struct unwind_rule {
    // The CFA is cfa_register + cfa_offset, or with cfa_is_loaded the word there + cfa_addend.
    int32_t cfa_offset;
    int32_t saved_offsets[SAVED_COUNT];
    int16_t cfa_addend;
    uint8_t cfa_register;
    uint8_t saved_places[SAVED_COUNT];
    uint8_t kind;
    bool cfa_is_loaded : 1;
    bool follows_call : 1;
};
