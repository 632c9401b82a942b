#include "stacks/leaf_code.h"

#include "base/target_memory.h"
#include "output/writer.h"
#include "target/modules.h"

void leaf_code_keep(struct leaf_code leaf, uint32_t tid) {
    static _Atomic uint64_t kept[1 << 16];
    if (!leaf.mapping || !leaf.mapping->anonymous || !modules_are_live())
        return;
    struct jit_code_record row = {.address = leaf.pc, .module = leaf.mapping->code.module};
    uint64_t hash = mix_hash(mix_hash(0, row.module), row.address);
    if (kept[hash % COUNT_OF(kept)] == hash)
        return;
    kept[hash % COUNT_OF(kept)] = hash;
    target_read_prefix((pid_t)tid, row.address - sizeof row.before, row.before, sizeof row.before);
    if (target_read_prefix((pid_t)tid, row.address, row.instruction, sizeof row.instruction))
        writer_add(TABLE_JIT_CODE, &row);
}

// The four bytes before it, or NULL.
static const uint8_t *code_before(struct leaf_code leaf) {
    if (!leaf.mapping || !leaf.mapping->code.image)
        return NULL;
    const struct unwind_mapping *code = &leaf.mapping->code;
    return elf_image_at_offset(code->image, leaf.pc - code->start + code->file_offset - 4, 4);
}

bool leaf_code_follows_spin_hint(struct leaf_code leaf) {
    const uint8_t *before = code_before(leaf);
    return before && (arch_is_spin_hint(before, 4) || arch_is_spin_hint(before + 2, 2));
}

bool leaf_code_follows_system_call(struct leaf_code leaf) {
    // The code that a signal handler returns to ends in that instruction.
    const uint8_t *before = code_before(leaf), *end = arch.signal_return_code + arch.signal_return_size;
    size_t size = arch.has_link_register ? 4 : 2;
    return before && memcmp(before + 4 - size, end - size, size) == 0;
}
