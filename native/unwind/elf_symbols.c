// The symbol lookups of elf_image.h.
#include <string.h>

#include "unwind/elf_image.h"

// A hash chain holds a handful of symbols. This bound only ends a garbled one.
enum { MAX_CHAIN_LENGTH = 1 << 16 };

// The file offsets of a symbol table and of its names.
struct symbol_table {
    const struct elf_image *image;
    uint64_t symbols, names;
    uint64_t wanted_size; // Of a variable, or 0 for any symbol.
};

static bool read_at(const struct elf_image *image, uint64_t file_offset, void *value, size_t size) {
    const uint8_t *bytes = elf_image_at_offset(image, file_offset, size);
    if (bytes)
        memcpy(value, bytes, size);
    return bytes != NULL;
}

static bool defines(const struct symbol_table *table, uint64_t index, const char *name, size_t name_size,
                    struct elf_range *range) {
    Elf64_Sym symbol;
    if (!read_at(table->image, table->symbols + index * sizeof symbol, &symbol, sizeof symbol) ||
        symbol.st_shndx == SHN_UNDEF ||
        (table->wanted_size && (symbol.st_size != table->wanted_size || ELF64_ST_TYPE(symbol.st_info) != STT_OBJECT)))
        return false;
    const uint8_t *candidate = elf_image_at_offset(table->image, table->names + symbol.st_name, name_size);
    if (!candidate || memcmp(candidate, name, name_size) != 0)
        return false;
    *range = (struct elf_range){symbol.st_value, symbol.st_size};
    return true;
}

// The file offset of the table that a dynamic tag points to.
static bool dynamic_table(const struct elf_image *image, int64_t tag, uint64_t *file_offset) {
    struct elf_range segment;
    if (!elf_image_segment(image, PT_DYNAMIC, &segment))
        return false;
    const uint8_t *entries = elf_image_at_address(image, segment.address, segment.size);
    Elf64_Dyn entry;
    for (uint64_t position = 0; entries && position + sizeof entry <= segment.size; position += sizeof entry) {
        memcpy(&entry, entries + position, sizeof entry);
        if (entry.d_tag == tag)
            return elf_image_address_to_offset(image, entry.d_un.d_ptr, file_offset);
        if (entry.d_tag == DT_NULL)
            break;
    }
    return false;
}

static bool search_gnu_hash(const struct symbol_table *table, uint64_t position, const char *name,
                            struct elf_range *range) {
    struct { uint32_t bucket_count, first_symbol, bloom_words, bloom_shift; } header;
    if (!read_at(table->image, position, &header, sizeof header) || header.bucket_count == 0)
        return false;
    uint32_t hash = 5381, index, chained;
    for (const char *letter = name; *letter; letter++)
        hash = hash * 33 + (uint8_t)*letter;
    uint64_t buckets = position + sizeof header + header.bloom_words * sizeof(uint64_t);
    uint64_t chains = buckets + header.bucket_count * sizeof index;
    if (!read_at(table->image, buckets + hash % header.bucket_count * sizeof index, &index, sizeof index) ||
        index < header.first_symbol)
        return false;
    for (int count = 0; count < MAX_CHAIN_LENGTH; count++, index++) {
        if (defines(table, index, name, strlen(name) + 1, range))
            return true;
        uint64_t link = chains + (index - header.first_symbol) * sizeof chained;
        if (!read_at(table->image, link, &chained, sizeof chained) || chained & 1)
            break;
    }
    return false;
}

static bool search_sysv_hash(const struct symbol_table *table, uint64_t position, const char *name,
                             struct elf_range *range) {
    struct { uint32_t bucket_count, chain_count; } header;
    if (!read_at(table->image, position, &header, sizeof header) || header.bucket_count == 0)
        return false;
    uint32_t hash = 0, index;
    for (const char *letter = name; *letter; letter++) {
        hash = (hash << 4) + (uint8_t)*letter;
        hash = (hash ^ (hash >> 24 & 0xF0)) & 0x0FFFFFFF;
    }
    uint64_t buckets = position + sizeof header;
    uint64_t chains = buckets + header.bucket_count * sizeof index;
    uint64_t link = buckets + hash % header.bucket_count * sizeof index;
    for (int count = 0; count < MAX_CHAIN_LENGTH; count++) {
        if (!read_at(table->image, link, &index, sizeof index) || index == STN_UNDEF)
            break;
        if (defines(table, index, name, strlen(name) + 1, range))
            return true;
        link = chains + index * sizeof index;
    }
    return false;
}

bool elf_image_dynamic_symbol(const struct elf_image *image, const char *name, struct elf_range *symbol) {
    struct symbol_table table = {.image = image};
    uint64_t hash;
    if (!dynamic_table(image, DT_SYMTAB, &table.symbols) || !dynamic_table(image, DT_STRTAB, &table.names))
        return false;
    if (dynamic_table(image, DT_GNU_HASH, &hash))
        return search_gnu_hash(&table, hash, name, symbol);
    return dynamic_table(image, DT_HASH, &hash) && search_sysv_hash(&table, hash, name, symbol);
}

bool elf_image_symbol(const struct elf_image *image, const char *name, struct elf_range *symbol) {
    return elf_image_variable(image, name, 0, symbol);
}

bool elf_image_variable(const struct elf_image *image, const char *name, uint64_t size, struct elf_range *symbol) {
    if (elf_image_dynamic_symbol(image, name, symbol))
        return true;
    Elf64_Shdr section, names;
    uint64_t number = 1;
    do {
        if (!elf_image_section_header(image, number++, &section))
            return false;
    } while (section.sh_type != SHT_SYMTAB);
    if (!elf_image_section_header(image, section.sh_link, &names) ||
        !elf_image_at_offset(image, section.sh_offset, section.sh_size))
        return false;
    struct symbol_table table = {image, section.sh_offset, names.sh_offset, size};
    size_t name_size = strlen(name) + 1;
    for (uint64_t index = 1; index < section.sh_size / sizeof(Elf64_Sym); index++)
        if (defines(&table, index, name, name_size, symbol))
            return true;
    return false;
}
