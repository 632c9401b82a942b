#include "preload/symbols.h"

#include <link.h>
#include <sys/auxv.h>
#include <sys/mman.h>

#include "preload/python_frames.h"
#include "sources/timer/preloading.h"

#define HIDDEN_VERSION 0x8000

#ifdef __x86_64__
enum { JUMP_SLOT = R_X86_64_JUMP_SLOT, GLOBAL_DATA = R_X86_64_GLOB_DAT };
#else
enum { JUMP_SLOT = R_AARCH64_JUMP_SLOT, GLOBAL_DATA = R_AARCH64_GLOB_DAT };
#endif

#define AS_NAME(name) #name,
#define AS_DECLARATION(name) extern char wrap_##name[] __attribute__((visibility("hidden")));
#define AS_WRAPPER(name) wrap_##name,
WRAPPED_SYMBOLS(AS_DECLARATION)
static const char *const names[] = {WRAPPED_SYMBOLS(AS_NAME) CALLED_SYMBOLS(AS_NAME)};
static void *const wrappers[] = {WRAPPED_SYMBOLS(AS_WRAPPER)};
static _Atomic(void *) definitions[SYMBOL_COUNT];

#pragma weak dl_iterate_phdr
#pragma weak getauxval
extern ElfW(Dyn) _DYNAMIC[] __attribute__((visibility("hidden")));

struct object {
    uintptr_t base, protected_start, protected_end; // The loader makes that part read-only once it is relocated.
    const Elf64_Dyn *dynamic;
};

static struct object object_of(const struct dl_phdr_info *info) {
    struct object object = {.base = info->dlpi_addr};
    for (const Elf64_Phdr *segment = info->dlpi_phdr; segment < info->dlpi_phdr + info->dlpi_phnum; segment++) {
        if (segment->p_type == PT_DYNAMIC)
            object.dynamic = (void *)(object.base + segment->p_vaddr);
        if (segment->p_type == PT_GNU_RELRO) {
            object.protected_start = object.base + segment->p_vaddr;
            object.protected_end = object.protected_start + segment->p_memsz;
        }
    }
    return object;
}

static uint64_t value_of(const struct object *object, int64_t tag) {
    for (const Elf64_Dyn *entry = object->dynamic; entry && entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == tag)
            return entry->d_un.d_val;
    return 0;
}

// glibc relocates these in place, and musl does not.
static const void *table_of(const struct object *object, int64_t tag) {
    uint64_t address = value_of(object, tag);
    return (void *)(address && address < object->base ? object->base + address : address);
}

static bool is_named(const char *text, const char *name) {
    const char *rest = after_prefix(text, name);
    return rest && !*rest;
}

static void *definition_at(const struct object *object, uint32_t index, const char *name) {
    const Elf64_Sym *symbol = (const Elf64_Sym *)table_of(object, DT_SYMTAB) + index;
    const Elf64_Versym *versions = table_of(object, DT_VERSYM);
    bool matches = symbol->st_shndx != SHN_UNDEF && ELF64_ST_TYPE(symbol->st_info) == STT_FUNC &&
                   is_named((const char *)table_of(object, DT_STRTAB) + symbol->st_name, name) &&
                   !(versions && versions[index] & HIDDEN_VERSION);
    return matches ? (void *)(object->base + symbol->st_value) : NULL;
}

static void *definition_in(const struct object *object, const char *name) {
    const uint32_t *table = table_of(object, DT_GNU_HASH), *old_table = table_of(object, DT_HASH);
    void *found = NULL;
    if (!table) {
        for (uint32_t index = 1; old_table && index < old_table[1] && !found; index++)
            found = definition_at(object, index, name);
        return found;
    }
    uint32_t hash = 5381, bucket_count = table[0], first_hashed = table[1], filter_words = table[2];
    for (const char *each = name; *each; each++)
        hash = hash * 33 + (uint8_t)*each;
    const uint32_t *buckets = table + 4 + 2 * filter_words, *chain = buckets + bucket_count;
    for (uint32_t index = bucket_count ? buckets[hash % bucket_count] : 0; index && !found; index++) {
        uint32_t link = chain[index - first_hashed];
        if ((link | 1) == (hash | 1))
            found = definition_at(object, index, name);
        if (link & 1)
            break;
    }
    return found;
}

struct search {
    const char *name;
    bool is_past_us;
    void *before_us, *after_us;
};

static int search_object(struct dl_phdr_info *info, size_t size, void *context) {
    (void)size;
    struct search *search = context;
    struct object object = object_of(info);
    void **found = search->is_past_us ? &search->after_us : &search->before_us;
    if (object.dynamic == _DYNAMIC)
        search->is_past_us = true;
    else if (!*found)
        *found = definition_in(&object, search->name);
    return search->after_us != NULL;
}

void *next_definition(enum symbol symbol) {
    if (!definitions[symbol] && dl_iterate_phdr) {
        struct search search = {.name = names[symbol]};
        dl_iterate_phdr(search_object, &search);
        definitions[symbol] = search.after_us ? search.after_us : search.before_us; // If we were loaded late.
    }
    return definitions[symbol];
}

void find_all_symbols(void) {
    for (enum symbol symbol = 0; symbol < SYMBOL_COUNT; symbol++)
        next_definition(symbol);
}

static void overwrite(const struct object *object, void **place, void *value) {
    uintptr_t page_bytes = getauxval(AT_PAGESZ), page = (uintptr_t)place & -page_bytes;
    bool is_protected = (uintptr_t)place >= object->protected_start && page < (object->protected_end & -page_bytes);
    // Another thread may still be loading it, and then it has to stay writable. This copies the entry onto itself.
    is_protected = is_protected && !read_own_memory((uintptr_t)place, place, sizeof *place);
    if (*place == value || (is_protected && RAW_SYSCALL(SYS_mprotect, page, page_bytes, PROT_READ | PROT_WRITE) != 0))
        return;
    __atomic_store_n(place, value, __ATOMIC_RELAXED);
    if (is_protected)
        RAW_SYSCALL(SYS_mprotect, page, page_bytes, PROT_READ);
}

// An entry is changed only if it leads to the very function that the wrapper calls, or is not bound yet. One that
// the loader has yet to relocate is neither.
static void redirect_relocations(const struct object *object, const Elf64_Rela *relocations, uint64_t size) {
    const Elf64_Sym *symbols = table_of(object, DT_SYMTAB);
    const char *texts = table_of(object, DT_STRTAB);
    for (const Elf64_Rela *each = relocations; each && each < relocations + size / sizeof *each; each++) {
        uint32_t type = ELF64_R_TYPE(each->r_info);
        const Elf64_Sym *symbol = &symbols[ELF64_R_SYM(each->r_info)];
        if ((type != JUMP_SLOT && type != GLOBAL_DATA) || symbol->st_shndx != SHN_UNDEF)
            continue;
        void **place = (void **)(object->base + each->r_offset);
        bool is_lazy = type == JUMP_SLOT && (uintptr_t)*place >= object->base && *place < (void *)place;
        for (size_t index = 0; index < COUNT_OF(wrappers); index++)
            if (is_named(texts + symbol->st_name, names[index]) && definitions[index] &&
                (is_lazy || *place == definitions[index]))
                overwrite(object, place, wrappers[index]);
    }
}

static int redirect_object(struct dl_phdr_info *info, size_t size, void *unused) {
    (void)size, (void)unused;
    struct object object = object_of(info);
    if (object.dynamic != _DYNAMIC) {
        redirect_relocations(&object, table_of(&object, DT_JMPREL), value_of(&object, DT_PLTRELSZ));
        redirect_relocations(&object, table_of(&object, DT_RELA), value_of(&object, DT_RELASZ));
    }
    return 0;
}

void redirect_loaded_code(void) { dl_iterate_phdr(redirect_object, NULL); }
