// Decodes the three formats in which code objects have stored their line numbers.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct python_lines {
    uint32_t count;
    struct python_line_run {
        uint32_t first_unit, line; // A code unit is two bytes of bytecode.
    } *runs;                       // Never empty. The owner frees it.
};

// Instructions that have no line get the one before them. Fails only for lack of memory.
bool python_lines_decode(struct python_lines *lines, unsigned minor, uint32_t first_line, const uint8_t *table,
                         size_t size);

uint32_t python_line_at(const struct python_lines *lines, uint32_t unit);
