#include "unwind/arch.h"

#ifdef __x86_64__
#include <asm/perf_regs.h>
#include <elf.h>
#include <string.h>
#include <sys/ucontext.h>

#include "unwind/arch_x86_64.h"

#define SAVED_AT(name) offsetof(ucontext_t, uc_mcontext.gregs[name])

const struct arch_description arch = {
    .elf_machine = EM_X86_64,
    .dwarf_numbers = {[ARCH_SP] = 7, [ARCH_FP] = 6, [ARCH_BASE] = 3, [ARCH_LR] = 16},
    .has_link_register = false,
    .signal_return_code = {0x48, 0xC7, 0xC0, 0x0F, 0, 0, 0, 0x0F, 0x05}, // mov $15, %rax; syscall
    .signal_return_size = 9,
    .signal_pc_offset = SAVED_AT(REG_RIP),
    .signal_offsets = {SAVED_AT(REG_RSP), SAVED_AT(REG_RBP), SAVED_AT(REG_RBX)},
};

const uint64_t arch_sample_registers_mask =
    1 << PERF_REG_X86_BX | 1 << PERF_REG_X86_BP | 1 << PERF_REG_X86_SP | 1 << PERF_REG_X86_IP;

bool arch_decode_registers(uint64_t mask, const void *dump, struct registers *registers) {
    *registers = (struct registers){0};
    registers->fp_known = arch_pick_register(mask, dump, PERF_REG_X86_BP, &registers->fp);
    registers->base_known = arch_pick_register(mask, dump, PERF_REG_X86_BX, &registers->base);
    return arch_pick_register(mask, dump, PERF_REG_X86_IP, &registers->pc) &&
           arch_pick_register(mask, dump, PERF_REG_X86_SP, &registers->sp);
}

bool arch_is_spin_hint(const uint8_t *code, size_t size) {
    return size >= 2 && code[0] == 0xF3 && code[1] == 0x90;
}

uint64_t arch_strip_return_address(uint64_t address) { return address; }

bool arch_follows_call(const uint8_t before[ARCH_CALL_WINDOW], int64_t *distance) {
    const uint8_t *end = before + ARCH_CALL_WINDOW;
    *distance = 0;
    if (end[-5] == 0xE8) {
        int32_t displacement;
        memcpy(&displacement, end - 4, sizeof displacement);
        *distance = displacement;
        return true;
    }
    // FF /2 is `call r/m`, and its operand must end exactly at the return address.
    for (int length = 2; length <= 7; length++) {
        const uint8_t *call = end - length;
        if (call[0] == 0xFF && (call[1] & 0x38) == 0x10 &&
            1 + x86_operand_size(call[1], length > 2 ? call[2] : 0) == length)
            return true;
    }
    return false;
}
#endif
