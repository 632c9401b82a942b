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

bool leaf_code_follows_spin_hint(struct leaf_code leaf) {
    if (!leaf.mapping || !leaf.mapping->code.image)
        return false;
    const struct unwind_mapping *code = &leaf.mapping->code;
    const uint8_t *before = elf_image_at_offset(code->image, leaf.pc - code->start + code->file_offset - 4, 4);
    return before && (arch_is_spin_hint(before, 4) || arch_is_spin_hint(before + 2, 2));
}
