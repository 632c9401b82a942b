#include "session/frame_names.h"

#include <inttypes.h>
#include <stdlib.h>

#include "output/intern.h"
#include "output/writer.h"

#define MAX_NAME_BYTES 4096

struct site {
    const struct elf_image *image;
    uint64_t address; // In the image. Of the call, for a return address.
    struct frame frame;
    const char *name;
    size_t name_size;
    uint64_t rank; // Of its name. Lower is better.
};

static struct buffer wanted;

static const struct elf_image *image_of(const struct process *process, uint32_t module) {
    const struct mapping_list *mappings = process ? process->space.mappings : NULL;
    for (size_t index = 0; mappings && index < mappings->count; index++)
        if (mappings->sorted[index].code.module == module)
            return mappings->sorted[index].code.image;
    return NULL;
}

void frame_names_want(const struct stack_builder *builder, const struct process *process) {
    size_t depth;
    const struct frame *frames = stack_builder_frames(builder, &depth);
    for (const struct frame *frame = frames; frame < frames + depth; frame++) {
        if (frame->type != NODE_NATIVE && frame->type != NODE_NATIVE_RETURN)
            continue;
        struct site site = {.image = image_of(process, frame->owner), .frame = *frame, .rank = UINT64_MAX};
        uint64_t offset = frame->address - (frame->type == NODE_NATIVE_RETURN);
        if (site.image && elf_image_offset_to_address(site.image, offset, &site.address))
            buffer_append(&wanted, &site, sizeof site);
    }
}

static int compare_sites(const void *left, const void *right) {
    const struct site *a = left, *b = right;
    if (a->frame.owner != b->frame.owner)
        return a->frame.owner < b->frame.owner ? -1 : 1;
    return a->address != b->address ? (a->address < b->address ? -1 : 1) : (int)a->frame.type - (int)b->frame.type;
}

static struct site *first_from(struct site *first, struct site *end, uint64_t address) {
    while (first < end) {
        struct site *middle = first + (end - first) / 2;
        if (middle->address < address)
            first = middle + 1;
        else
            end = middle;
    }
    return first;
}

// Of a function's aliases, take the one that a programmer would know: `malloc`, not `__libc_malloc`.
static void offer(struct site *site, const Elf64_Sym *symbol, const char *name, size_t room) {
    size_t size = strnlen(name, MIN(room, MAX_NAME_BYTES)), underscores = 0;
    while (underscores < size && name[underscores] == '_')
        underscores++;
    uint64_t rank = (uint64_t)(ELF64_ST_BIND(symbol->st_info) == STB_LOCAL) << 48 | underscores << 24 | size;
    if (size && rank < site->rank)
        *site = (struct site){site->image, site->address, site->frame, name, size, rank};
}

// A table may hold a million symbols, so it is gone through once for all of its file's sites.
static void search_table(struct site *first, struct site *end, const Elf64_Shdr *table) {
    Elf64_Shdr strings;
    const uint8_t *symbols = elf_image_at_offset(first->image, table->sh_offset, table->sh_size), *names;
    if (!symbols || !elf_image_section_header(first->image, table->sh_link, &strings) ||
        !(names = elf_image_at_offset(first->image, strings.sh_offset, strings.sh_size)))
        return;
    Elf64_Sym symbol;
    for (uint64_t position = 0; position + sizeof symbol <= table->sh_size; position += sizeof symbol) {
        memcpy(&symbol, symbols + position, sizeof symbol);
        if (ELF64_ST_TYPE(symbol.st_info) != STT_FUNC || symbol.st_name >= strings.sh_size)
            continue;
        for (struct site *site = first_from(first, end, symbol.st_value);
             site < end && site->address - symbol.st_value < symbol.st_size; site++)
            offer(site, &symbol, (const char *)names + symbol.st_name, strings.sh_size - symbol.st_name);
    }
}

void frame_names_write(void) {
    struct site *sites = wanted.bytes, *end = sites;
    if (!sites)
        return;
    qsort(sites, wanted.size / sizeof *sites, sizeof *sites, compare_sites);
    BUFFER_EACH(struct site, site, &wanted)
        if (end == sites || compare_sites(end - 1, site) != 0)
            *end++ = *site;
    for (struct site *first = sites, *next = sites; first < end; first = next) {
        while (next < end && next->frame.owner == first->frame.owner)
            next++;
        Elf64_Shdr section;
        for (uint64_t index = 1; elf_image_section_header(first->image, index, &section); index++)
            if (section.sh_type == SHT_SYMTAB || section.sh_type == SHT_DYNSYM)
                search_table(first, next, &section);
    }
    for (const struct site *site = sites; site < end; site++) {
        if (!site->name)
            continue;
        struct text_ref name = writer_add_text(site->name, site->name_size);
        writer_write_meta("{\"symbol\":[%u,%" PRIu64 ",%u,[%u,%u]]}", site->frame.owner, site->frame.address,
                          site->frame.type, name.offset, name.length);
    }
    buffer_free(&wanted);
}
