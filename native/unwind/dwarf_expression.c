#include "unwind/dwarf_expression.h"

enum {
    OP_DEREF = 0x06, OP_CONST1U = 0x08, OP_CONST8S = 0x0F, OP_CONSTU = 0x10, OP_CONSTS = 0x11, OP_AND = 0x1A,
    OP_MINUS = 0x1C, OP_MUL = 0x1E, OP_PLUS = 0x22, OP_PLUS_UCONST = 0x23, OP_SHL = 0x24, OP_GE = 0x2A,
    OP_LIT0 = 0x30, OP_LIT31 = 0x4F, OP_BREG0 = 0x70, OP_BREG31 = 0x8F,
};
enum { MAX_DEPTH = 8 };
#define CONSTANT ARCH_REGISTER_COUNT

enum arch_register dwarf_register(uint64_t number) {
    for (enum arch_register known = 0; known < ARCH_REGISTER_COUNT; known++)
        if (arch.dwarf_numbers[known] == number)
            return known;
    return ARCH_OTHER_REGISTER;
}

static struct unwind_value constant(uint64_t value) {
    return (struct unwind_value){.base = CONSTANT, .offset = value};
}

static bool read_operand(uint8_t op, struct dwarf_cursor *cursor, uint64_t address, struct unwind_value *value) {
    if (op >= OP_LIT0 && op <= OP_LIT31) {
        *value = constant(op - OP_LIT0);
    } else if (op >= OP_CONST1U && op <= OP_CONST8S) {
        unsigned size = 1u << (op - OP_CONST1U) / 2;
        *value = constant(op & 1 ? dwarf_signed(cursor, size) : dwarf_unsigned(cursor, size));
    } else if (op == OP_CONSTU || op == OP_CONSTS) {
        *value = constant(dwarf_leb128(cursor, op == OP_CONSTS));
    } else if (op >= OP_BREG0 && op <= OP_BREG31) {
        *value = (struct unwind_value){.base = dwarf_register(op - OP_BREG0), .offset = dwarf_sleb(cursor)};
        // A PLT's rule tests the low bits of the pc, which loading the file does not change.
        if (value->base == ARCH_LR && !arch.has_link_register)
            *value = constant(address + value->offset);
    } else {
        return false;
    }
    return true;
}

static bool combine(uint8_t op, struct unwind_value *left, struct unwind_value right) {
    if (right.base != CONSTANT || (left->base != CONSTANT && op != OP_PLUS && op != OP_MINUS))
        return false;
    uint64_t *number = left->is_loaded ? &left->addend : &left->offset;
    switch (op) {
    case OP_PLUS: *number += right.offset; return true;
    case OP_MINUS: *number -= right.offset; return true;
    case OP_MUL: *number *= right.offset; return true;
    case OP_AND: *number &= right.offset; return true;
    case OP_SHL: *number <<= right.offset & 63; return true;
    case OP_GE: *number = (int64_t)*number >= (int64_t)right.offset; return true;
    default: return false;
    }
}

struct unwind_value dwarf_reduce_expression(struct dwarf_cursor expression, uint64_t address) {
    const struct unwind_value unknown = {.base = ARCH_OTHER_REGISTER};
    struct unwind_value stack[MAX_DEPTH];
    int depth = 0;
    while (expression.remaining) {
        uint8_t op = dwarf_unsigned(&expression, 1);
        if (depth < MAX_DEPTH && read_operand(op, &expression, address, &stack[depth])) {
            depth++;
        } else if (op == OP_DEREF && depth >= 1) {
            if (stack[depth - 1].is_loaded || stack[depth - 1].base == CONSTANT)
                return unknown;
            stack[depth - 1].is_loaded = true;
        } else if (op == OP_PLUS_UCONST && depth >= 1) {
            combine(OP_PLUS, &stack[depth - 1], constant(dwarf_uleb(&expression)));
        } else if (depth >= 2 && combine(op, &stack[depth - 2], stack[depth - 1])) {
            depth--;
        } else {
            return unknown;
        }
    }
    return !expression.failed && depth >= 1 && stack[depth - 1].base < ARCH_LR ? stack[depth - 1] : unknown;
}
