#include "unwind/dwarf_cfi.h"

#include "unwind/dwarf_expression.h"

enum {
    CFA_NOP, CFA_SET_LOC, CFA_ADVANCE_LOC1, CFA_ADVANCE_LOC2, CFA_ADVANCE_LOC4, CFA_OFFSET_EXTENDED,
    CFA_RESTORE_EXTENDED, CFA_UNDEFINED, CFA_SAME_VALUE, CFA_REGISTER, CFA_REMEMBER_STATE, CFA_RESTORE_STATE,
    CFA_DEF_CFA, CFA_DEF_CFA_REGISTER, CFA_DEF_CFA_OFFSET, CFA_DEF_CFA_EXPRESSION, CFA_EXPRESSION,
    CFA_OFFSET_EXTENDED_SF, CFA_DEF_CFA_SF, CFA_DEF_CFA_OFFSET_SF, CFA_VAL_OFFSET, CFA_VAL_OFFSET_SF,
    CFA_VAL_EXPRESSION,
    CFA_AARCH64_NEGATE_RA_STATE_WITH_PC = 0x2C, CFA_AARCH64_NEGATE_RA_STATE, CFA_GNU_ARGS_SIZE,
    CFA_GNU_NEGATIVE_OFFSET_EXTENDED,
    // These three hold an operand in their low six bits.
    CFA_ADVANCE_LOC = 0x40, CFA_OFFSET = 0x80, CFA_RESTORE = 0xC0,
};
enum { MAX_REMEMBERED_ROWS = 16, PLACE_UNDEFINED = PLACE_UNKNOWN + 1 };

struct saved {
    uint8_t place;
    uint64_t offset;
};

struct row {
    struct unwind_value cfa;
    struct saved saved[SAVED_COUNT + 1]; // The spare one takes the registers that we do not follow.
    uint64_t fp_set_address, fp_set_depth;
};

struct machine {
    const struct eh_frame_entry *entry;
    uint64_t location, wanted_address;
    struct row row, initial_row, remembered[MAX_REMEMBERED_ROWS];
    int remembered_count;
};

static int saved_index(const struct machine *machine, uint64_t column) {
    if (column == machine->entry->return_column)
        return SAVED_RETURN;
    enum arch_register known = dwarf_register(column);
    return known == ARCH_FP ? SAVED_FP : known == ARCH_BASE ? SAVED_BASE : SAVED_COUNT;
}

static struct unwind_value read_expression(const struct machine *machine, struct dwarf_cursor *program) {
    return dwarf_reduce_expression(dwarf_take(program, dwarf_uleb(program)), machine->wanted_address);
}

// The instructions that say where one register is.
static struct saved read_saved(struct machine *machine, uint8_t op, int index, struct dwarf_cursor *program) {
    uint64_t factor = machine->entry->data_alignment;
    switch (op) {
    case CFA_OFFSET: case CFA_OFFSET_EXTENDED: return (struct saved){PLACE_AT_CFA, dwarf_uleb(program) * factor};
    case CFA_OFFSET_EXTENDED_SF: return (struct saved){PLACE_AT_CFA, dwarf_sleb(program) * factor};
    case CFA_GNU_NEGATIVE_OFFSET_EXTENDED: return (struct saved){PLACE_AT_CFA, -dwarf_uleb(program) * factor};
    case CFA_RESTORE: case CFA_RESTORE_EXTENDED: return machine->initial_row.saved[index];
    case CFA_UNDEFINED: return (struct saved){PLACE_UNDEFINED, 0};
    case CFA_SAME_VALUE: return (struct saved){PLACE_UNCHANGED, 0};
    case CFA_EXPRESSION: {
        struct unwind_value place = read_expression(machine, program);
        if (place.base != ARCH_OTHER_REGISTER && !place.is_loaded)
            return (struct saved){place.base, place.offset};
        break;
    }
    case CFA_REGISTER: case CFA_VAL_OFFSET: case CFA_VAL_OFFSET_SF: dwarf_uleb(program); break;
    case CFA_VAL_EXPRESSION: read_expression(machine, program); break;
    default: dwarf_fail(program);
    }
    return (struct saved){PLACE_UNKNOWN, 0};
}

static void set_cfa_register(struct machine *machine, uint64_t column) {
    struct row *row = &machine->row;
    enum arch_register base = dwarf_register(column);
    if (base == ARCH_FP && row->cfa.base == ARCH_SP && !row->cfa.is_loaded) {
        row->fp_set_address = machine->location;
        row->fp_set_depth = row->cfa.offset;
    }
    row->cfa = (struct unwind_value){.base = base, .offset = row->cfa.offset};
}

static void execute(struct machine *machine, struct dwarf_cursor *program) {
    const struct eh_frame_entry *entry = machine->entry;
    struct row *row = &machine->row;
    uint8_t byte = dwarf_unsigned(program, 1);
    uint8_t op = byte & 0xC0 ? byte & 0xC0 : byte, operand = byte & 0x3F;
    switch (op) {
    case CFA_ADVANCE_LOC: machine->location += operand * entry->code_alignment; break;
    case CFA_ADVANCE_LOC1: case CFA_ADVANCE_LOC2: case CFA_ADVANCE_LOC4:
        machine->location += dwarf_unsigned(program, 1u << (op - CFA_ADVANCE_LOC1)) * entry->code_alignment;
        break;
    case CFA_SET_LOC: machine->location = eh_frame_pointer(program, entry->pointer_encoding); break;
    case CFA_DEF_CFA:
        set_cfa_register(machine, dwarf_uleb(program));
        row->cfa.offset = dwarf_uleb(program);
        break;
    case CFA_DEF_CFA_SF:
        set_cfa_register(machine, dwarf_uleb(program));
        row->cfa.offset = dwarf_sleb(program) * entry->data_alignment;
        break;
    case CFA_DEF_CFA_REGISTER: set_cfa_register(machine, dwarf_uleb(program)); break;
    case CFA_DEF_CFA_OFFSET: row->cfa.offset = dwarf_uleb(program); break;
    case CFA_DEF_CFA_OFFSET_SF: row->cfa.offset = dwarf_sleb(program) * entry->data_alignment; break;
    case CFA_DEF_CFA_EXPRESSION: row->cfa = read_expression(machine, program); break;
    case CFA_REMEMBER_STATE:
        if (machine->remembered_count == MAX_REMEMBERED_ROWS)
            dwarf_fail(program);
        else
            machine->remembered[machine->remembered_count++] = *row;
        break;
    case CFA_RESTORE_STATE:
        if (machine->remembered_count == 0)
            dwarf_fail(program);
        else
            *row = machine->remembered[--machine->remembered_count];
        break;
    case CFA_GNU_ARGS_SIZE: dwarf_uleb(program); break;
    // Every return address is stripped of its signature, so whether it has one does not matter.
    case CFA_AARCH64_NEGATE_RA_STATE: case CFA_AARCH64_NEGATE_RA_STATE_WITH_PC: case CFA_NOP: break;
    default: {
        int index = saved_index(machine, op >= CFA_OFFSET ? operand : dwarf_uleb(program));
        row->saved[index] = read_saved(machine, op, index, program);
    }
    }
}

static bool run(struct machine *machine, struct dwarf_cursor program) {
    while (program.remaining && machine->location <= machine->wanted_address)
        execute(machine, &program);
    return !program.failed;
}

static struct unwind_rule compact(const struct row *row) {
    if (row->saved[SAVED_RETURN].place == PLACE_UNDEFINED)
        return (struct unwind_rule){.kind = RULE_OUTERMOST};
    struct unwind_rule rule = {.kind = RULE_TABLE};
    for (int index = 0; index < SAVED_COUNT; index++) {
        struct saved saved = row->saved[index];
        unwind_rule_set_saved(&rule, index, saved.place == PLACE_UNDEFINED ? PLACE_UNKNOWN : saved.place,
                              saved.offset);
    }
    if (!unwind_rule_set_cfa(&rule, row->cfa) || rule.saved_places[SAVED_RETURN] == PLACE_UNKNOWN)
        rule.kind = RULE_UNUSABLE;
    return rule;
}

struct dwarf_cfi_row dwarf_cfi_row_at(const struct eh_frame_entry *entry, uint64_t address) {
    struct machine machine; // Not zeroed: the remembered rows are large, and written before they are read.
    machine.entry = entry;
    machine.location = entry->function.address;
    machine.wanted_address = address;
    machine.remembered_count = 0;
    machine.row = (struct row){.cfa.base = ARCH_OTHER_REGISTER};
    for (int index = 0; index < SAVED_COUNT; index++)
        machine.row.saved[index].place = PLACE_UNCHANGED;
    machine.initial_row = machine.row;
    if (run(&machine, entry->common_program)) {
        machine.initial_row = machine.row;
        if (run(&machine, entry->program))
            return (struct dwarf_cfi_row){compact(&machine.row), machine.row.fp_set_address,
                                          machine.row.fp_set_depth};
    }
    return (struct dwarf_cfi_row){.rule.kind = RULE_UNUSABLE};
}

bool dwarf_cfi_is_blank(const struct eh_frame_entry *entry) {
    struct dwarf_cursor program = entry->program;
    while (program.remaining)
        if (dwarf_unsigned(&program, 1) != CFA_NOP)
            return false;
    return true;
}
