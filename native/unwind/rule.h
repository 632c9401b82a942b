// How to get from a frame to its caller, in 24 bytes. The CFA is the caller's sp.
#pragma once

#include "unwind/arch.h"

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
    RULE_NONE,      // Nothing describes this code. It may keep a frame pointer.
    RULE_UNUSABLE,  // Its table is broken, or needs a register that we lack.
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

// A value in terms of a frame's registers: base + offset, or with `is_loaded` the word there + addend.
struct unwind_value {
    enum arch_register base;
    bool is_loaded;
    uint64_t offset, addend;
};

// False if a rule cannot hold it.
static inline bool unwind_rule_set_cfa(struct unwind_rule *rule, struct unwind_value cfa) {
    rule->cfa_register = cfa.base;
    rule->cfa_offset = cfa.offset;
    rule->cfa_is_loaded = cfa.is_loaded;
    rule->cfa_addend = cfa.addend;
    return cfa.base < ARCH_LR && (uint64_t)rule->cfa_offset == cfa.offset &&
           (uint64_t)rule->cfa_addend == cfa.addend;
}

static inline void unwind_rule_set_saved(struct unwind_rule *rule, int index, uint8_t place, uint64_t offset) {
    rule->saved_offsets[index] = offset;
    rule->saved_places[index] = (uint64_t)rule->saved_offsets[index] == offset ? place : PLACE_UNKNOWN;
}
