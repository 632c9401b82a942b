#pragma once

#include <stdint.h>

// The bytes that a ModRM operand takes, with its SIB byte and displacement. `next` follows `modrm`.
static inline int x86_operand_size(uint8_t modrm, uint8_t next) {
    int mode = modrm >> 6;
    if (mode == 3)
        return 1;
    int has_sib = (modrm & 7) == 4;
    int base = (has_sib ? next : modrm) & 7;
    return 1 + has_sib + (mode == 1 ? 1 : mode == 2 || base == 5 ? 4 : 0);
}
