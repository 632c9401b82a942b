#include "unwind/cache.h"

#include <sys/mman.h>

#include "unwind/dwarf_cfi.h"
#include "unwind/infer.h"

enum { SET_BITS = 12, STACKS_PER_GENERATION = 8192, MAX_RECENT_SETS = 96 };

struct entry {
    uint64_t key; // 0 while unused.
    struct unwind_rule rule;
};

// Two entries share a cache line. The more recently used one comes first.
struct unwind_cache {
    struct entry sets[1 << SET_BITS][2];
    uint64_t stack_count;
    uint16_t recent_count, recent_sets[MAX_RECENT_SETS];
};

struct unwind_cache *unwind_cache_new(void) {
    // Unlike calloc, this aligns the sets with the cache lines, and takes no page faults while the target waits.
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE;
    void *cache = mmap(NULL, sizeof(struct unwind_cache), PROT_READ | PROT_WRITE, flags, -1, 0);
    return cache == MAP_FAILED ? NULL : cache;
}

void unwind_cache_free(struct unwind_cache *cache) { munmap(cache, sizeof *cache); }

// The target has pushed the rules out of the processor's caches since the last sample. This stack is much like
// that one, so its rules can be fetched side by side, where unwinding would wait for them in turn.
void unwind_cache_begin_stack(struct unwind_cache *cache) {
    cache->stack_count++;
    while (cache->recent_count)
        __builtin_prefetch(cache->sets[cache->recent_sets[--cache->recent_count]]);
}

static uint64_t key_of(const struct unwind_cache *cache, const struct unwind_mapping *mapping, uint64_t pc,
                       bool is_return_address) {
    uint64_t place = (pc - mapping->start + mapping->file_offset) << 1 | is_return_address;
    uint64_t owner = mapping->image ? elf_image_serial(mapping->image)
                                    : (cache->stack_count / STACKS_PER_GENERATION + 1) << 32 | mapping->module;
    // Multiplying by an odd number loses nothing, and spreads both over all 64 bits.
    return (place + owner * 0xD6E8FEB86659FD93) * 0x9E3779B97F4A7C15;
}

static struct entry *set_of(struct unwind_cache *cache, uint64_t key) { return cache->sets[key >> (64 - SET_BITS)]; }

static void put_first(struct entry *set, struct entry entry) {
    if (set[0].key != entry.key)
        set[1] = set[0];
    set[0] = entry;
}

struct memo_context {
    struct unwind_cache *cache;
    const struct unwind_mapping *mapping;
};

static bool recall_inferred(void *context, uint64_t address, struct unwind_rule *rule) {
    const struct memo_context *memo = context;
    uint64_t key = key_of(memo->cache, memo->mapping, address, false);
    struct entry *set = set_of(memo->cache, key), found = set[set[0].key != key];
    if (found.key != key || found.rule.kind != RULE_INFERRED)
        return false;
    put_first(set, found);
    *rule = found.rule;
    return true;
}

static void keep_inferred(void *context, uint64_t address, struct unwind_rule rule) {
    const struct memo_context *memo = context;
    uint64_t key = key_of(memo->cache, memo->mapping, address, false);
    put_first(set_of(memo->cache, key), (struct entry){key, rule});
}

static struct unwind_rule signal_rule(void) {
    const int32_t *offsets = arch.signal_offsets;
    return (struct unwind_rule){
        .kind = RULE_SIGNAL,
        .cfa_register = ARCH_SP,
        .cfa_offset = offsets[ARCH_SP],
        .cfa_is_loaded = true,
        .saved_places = {PLACE_AT_SP, PLACE_AT_SP, PLACE_AT_SP},
        .saved_offsets = {arch.signal_pc_offset, offsets[ARCH_FP], offsets[ARCH_BASE]},
    };
}

// The dynamic loader's entry code has no table to say that nothing called it.
static bool is_entry_code(const struct elf_image *image, uint64_t address) {
    enum { MAX_ENTRY_CODE_SIZE = 96 };
    struct eh_frame_entry entry;
    uint64_t entry_point = elf_image_entry_point(image);
    struct elf_range unused;
    return entry_point != 0 && address - entry_point < MAX_ENTRY_CODE_SIZE &&
           !eh_frame_find(image, entry_point, &entry) && elf_image_dynamic_symbol(image, "_r_debug", &unused);
}

static struct unwind_rule describe(struct unwind_cache *cache, struct unwind_code *code, uint64_t pc,
                                   bool is_return_address) {
    const struct unwind_mapping *mapping = code->mapping;
    // By its bytes, because AArch64's vDSO and musl have no table for it.
    const uint8_t *bytes = unwind_code_at(code, pc, arch.signal_return_size);
    if (bytes && memcmp(bytes, arch.signal_return_code, arch.signal_return_size) == 0)
        return signal_rule();

    struct unwind_rule listed = {.kind = RULE_NONE};
    // A call that does not return may be its function's last instruction.
    uint64_t file_offset = pc - is_return_address - mapping->start + mapping->file_offset, address;
    if (mapping->image && elf_image_offset_to_address(mapping->image, file_offset, &address)) {
        struct eh_frame_entry entry;
        if (eh_frame_find(mapping->image, address, &entry)) {
            listed = dwarf_cfi_row_at(&entry, address).rule;
            if (listed.kind == RULE_TABLE && entry.is_signal_frame)
                listed.kind = RULE_SIGNAL;
            // Assembly often opens an entry, and then moves the sp without a word.
            if (listed.kind != RULE_UNUSABLE && (listed.kind != RULE_TABLE || !dwarf_cfi_is_blank(&entry)))
                return listed;
        } else if (is_entry_code(mapping->image, address)) {
            return (struct unwind_rule){.kind = RULE_OUTERMOST};
        }
    }
    // In a file, a search may follow a tail call into code whose table must not give way to a memo.
    struct unwind_memo memo = {recall_inferred, keep_inferred, &(struct memo_context){cache, mapping}};
    struct unwind_rule inferred = unwind_infer_rule(code, pc, mapping->image ? NULL : &memo);
    return inferred.kind == RULE_NONE ? listed : inferred;
}

// Apart, to keep its buffers off the path of a cached rule.
static __attribute__((noinline)) struct unwind_rule
make_rule(struct unwind_cache *cache, const struct unwind_target *target, const struct unwind_mapping *mapping,
          uint64_t pc, bool is_return_address) {
    struct unwind_code code;
    unwind_code_init(&code, target, mapping);
    uint64_t callee;
    bool follows_call = is_return_address && unwind_code_call_before(&code, pc, &callee) != CALL_ABSENT;
    struct unwind_rule rule = describe(cache, &code, pc, is_return_address);
    rule.follows_call = follows_call;
    return rule;
}

struct unwind_rule unwind_cache_rule(struct unwind_cache *cache, const struct unwind_target *target,
                                     const struct unwind_mapping *mapping, uint64_t pc, bool is_return_address) {
    uint64_t key = key_of(cache, mapping, pc, is_return_address);
    struct entry *set = set_of(cache, key);
    if (cache->recent_count < MAX_RECENT_SETS)
        cache->recent_sets[cache->recent_count++] = key >> (64 - SET_BITS);
    if (set[0].key == key)
        return set[0].rule;
    struct entry wanted = set[1];
    if (wanted.key != key)
        wanted = (struct entry){key, make_rule(cache, target, mapping, pc, is_return_address)};
    put_first(set, wanted);
    return wanted.rule;
}
