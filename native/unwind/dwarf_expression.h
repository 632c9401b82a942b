// Reduces a DWARF expression of an unwind table to a form that a compact rule can hold.
#pragma once

#include "unwind/dwarf_cursor.h"
#include "unwind/rule.h"

// ARCH_OTHER_REGISTER for one that unwinding does not follow.
enum arch_register dwarf_register(uint64_t number);

// The base is ARCH_OTHER_REGISTER if the expression has no such form. `address` is that of the instruction.
struct unwind_value dwarf_reduce_expression(struct dwarf_cursor expression, uint64_t address);
