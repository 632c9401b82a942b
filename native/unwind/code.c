#include "unwind/code.h"

static uint64_t smaller(uint64_t a, uint64_t b) { return a < b ? a : b; }

void unwind_code_init(struct unwind_code *code, const struct unwind_target *target,
                      const struct unwind_mapping *mapping) {
    code->target = target;
    code->mapping = mapping;
    code->window_address = code->window_size = 0;
}

static void move_window(struct unwind_code *code, uint64_t address, size_t needed) {
    const struct unwind_mapping *mapping = code->mapping;
    const struct unwind_target *target = code->target;
    uint64_t size = smaller(sizeof code->copy, mapping->end - address);
    if (mapping->image) {
        uint64_t file_offset = address - mapping->start + mapping->file_offset;
        if (!elf_image_at_offset(mapping->image, file_offset, size))
            size = needed;
        code->window = elf_image_at_offset(mapping->image, file_offset, size);
    } else {
        bool is_read = target->read_memory && target->read_memory(target->context, address, code->copy, size);
        code->window = is_read ? code->copy : NULL;
    }
    code->window_address = address;
    code->window_size = code->window ? size : 0;
}

static bool window_holds(const struct unwind_code *code, uint64_t address, size_t size) {
    return size <= code->window_size && address - code->window_address <= code->window_size - size;
}

const uint8_t *unwind_code_at(struct unwind_code *code, uint64_t address, size_t size) {
    if (!window_holds(code, address, size)) {
        if (address < code->mapping->start || address >= code->mapping->end || size > code->mapping->end - address)
            return NULL;
        move_window(code, address, size);
        if (!window_holds(code, address, size))
            return NULL;
    }
    return code->window + (address - code->window_address);
}

void unwind_code_decode(struct unwind_code *code, uint64_t address, struct arch_instruction *instruction) {
    size_t size = smaller(ARCH_DECODE_WINDOW, code->mapping->end - address);
    const uint8_t *bytes = size ? unwind_code_at(code, address, size) : NULL;
    uint8_t padded[ARCH_DECODE_WINDOW];
    if (!bytes || size < sizeof padded) {
        memset(padded, 0, sizeof padded);
        bytes = bytes ? memcpy(padded, bytes, size) : padded;
    }
    arch_decode_instruction(bytes, instruction);
}

enum unwind_call unwind_code_call_before(struct unwind_code *code, uint64_t address, uint64_t *callee) {
    uint8_t before[ARCH_CALL_WINDOW] = {0};
    size_t size = smaller(sizeof before, address - code->mapping->start);
    const uint8_t *bytes = size ? unwind_code_at(code, address - size, size) : before;
    *callee = 0;
    if (!bytes)
        return CALL_UNREADABLE;
    memmove(before + sizeof before - size, bytes, size);
    int64_t distance;
    if (!arch_follows_call(before, &distance))
        return CALL_ABSENT;
    *callee = distance ? address + distance : 0;
    return CALL_PRESENT;
}
