#include "cpython/lines.h"

#include <stdlib.h>

enum { ONE_LINE_FIRST = 10, ONE_LINE_LAST = 12, NO_COLUMNS = 13, LONG_FORM = 14, NO_LINE_3_10 = -128 };

static void add_run(struct python_lines *lines, uint32_t first_unit, uint32_t line) {
    struct python_line_run *last = &lines->runs[lines->count - 1];
    if (line == last->line || (int32_t)line <= 0)
        return;
    if (last->first_unit == first_unit)
        last->line = line;
    else
        lines->runs[lines->count++] = (struct python_line_run){first_unit, line};
}

// Pairs of steps, in bytes and in lines. 3.9 steps to the start of a line, and 3.10 over its length.
static void decode_pairs(struct python_lines *lines, unsigned minor, const uint8_t *table, size_t size) {
    uint32_t offset = 0, line = lines->runs[0].line;
    for (size_t i = 0; i + 1 < size; i += 2) {
        int8_t step = (int8_t)table[i + 1];
        if (minor == 9) {
            add_run(lines, (offset + table[i]) / 2, line += (uint32_t)step);
        } else if (step != NO_LINE_3_10) {
            line += (uint32_t)step;
            if (table[i])
                add_run(lines, offset / 2, line);
        }
        offset += table[i];
    }
}

static uint32_t signed_varint(const uint8_t *at, const uint8_t *end) {
    uint32_t value = 0;
    for (unsigned shift = 0; at < end && shift < 32; shift += 6, at++) {
        value |= (uint32_t)(*at & 63) << shift;
        if (!(*at & 64))
            break;
    }
    return value & 1 ? -(value >> 1) : value >> 1;
}

// Only an entry's first byte has its top bit set, so the columns after it need no decoding.
static void decode_locations(struct python_lines *lines, const uint8_t *table, size_t size) {
    uint32_t unit = 0, line = lines->runs[0].line;
    for (const uint8_t *at = table, *end = table + size; at < end; at++) {
        if (!(*at & 128))
            continue;
        unsigned form = *at >> 3 & 15;
        if (form >= ONE_LINE_FIRST && form <= ONE_LINE_LAST)
            line += form - ONE_LINE_FIRST;
        else if (form == NO_COLUMNS || form == LONG_FORM)
            line += signed_varint(at + 1, end);
        add_run(lines, unit, line);
        unit += (*at & 7) + 1u;
    }
}

bool python_lines_decode(struct python_lines *lines, unsigned minor, uint32_t first_line, const uint8_t *table,
                         size_t size) {
    if (!(lines->runs = malloc((size + 1) * sizeof *lines->runs)))
        return false;
    lines->runs[0] = (struct python_line_run){0, first_line};
    lines->count = 1;
    if (minor < 11)
        decode_pairs(lines, minor, table, size);
    else
        decode_locations(lines, table, size);
    struct python_line_run *fitted = realloc(lines->runs, lines->count * sizeof *lines->runs);
    if (fitted)
        lines->runs = fitted;
    return true;
}

uint32_t python_line_at(const struct python_lines *lines, uint32_t unit) {
    uint32_t low = 0, high = lines->count;
    while (high - low > 1) {
        uint32_t middle = (low + high) / 2;
        if (lines->runs[middle].first_unit <= unit)
            low = middle;
        else
            high = middle;
    }
    return lines->runs[low].line;
}
