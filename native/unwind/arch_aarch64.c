#include "unwind/arch.h"

#ifdef __aarch64__
#include <asm/perf_regs.h>
#include <elf.h>
#include <signal.h>

// The kernel's signal frame starts with a siginfo_t and a ucontext_t.
#define SAVED_AT(name) (sizeof(siginfo_t) + offsetof(ucontext_t, uc_mcontext.name))

const struct arch_description arch = {
    .elf_machine = EM_AARCH64,
    .dwarf_numbers = {[ARCH_SP] = 31, [ARCH_FP] = 29, [ARCH_BASE] = 19, [ARCH_LR] = 30},
    .has_link_register = true,
    .signal_return_code = {0x68, 0x11, 0x80, 0xD2, 0x01, 0, 0, 0xD4}, // mov x8, #139; svc #0
    .signal_return_size = 8,
    .signal_pc_offset = SAVED_AT(pc),
    .signal_offsets = {SAVED_AT(sp), SAVED_AT(regs[29]), SAVED_AT(regs[19]), SAVED_AT(regs[30])},
};

const uint64_t arch_sample_registers_mask =
    UINT64_C(1) << PERF_REG_ARM64_X19 | UINT64_C(1) << PERF_REG_ARM64_X29 | UINT64_C(1) << PERF_REG_ARM64_LR |
    UINT64_C(1) << PERF_REG_ARM64_SP | UINT64_C(1) << PERF_REG_ARM64_PC;

bool arch_decode_registers(uint64_t mask, const void *dump, struct registers *registers) {
    *registers = (struct registers){0};
    registers->fp_known = arch_pick_register(mask, dump, PERF_REG_ARM64_X29, &registers->fp);
    registers->base_known = arch_pick_register(mask, dump, PERF_REG_ARM64_X19, &registers->base);
    registers->lr_known = arch_pick_register(mask, dump, PERF_REG_ARM64_LR, &registers->lr);
    return arch_pick_register(mask, dump, PERF_REG_ARM64_PC, &registers->pc) &&
           arch_pick_register(mask, dump, PERF_REG_ARM64_SP, &registers->sp);
}

bool arch_is_spin_hint(const uint8_t *code, size_t size) {
    enum { YIELD = 0x203F, WFE = 0x205F, ISB = 0x3FDF };
    if (size < 4 || code[3] != 0xD5 || code[2] != 0x03)
        return false;
    int low_half = code[1] << 8 | code[0];
    return low_half == YIELD || low_half == WFE || low_half == ISB;
}

uint64_t arch_strip_return_address(uint64_t address) {
    // xpaclri knows how wide this kernel's addresses are, and does nothing on a processor without the
    // feature. The mask covers a perf.data file from another machine.
    register uint64_t lr __asm__("x30") = address;
    __asm__("hint #7" : "+r"(lr));
    return lr & ((UINT64_C(1) << 48) - 1);
}

bool arch_follows_call(const uint8_t before[ARCH_CALL_WINDOW], int64_t *distance) {
    uint32_t word;
    memcpy(&word, before + ARCH_CALL_WINDOW - sizeof word, sizeof word);
    bool is_bl = (word & 0xFC000000) == 0x94000000;
    *distance = is_bl ? ((int32_t)(word << 6) >> 4) - 4 : 0;
    return is_bl || (word & 0xFEFFF000) == 0xD63F0000; // blr, with or without authentication.
}

static uint32_t field(uint32_t word, int low_bit, int bits) { return word >> low_bit & ((1u << bits) - 1); }

static int32_t signed_field(uint32_t word, int low_bit, int bits) {
    return (int32_t)(word << (32 - low_bit - bits)) >> (32 - bits);
}

// Number 31 is the sp in some operands, and zero in the others.
static enum arch_register operand(uint32_t word, int low_bit, bool may_be_sp) {
    switch (field(word, low_bit, 5)) {
    case 19: return ARCH_BASE;
    case 29: return ARCH_FP;
    case 30: return ARCH_LR;
    case 31: return may_be_sp ? ARCH_SP : ARCH_OTHER_REGISTER;
    default: return ARCH_OTHER_REGISTER;
    }
}

static void decode_flow(uint32_t word, struct arch_instruction *out) {
    if ((word & 0x7C000000) == 0x14000000) { // b, bl
        out->flow = word >> 31 ? FLOW_CALL : FLOW_JUMP;
        out->jump_distance = 4 * signed_field(word, 0, 26) - 4;
    } else if ((word & 0xFF000000) == 0x54000000 || (word & 0x7E000000) == 0x34000000) { // b.cond, cbz
        out->flow = FLOW_BRANCH;
        out->jump_distance = 4 * signed_field(word, 5, 19) - 4;
    } else if ((word & 0x7E000000) == 0x36000000) { // tbz
        out->flow = FLOW_BRANCH;
        out->jump_distance = 4 * signed_field(word, 5, 14) - 4;
    } else if ((word & 0xFEFFF000) == 0xD63F0000) { // blr
        out->flow = FLOW_CALL;
    } else if (word == 0xD65F03C0 || (word & ~0x400u) == 0xD65F0BFF || (word & ~0x20u) == 0xD61F0200) {
        out->flow = FLOW_RETURN; // ret, retaa, retab, or a PLT's br x16 or x17.
    } else if ((word & 0xFE000000) == 0xD6000000 || (word & 0xFFE00000) == 0xD4200000 || word >> 16 == 0) {
        out->flow = FLOW_STOP; // Other jumps through a register, brk, udf.
    }
    if (out->flow == FLOW_CALL)
        arch_add_effect(out, OPERATION_ADD, ARCH_LR, ARCH_OTHER_REGISTER, 0);
}

enum indexing { NON_TEMPORAL, POST_INDEX, PLAIN_OFFSET, PRE_INDEX };

static void decode_transfer(uint32_t word, int register_count, enum indexing indexing, int32_t offset,
                            bool moves_words, struct arch_instruction *out) {
    enum arch_register base = operand(word, 5, true);
    enum arch_operation operation = field(word, 22, 1) ? OPERATION_LOAD : OPERATION_STORE;
    for (int index = 0; moves_words && index < register_count; index++)
        arch_add_effect(out, operation, operand(word, 10 * index, false), base,
                        (indexing == POST_INDEX ? 0 : offset) + 8 * index);
    if (indexing == POST_INDEX || indexing == PRE_INDEX)
        arch_add_effect(out, OPERATION_ADD, base, base, offset);
}

void arch_decode_instruction(const uint8_t code[ARCH_DECODE_WINDOW], struct arch_instruction *out) {
    uint32_t word;
    memcpy(&word, code, sizeof word);
    *out = (struct arch_instruction){.size = sizeof word};
    bool is_vector = field(word, 26, 1);
    uint32_t width = word >> 30;
    if ((word & 0xBF800000) == 0x91000000) { // add or sub of a constant, which includes mov to or from the sp.
        int32_t amount = field(word, 10, 12) << 12 * field(word, 22, 1);
        arch_add_effect(out, OPERATION_ADD, operand(word, 0, true), operand(word, 5, true),
                        width & 1 ? -amount : amount);
    } else if ((word & 0xFFE0FFE0) == 0xAA0003E0) { // mov
        arch_add_effect(out, OPERATION_ADD, operand(word, 0, false), operand(word, 16, false), 0);
    } else if ((word & 0xBFE00000) == 0x8B200000 || (word & 0xFF800000) == 0x92000000 ||
               (word & 0xFFA0F800) == 0x04205000) { // add or sub of a register, and, addvl.
        arch_add_effect(out, OPERATION_ADD, operand(word, 0, true), ARCH_OTHER_REGISTER, 0);
    } else if ((word & 0x3A000000) == 0x28000000) { // ldp, stp
        int32_t scale = 4 << (is_vector ? width : width >> 1);
        decode_transfer(word, 2, field(word, 23, 2), signed_field(word, 15, 7) * scale, !is_vector && width == 2,
                        out);
    } else if ((word & 0x3B200000) == 0x38000000) { // ldr or str with a small offset.
        decode_transfer(word, 1, field(word, 10, 2), signed_field(word, 12, 9), word >> 23 == 0x1F0, out);
    } else if ((word & 0xFF800000) == 0xF9000000) { // ldr or str with a scaled offset.
        decode_transfer(word, 1, PLAIN_OFFSET, 8 * field(word, 10, 12), true, out);
    } else {
        decode_flow(word, out);
    }
}
#endif
