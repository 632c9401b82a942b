// What differs between processors. arch_x86_64.c and arch_aarch64.c implement it, each behind a guard.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

// The registers that unwinding follows. With only pc and sp, leave the rest zero.
struct registers {
    uint64_t pc, sp;
    uint64_t fp;   // rbp, or x29.
    uint64_t base; // rbx, or x19: where code that realigns its stack tends to keep the old one.
    uint64_t lr;   // x30. Unused on x86-64.
    bool fp_known, base_known, lr_known;
};

// The value to give perf_event_attr.sample_regs_user.
extern const uint64_t arch_sample_registers_mask;

// Decodes a perf register dump, which holds one word per set bit of `mask` (after the ABI word), at any
// alignment. False if it lacks the pc or the sp.
bool arch_decode_registers(uint64_t mask, const void *dump, struct registers *registers);

// Whether `code` starts with a spin hint: `pause`, or `yield`, `wfe` or `isb`.
bool arch_is_spin_hint(const uint8_t *code, size_t size);

// The rest serves the unwinder.

enum arch_register { ARCH_SP, ARCH_FP, ARCH_BASE, ARCH_LR, ARCH_REGISTER_COUNT, ARCH_OTHER_REGISTER };

struct arch_description {
    uint16_t elf_machine;
    uint8_t dwarf_numbers[ARCH_REGISTER_COUNT];
    // If not, a call pushes the return address, which puts a frame record at the very top of its frame.
    bool has_link_register;
    // The code that a signal handler returns to, and where the interrupted registers lie, from the sp.
    uint8_t signal_return_code[9], signal_return_size;
    int32_t signal_pc_offset, signal_offsets[ARCH_REGISTER_COUNT];
};
extern const struct arch_description arch;

// A saved return address without its pointer authentication code.
uint64_t arch_strip_return_address(uint64_t address);

enum { ARCH_CALL_WINDOW = 8, ARCH_STACK_ALIGNMENT = 16 };
// Whether the bytes before a return address end in a call. `distance` leads from the return address to the
// callee, and is 0 for an indirect call.
bool arch_follows_call(const uint8_t before[ARCH_CALL_WINDOW], int64_t *distance);

enum arch_flow {
    FLOW_NEXT,
    FLOW_CALL,
    FLOW_JUMP,
    FLOW_BRANCH, // A conditional jump.
    FLOW_RETURN, // Or a tail call through a table, as in a PLT. The effects leave the return address in ARCH_LR.
    FLOW_STOP,   // A trap, or a jump that cannot be followed.
};

enum arch_operation {
    OPERATION_ADD,   // subject = other + amount
    OPERATION_LOAD,  // subject = memory[other + amount]
    OPERATION_STORE, // memory[other + amount] = subject
};

// As `other`, ARCH_OTHER_REGISTER stands for any value that is not known.
struct arch_effect {
    uint8_t operation, subject, other;
    int32_t amount;
};

// As much of an instruction as it takes to follow prologues and epilogues.
struct arch_instruction {
    uint8_t size, flow, effect_count;
    int32_t jump_distance; // From the instruction's end.
    struct arch_effect effects[3];
};

// `code` must be readable this far, whatever the instruction's size.
enum { ARCH_DECODE_WINDOW = 32 };
void arch_decode_instruction(const uint8_t code[ARCH_DECODE_WINDOW], struct arch_instruction *instruction);

static inline void arch_add_effect(struct arch_instruction *instruction, enum arch_operation operation,
                                   enum arch_register subject, enum arch_register other, int32_t amount) {
    if (subject != ARCH_OTHER_REGISTER || operation == OPERATION_STORE)
        instruction->effects[instruction->effect_count++] = (struct arch_effect){operation, subject, other, amount};
}

// One register of a perf register dump.
static inline bool arch_pick_register(uint64_t mask, const void *dump, unsigned number, uint64_t *value) {
    if (!(mask >> number & 1))
        return false;
    int position = __builtin_popcountll(mask & ((UINT64_C(1) << number) - 1));
    memcpy(value, (const uint8_t *)dump + position * sizeof *value, sizeof *value);
    return true;
}
