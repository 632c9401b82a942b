// fuzz_unwind ELF_FILE SEED ROUNDS: damages a copy of the file, and unwinds made-up stacks through it.
// The copy is on the heap, so that the address sanitizer sees any read outside it.
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

#include "unwind/unwind.h"

enum { STACK_WORDS = 256, CAPACITY = 24, STACKS_PER_ROUND = 24 };
static const uint64_t load_address = 0x7F0000000000, stack_address = 0x7FFF00000000;

static uint64_t random_state;

static uint64_t below(uint64_t limit) {
    random_state = random_state * 6364136223846793005 + 1442695040888963407;
    return (random_state >> 24) % limit;
}

struct subject {
    uint8_t *bytes;
    size_t size;
    struct unwind_mapping mapping;
};

static bool find_mapping(void *context, uint64_t address, struct unwind_mapping *mapping) {
    *mapping = ((struct subject *)context)->mapping;
    return address >= mapping->start && address < mapping->end;
}

static bool read_code(void *context, uint64_t address, void *buffer, size_t size) {
    const struct subject *subject = context;
    uint64_t offset = address - load_address;
    if (offset > subject->size || size > subject->size - offset)
        return false;
    memcpy(buffer, subject->bytes + offset, size);
    return true;
}

// What the undamaged file holds, as file offsets: the parts worth damaging, and real return addresses.
static struct elf_range parts[16], text;
static size_t part_count;
static uint64_t return_offsets[4096];
static size_t return_count;

static void survey(const uint8_t *bytes, size_t size) {
    struct elf_image *image = elf_image_from_memory(bytes, size);
    assert(image);
    const Elf64_Ehdr *header = (const Elf64_Ehdr *)bytes;
    parts[part_count++] = (struct elf_range){0, sizeof *header + header->e_phnum * sizeof(Elf64_Phdr)};
    parts[part_count++] = (struct elf_range){header->e_shoff, header->e_shnum * sizeof(Elf64_Shdr)};
    static const char *const names[] = {".eh_frame", ".eh_frame", ".eh_frame", ".eh_frame_hdr",      ".dynamic",
                                        ".gnu.hash", ".hash",     ".dynsym",   ".note.gnu.build-id", ".text"};
    for (size_t index = 0; index < sizeof names / sizeof names[0]; index++)
        if (elf_image_section(image, names[index], &text) &&
            elf_image_address_to_offset(image, text.address, &text.address))
            parts[part_count++] = text;
    int64_t distance;
    for (uint64_t offset = text.address; offset < text.address + text.size && return_count < 4096; offset++)
        if (arch_follows_call(bytes + offset - ARCH_CALL_WINDOW, &distance))
            return_offsets[return_count++] = offset;
    assert(return_count);
    elf_image_close(image);
}

static void damage(struct subject *subject) {
    static const uint64_t extremes[] = {0, UINT64_MAX, INT64_MAX, 1ull << 63, INT32_MAX, 1u << 31, 0x8080808080808080};
    struct elf_range part = parts[below(part_count)];
    for (uint64_t count = 1 + below(1 + below(2) * part.size / 16); count; count--) {
        uint64_t offset = part.address + below(part.size), size = below(2) ? 1 : 1 << below(4);
        uint64_t value = size == 1 ? below(below(2) ? 256 : 24) : extremes[below(sizeof extremes / sizeof *extremes)];
        offset &= -size;
        if (offset + size <= subject->size)
            memcpy(subject->bytes + offset, &value, size);
    }
}

static uint64_t made_up_word(void) {
    switch (below(8)) {
    case 0: return stack_address + 8 * below(STACK_WORDS + 4);
    case 1: return below(2) ? -below(64) : below(64) << below(64);
    case 2: return load_address + text.address + below(text.size);
    default: return load_address + return_offsets[below(return_count)];
    }
}

static size_t unwind_made_up_stack(struct unwind_cache *cache, struct subject *subject) {
    size_t stack_size = 8 * STACK_WORDS - below(8);
    uint64_t *stack = malloc(stack_size);
    for (size_t index = 0; index < stack_size / 8; index++)
        stack[index] = made_up_word();
    struct unwind_target target = {stack, stack_address, stack_size, read_code, find_mapping, subject};
    struct registers registers = {
        below(8) ? load_address + text.address + below(text.size) : load_address + subject->size - below(40),
        below(16) ? stack_address + 8 * below(4) : made_up_word(),
        below(2) ? stack_address + 8 * below(STACK_WORDS) : made_up_word(),
        made_up_word(), made_up_word(), below(2), below(2), below(2),
    };
    struct unwind_frame frames[CAPACITY];
    struct unwind_result result = unwind_stack(cache, &target, &registers, frames, CAPACITY);
    assert(result.frame_count >= 1 && result.frame_count <= CAPACITY && frames[0].pc == registers.pc);
    for (size_t index = 1; index < result.frame_count; index++)
        assert(frames[index].file_offset < subject->size && frames[index].sp == frames[index - 1].cfa);
    free(stack);
    return result.frame_count - 1;
}

static void query(const struct elf_image *image) {
    struct elf_range range;
    size_t size;
    uint64_t bias;
    elf_image_symbol(image, "unwind_stack", &range);
    elf_image_symbol(image, "no_such_symbol", &range);
    elf_image_section(image, ".no_such_section", &range);
    elf_image_load_bias(image, load_address, text.address, &bias);
    const volatile uint8_t *id = elf_image_build_id(image, &size);
    if (id && size)
        (void)id[size - 1];
}

int main(int argc, char **argv) {
    assert(argc == 4);
    static _Alignas(8) uint8_t original[8 << 20];
    size_t size = fread(original, 1, sizeof original, fopen(argv[1], "rb"));
    random_state = strtoull(argv[2], NULL, 10);
    survey(original, size);
    struct unwind_cache *cache = unwind_cache_new();
    size_t callers = 0, refused = 0;
    for (long round = atol(argv[3]); round > 0; round--) {
        struct subject subject = {.size = below(16) ? size : 1 + below(size)};
        subject.bytes = memcpy(malloc(subject.size), original, subject.size);
        damage(&subject);
        struct elf_image *image = elf_image_from_memory(subject.bytes, subject.size);
        if (image)
            query(image);
        refused += !image;
        // Without the image it is JIT code.
        subject.mapping =
            (struct unwind_mapping){load_address, load_address + subject.size, 0, below(8) ? image : NULL, round};
        for (int count = 0; count < STACKS_PER_ROUND; count++)
            callers += unwind_made_up_stack(cache, &subject);
        elf_image_close(image);
        free(subject.bytes);
    }
    unwind_cache_free(cache);
    printf("{\"callers\": %zu, \"refused\": %zu}\n", callers, refused);
}
