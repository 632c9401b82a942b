#include "target/jit_symbols.h"

#include <stdlib.h>
#include <string.h>

#include "base/target_memory.h"
#include "output/writer.h"
#include "unwind/elf_image.h"

#define DESCRIPTOR_NAME "__jit_debug_descriptor"
#define LOOK_INTERVAL_NS (5 * MILLISECOND_NS)
#define COST_MULTIPLE 20
#define MAX_NEW_OBJECTS 16384
#define MAX_OBJECT_BYTES (32 << 20)
#define MAX_NAME_BYTES 512

// As GDB's manual gives them.
struct descriptor {
    uint32_t version, action;
    uint64_t relevant_entry, first_entry;
};

struct code_entry {
    uint64_t next, previous, object, object_size;
};

// Wheels link LLVM in and hide its symbols. Searching the whole symbol table of every library would take too long.
static bool may_hide_llvm(const char *path) {
    const char *name = strrchr(path, '/');
    return name && (strcasestr(name, "llvm") || strstr(name, "jax_common") || strstr(name, "xla_extension"));
}

void jit_symbols_note_file(struct jit_symbols *symbols, const char *path, const struct unwind_mapping *code) {
    struct jit_compiler added = {.image = code->image};
    struct elf_range unused;
    if (symbols->count == MAX_JIT_COMPILERS || !code->image ||
        !(may_hide_llvm(path) || elf_image_dynamic_symbol(code->image, DESCRIPTOR_NAME, &unused)) ||
        !elf_image_load_bias(code->image, code->start, code->file_offset, &added.load_bias))
        return;
    for (uint32_t index = 0; index < symbols->count; index++)
        if (symbols->compilers[index].image == added.image)
            return;
    symbols->compilers[symbols->count] = added;
    symbols->count++;
}

void jit_symbols_inherit(struct jit_symbols *symbols, const struct jit_symbols *parent) {
    for (uint32_t index = 0; index < parent->count; index++)
        symbols->compilers[symbols->count++] = (struct jit_compiler){
            .image = parent->compilers[index].image, .load_bias = parent->compilers[index].load_bias};
}

// The compiler has written each section's address into its header, and a symbol's value counts from there.
static void write_functions(const struct elf_image *image, const Elf64_Shdr *table, uint32_t module) {
    Elf64_Shdr names, section;
    const uint8_t *symbols = elf_image_at_offset(image, table->sh_offset, table->sh_size);
    const char *text = elf_image_section_header(image, table->sh_link, &names)
                           ? (const char *)elf_image_at_offset(image, names.sh_offset, names.sh_size)
                           : NULL;
    Elf64_Sym symbol;
    for (uint64_t at = 0; symbols && text && at + sizeof symbol <= table->sh_size; at += sizeof symbol) {
        memcpy(&symbol, symbols + at, sizeof symbol);
        if (ELF64_ST_TYPE(symbol.st_info) != STT_FUNC || !symbol.st_size || symbol.st_name >= names.sh_size ||
            !elf_image_section_header(image, symbol.st_shndx, &section) || !section.sh_addr)
            continue;
        const char *name = text + symbol.st_name;
        struct jit_symbol_record row = {
            .address = symbol.st_value + (symbol.st_value < section.sh_addr ? section.sh_addr : 0),
            .size_bytes = symbol.st_size,
            .name = writer_add_text(name, strnlen(name, MIN(names.sh_size - symbol.st_name, MAX_NAME_BYTES))),
            .module = module,
        };
        writer_add(TABLE_JIT_SYMBOLS, &row);
    }
}

static void write_object(pid_t pid, const struct code_entry *entry, uint32_t module) {
    void *bytes = entry->object_size <= MAX_OBJECT_BYTES ? malloc(entry->object_size + 1) : NULL;
    struct elf_image *image = bytes && target_read(pid, entry->object, bytes, entry->object_size)
                                  ? elf_image_from_memory(bytes, entry->object_size)
                                  : NULL;
    Elf64_Shdr section;
    for (uint64_t index = 1; image && elf_image_section_header(image, index, &section); index++) {
        if (section.sh_type == SHT_SYMTAB) {
            write_functions(image, &section, module);
            break;
        }
    }
    elf_image_close(image);
    free(bytes);
}

static uint64_t digest_of(const struct code_entry *entry) {
    return mix_hash(mix_hash(entry->next, entry->object), entry->object_size);
}

// New objects join the list at its head. They are written oldest first, so that the last row for an address is right.
static void write_new_objects(struct jit_compiler *compiler, pid_t pid, uint32_t module) {
    struct descriptor descriptor;
    struct code_entry entry;
    struct buffer added = {0};
    if (!target_read(pid, compiler->descriptor, &descriptor, sizeof descriptor) || descriptor.version != 1)
        return;
    for (uint64_t at = descriptor.first_entry, previous = 0; at && added.size < MAX_NEW_OBJECTS * sizeof entry;
         previous = at, at = entry.next) {
        if (!target_read(pid, at, &entry, sizeof entry) || entry.previous != previous ||
            (at == compiler->newest_entry && digest_of(&entry) == compiler->newest_digest))
            break;
        buffer_append(&added, &entry, sizeof entry);
    }
    const struct code_entry *entries = added.bytes;
    for (size_t index = added.size / sizeof entry; index--;)
        write_object(pid, &entries[index], module);
    if (added.size) {
        compiler->newest_entry = descriptor.first_entry;
        compiler->newest_digest = digest_of(entries);
    }
    free(added.bytes);
}

void jit_symbols_update(struct jit_symbols *symbols, pid_t pid, uint32_t module) {
    if (!symbols->count || now_ns() < symbols->due_ns || atomic_exchange(&symbols->is_being_read, true))
        return;
    for (struct jit_compiler *each = symbols->compilers; each < symbols->compilers + symbols->count; each++) {
        struct elf_range variable;
        if (!each->was_searched && elf_image_variable(each->image, DESCRIPTOR_NAME, sizeof(struct descriptor), &variable))
            each->descriptor = variable.address + each->load_bias;
        each->was_searched = true;
    }
    uint64_t start_cpu_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
    for (struct jit_compiler *each = symbols->compilers; each < symbols->compilers + symbols->count; each++)
        if (each->descriptor)
            write_new_objects(each, pid, module);
    symbols->due_ns = now_ns() + LOOK_INTERVAL_NS + COST_MULTIPLE * (clock_ns(CLOCK_THREAD_CPUTIME_ID) - start_cpu_ns);
    symbols->is_being_read = false;
}
