// Reads DWARF's numbers from bytes that may be garbage. After the first overrun, every read gives 0.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

struct dwarf_cursor {
    const uint8_t *next;
    uint64_t remaining;
    uint64_t address; // Of `next`, for pc-relative pointers.
    bool failed;
};

static inline void dwarf_fail(struct dwarf_cursor *cursor) {
    cursor->failed = true;
    cursor->remaining = 0;
}

// Splits off the next `size` bytes.
static inline struct dwarf_cursor dwarf_take(struct dwarf_cursor *cursor, uint64_t size) {
    if (size > cursor->remaining)
        dwarf_fail(cursor);
    struct dwarf_cursor part = *cursor;
    if (!cursor->failed) {
        part.remaining = size;
        cursor->next += size;
        cursor->address += size;
        cursor->remaining -= size;
    }
    return part;
}

static inline uint64_t dwarf_unsigned(struct dwarf_cursor *cursor, unsigned size) {
    uint64_t value = 0;
    struct dwarf_cursor part = dwarf_take(cursor, size);
    if (!part.failed)
        memcpy(&value, part.next, size);
    return value;
}

// Signed numbers are sign-extended and returned unsigned, so that arithmetic on garbage wraps.
static inline uint64_t dwarf_sign_extend(uint64_t value, unsigned bits) {
    return bits >= 64 ? value : (uint64_t)((int64_t)(value << (64 - bits)) >> (64 - bits));
}

static inline uint64_t dwarf_signed(struct dwarf_cursor *cursor, unsigned size) {
    return dwarf_sign_extend(dwarf_unsigned(cursor, size), 8 * size);
}

static inline uint64_t dwarf_leb128(struct dwarf_cursor *cursor, bool is_signed) {
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
        uint64_t byte = dwarf_unsigned(cursor, 1);
        value |= (byte & 0x7F) << shift;
        if (byte < 0x80)
            return is_signed ? dwarf_sign_extend(value, shift + 7) : value;
    }
    dwarf_fail(cursor);
    return 0;
}

static inline uint64_t dwarf_uleb(struct dwarf_cursor *cursor) { return dwarf_leb128(cursor, false); }
static inline uint64_t dwarf_sleb(struct dwarf_cursor *cursor) { return dwarf_leb128(cursor, true); }
