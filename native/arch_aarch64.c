#include "arch.h"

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
#endif
