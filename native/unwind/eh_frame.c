#include "unwind/eh_frame.h"

#include <stdatomic.h>
#include <stdlib.h>

enum {
    PE_ABSPTR = 0x00, PE_ULEB128 = 0x01, PE_UDATA2 = 0x02, PE_UDATA4 = 0x03, PE_UDATA8 = 0x04,
    PE_SLEB128 = 0x09, PE_SDATA2 = 0x0A, PE_SDATA4 = 0x0B, PE_SDATA8 = 0x0C, PE_FORMAT = 0x0F,
    PE_PCREL = 0x10, PE_DATAREL = 0x30, PE_RELATION = 0x70, PE_OMIT = 0xFF,
};

// A row of .eh_frame_hdr's table, in the one encoding that linkers write: both count from a base address.
struct index_row {
    int32_t function, entry;
};

struct index {
    const uint8_t *rows;
    uint64_t count, base;
};

struct built_index {
    uint64_t count, base;
    struct index_row rows[];
};

static uint64_t read_format(struct dwarf_cursor *cursor, uint8_t encoding) {
    switch (encoding & PE_FORMAT) {
    case PE_ABSPTR: case PE_UDATA8: case PE_SDATA8: return dwarf_unsigned(cursor, 8);
    case PE_ULEB128: return dwarf_uleb(cursor);
    case PE_SLEB128: return dwarf_sleb(cursor);
    case PE_UDATA2: return dwarf_unsigned(cursor, 2);
    case PE_UDATA4: return dwarf_unsigned(cursor, 4);
    case PE_SDATA2: return dwarf_signed(cursor, 2);
    case PE_SDATA4: return dwarf_signed(cursor, 4);
    default: dwarf_fail(cursor); return 0;
    }
}

uint64_t eh_frame_pointer(struct dwarf_cursor *cursor, uint8_t encoding) {
    uint64_t place = cursor->address;
    uint64_t value = read_format(cursor, encoding);
    if ((encoding & PE_RELATION) == PE_PCREL)
        return place + value;
    if (encoding & PE_RELATION)
        dwarf_fail(cursor);
    return value;
}

static struct dwarf_cursor cursor_at(const struct elf_image *image, uint64_t address) {
    struct dwarf_cursor cursor = {.address = address};
    cursor.next = elf_image_rest_of_segment(image, address, &cursor.remaining);
    if (!cursor.next)
        dwarf_fail(&cursor);
    return cursor;
}

// The body of the CIE or FDE at the cursor.
static struct dwarf_cursor take_record(struct dwarf_cursor *cursor) {
    uint64_t size = dwarf_unsigned(cursor, 4);
    return dwarf_take(cursor, size == UINT32_MAX ? dwarf_unsigned(cursor, 8) : size);
}

static bool parse_augmentation(struct dwarf_cursor letters, struct dwarf_cursor data,
                               struct eh_frame_entry *entry) {
    for (uint64_t letter; (letter = dwarf_unsigned(&letters, 1)) != 0;) {
        if (letter == 'R')
            entry->pointer_encoding = dwarf_unsigned(&data, 1);
        else if (letter == 'P')
            read_format(&data, dwarf_unsigned(&data, 1));
        else if (letter == 'L')
            dwarf_unsigned(&data, 1);
        else if (letter == 'S')
            entry->is_signal_frame = true;
        else if (letter != 'B' && letter != 'G') // AArch64's second signing key, and its tagged stacks.
            return false;
    }
    return !data.failed;
}

static bool parse_common_entry(const struct elf_image *image, uint64_t address, struct eh_frame_entry *entry) {
    enum { MAX_AUGMENTATION_LETTERS = 16 };
    struct dwarf_cursor section = cursor_at(image, address);
    struct dwarf_cursor body = take_record(&section);
    uint64_t id = dwarf_unsigned(&body, 4), version = dwarf_unsigned(&body, 1);
    if (id != 0 || (version != 1 && version != 3))
        return false;
    struct dwarf_cursor letters = body;
    for (int count = 0; dwarf_unsigned(&body, 1) != 0; count++)
        if (count == MAX_AUGMENTATION_LETTERS)
            return false;
    *entry = (struct eh_frame_entry){0};
    entry->code_alignment = dwarf_uleb(&body);
    entry->data_alignment = dwarf_sleb(&body);
    entry->return_column = version == 1 ? dwarf_unsigned(&body, 1) : dwarf_uleb(&body);
    uint64_t first_letter = dwarf_unsigned(&letters, 1);
    entry->has_augmentation_data = first_letter != 0;
    if (first_letter != 0 &&
        (first_letter != 'z' || !parse_augmentation(letters, dwarf_take(&body, dwarf_uleb(&body)), entry)))
        return false;
    entry->common_program = body;
    return !body.failed;
}

// False for a CIE too.
static bool parse_entry(const struct elf_image *image, struct dwarf_cursor body, struct eh_frame_entry *entry) {
    uint64_t place = body.address;
    uint64_t distance_to_common = dwarf_unsigned(&body, 4);
    if (distance_to_common == 0 || !parse_common_entry(image, place - distance_to_common, entry))
        return false;
    entry->function.address = eh_frame_pointer(&body, entry->pointer_encoding);
    entry->function.size = read_format(&body, entry->pointer_encoding);
    if (entry->has_augmentation_data)
        dwarf_take(&body, dwarf_uleb(&body));
    entry->program = body;
    return !body.failed;
}

static bool linker_index(const struct elf_image *image, struct index *index) {
    struct elf_range header;
    if (!elf_image_segment(image, PT_GNU_EH_FRAME, &header))
        return false;
    struct dwarf_cursor cursor = cursor_at(image, header.address);
    uint8_t version = dwarf_unsigned(&cursor, 1), section_encoding = dwarf_unsigned(&cursor, 1);
    uint8_t count_encoding = dwarf_unsigned(&cursor, 1), row_encoding = dwarf_unsigned(&cursor, 1);
    if (version != 1 || count_encoding == PE_OMIT || row_encoding != (PE_DATAREL | PE_SDATA4))
        return false;
    read_format(&cursor, section_encoding);
    uint64_t count = read_format(&cursor, count_encoding);
    *index = (struct index){cursor.next, count, header.address};
    return !cursor.failed && count <= cursor.remaining / sizeof(struct index_row);
}

static int compare_rows(const void *left, const void *right) {
    const struct index_row *a = left, *b = right;
    return (a->function > b->function) - (a->function < b->function);
}

// Reads the head of each entry, and none of their programs. With `rows` NULL it only counts them.
static uint64_t list_entries(const struct elf_image *image, struct elf_range section, struct index_row *rows,
                             uint64_t capacity) {
    struct dwarf_cursor segment = cursor_at(image, section.address);
    struct dwarf_cursor cursor = dwarf_take(&segment, section.size);
    uint64_t count = 0;
    while (cursor.remaining && count < capacity) {
        uint64_t place = cursor.address;
        struct eh_frame_entry entry;
        if (!parse_entry(image, take_record(&cursor), &entry) || entry.function.size == 0)
            continue;
        if (rows)
            rows[count] = (struct index_row){entry.function.address - section.address, place - section.address};
        count++;
    }
    return count;
}

// Static executables come without .eh_frame_hdr, so the first lookup builds its table.
static bool own_index(const struct elf_image *image, struct index *index) {
    enum { MAX_ROWS = 1 << 22 };
    struct built_index *built = atomic_load(elf_image_attachment(image));
    if (!built) {
        struct elf_range section = {0};
        elf_image_section(image, ".eh_frame", &section);
        uint64_t capacity = list_entries(image, section, NULL, MAX_ROWS);
        if (!(built = malloc(sizeof *built + capacity * sizeof built->rows[0])))
            return false;
        built->base = section.address;
        built->count = list_entries(image, section, built->rows, capacity);
        qsort(built->rows, built->count, sizeof built->rows[0], compare_rows);
        void *earlier = NULL;
        if (!atomic_compare_exchange_strong(elf_image_attachment(image), &earlier, built)) {
            free(built);
            built = earlier;
        }
    }
    *index = (struct index){(const uint8_t *)built->rows, built->count, built->base};
    return true;
}

static struct index_row row_at(const struct index *index, uint64_t number) {
    struct index_row row;
    memcpy(&row, index->rows + number * sizeof row, sizeof row);
    return row;
}

bool eh_frame_find(const struct elf_image *image, uint64_t address, struct eh_frame_entry *entry) {
    struct index index;
    if (!linker_index(image, &index) && !own_index(image, &index))
        return false;
    uint64_t low = 0, high = index.count;
    while (low < high) {
        uint64_t middle = low + (high - low) / 2;
        if (index.base + row_at(&index, middle).function <= address)
            low = middle + 1;
        else
            high = middle;
    }
    if (low == 0)
        return false;
    struct dwarf_cursor section = cursor_at(image, index.base + row_at(&index, low - 1).entry);
    return parse_entry(image, take_record(&section), entry) &&
           address - entry->function.address < entry->function.size;
}
