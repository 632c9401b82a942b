/* What differs between processors. arch_x86_64.c and arch_aarch64.c implement it, each behind a guard. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The registers that unwinding follows. With only pc and sp, leave the rest zero. */
struct registers {
    uint64_t pc, sp;
    uint64_t fp;   /* rbp, or x29. */
    uint64_t base; /* rbx, or x19: where code that realigns its stack tends to keep the old one. */
    uint64_t lr;   /* x30. Unused on x86-64. */
    bool fp_known, base_known, lr_known;
};

/* The value to give perf_event_attr.sample_regs_user. */
extern const uint64_t arch_sample_registers_mask;

/* Decodes a perf register dump, which holds one word per set bit of `mask` (after the ABI word), at any
 * alignment. False if it lacks the pc or the sp. */
bool arch_decode_registers(uint64_t mask, const void *dump, struct registers *registers);

/* Whether `code` starts with a spin hint: `pause`, or `yield`, `wfe` or `isb`. */
bool arch_is_spin_hint(const uint8_t *code, size_t size);
