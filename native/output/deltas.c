#include "output/deltas.h"

#include <string.h>

#define MAX_TOKEN_BYTES 5

static uint8_t *put_token(uint8_t *out, uint64_t token) {
    for (; token >= 0x80; token >>= 7)
        *out++ = (uint8_t)(token | 0x80);
    *out++ = (uint8_t)token;
    return out;
}

static uint32_t load(const uint8_t *bytes, int width) {
    uint32_t word;
    if (width < 4)
        return width == 1 ? bytes[0] : bytes[0] | (uint32_t)bytes[1] << 8;
    memcpy(&word, bytes, sizeof word);
    return word;
}

size_t encode_deltas(const uint8_t *rows, size_t size, size_t row_bytes, const char *widths, uint8_t *out) {
    if (size < strlen(widths) + 3 * MAX_TOKEN_BYTES)
        return 0;
    const uint8_t *limit = out + size - 3 * MAX_TOKEN_BYTES;
    uint8_t *next = out;
    for (const char *width = widths; *width; width++)
        *next++ = (uint8_t)(*width - '0');

    uint32_t previous = 0;
    uint64_t repeats = 0;
    for (size_t column = 0; *widths; column += (size_t)(*widths++ - '0')) {
        int width = *widths - '0';
        for (size_t offset = column; offset < size; offset += row_bytes) {
            uint32_t value = load(rows + offset, width), delta = value - previous;
            if (!delta) {
                repeats++;
                continue;
            }
            if (next > limit)
                return 0;
            if (repeats)
                next = put_token(next, repeats << 1 | 1);
            uint32_t zigzag = delta << 1 ^ -(delta >> 31);
            next = put_token(next, (uint64_t)zigzag << 1);
            previous = value;
            repeats = 0;
        }
    }
    if (repeats)
        next = put_token(next, repeats << 1 | 1);
    return (size_t)(next - out);
}
