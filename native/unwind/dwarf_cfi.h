// Runs an entry's call frame program up to one address.
#pragma once

#include "unwind/eh_frame.h"
#include "unwind/rule.h"

struct dwarf_cfi_row {
    struct unwind_rule rule;
    uint64_t fp_set_address; // The instruction from which on the CFA is found through the fp.
    uint64_t fp_set_depth;   // How far the sp was below the CFA just before that.
};

struct dwarf_cfi_row dwarf_cfi_row_at(const struct eh_frame_entry *entry, uint64_t address);

// Whether the entry claims that its function never touches the stack.
bool dwarf_cfi_is_blank(const struct eh_frame_entry *entry);
