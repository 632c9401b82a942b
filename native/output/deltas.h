// Shrinks rows that resemble their neighbours. docs/format.md has the encoding, and perflat/recording/deltas.py reads it.
#pragma once

#include <stddef.h>
#include <stdint.h>

// `widths` has a digit for each column of a row: its size in bytes, 1, 2 or 4. `out` has room for `size` bytes.
// Returns how many it took, or 0 if the rows are about as small as they are.
size_t encode_deltas(const uint8_t *rows, size_t size, size_t row_bytes, const char *widths, uint8_t *out);
