#include "unwind/unwind.h"

#include "unwind/cache.h"
#include "unwind/dwarf_cfi.h"
#include "unwind/infer.h"

enum {
    MAX_FRAME_RECORD_DISTANCE = 1 << 20,
    MAX_SEARCHED_STACK_BYTES = 64 << 10,
    MAX_TRIAL_FRAMES = 1024,
    MAX_TRIALS = 4,
};

struct walker {
    struct unwind_cache *cache;
    const struct unwind_target *target;
};

// One frame: its registers, its code, and the way to its caller.
struct position {
    uint64_t pc, values[ARCH_REGISTER_COUNT];
    bool known[ARCH_REGISTER_COUNT];
    bool is_return_address;
    bool sp_is_lower_bound; // After a frame record that may lie anywhere in its frame.
    struct unwind_mapping mapping;
    struct unwind_rule rule;
};

enum step { STEP_MADE, STEP_AT_ROOT, STEP_UNREADABLE, STEP_IMPLAUSIBLE };

static inline bool read_word(const struct unwind_target *target, uint64_t address, uint64_t *word) {
    uint64_t offset = address - target->stack_address;
    if (offset < target->stack_size && target->stack_size - offset >= sizeof *word) {
        memcpy(word, (const uint8_t *)target->stack + offset, sizeof *word);
        return true;
    }
    return target->read_memory && target->read_memory(target->context, address, word, sizeof *word);
}

static inline bool read_saved(const struct walker *walker, const struct position *frame,
                              const struct unwind_rule *rule, uint64_t cfa, int index, uint64_t *value) {
    uint8_t place = rule->saved_places[index];
    if (place == PLACE_UNKNOWN)
        return false;
    if (place != PLACE_UNCHANGED) {
        if (place != PLACE_AT_CFA && !frame->known[place])
            return false;
        uint64_t address = (place == PLACE_AT_CFA ? cfa : frame->values[place]) + rule->saved_offsets[index];
        // Tables go on naming a slot that the epilogue has already popped back into its register.
        if (address >= frame->values[ARCH_SP] || frame->is_return_address)
            return read_word(walker->target, address, value);
    }
    enum arch_register name = index == SAVED_RETURN ? ARCH_LR : (enum arch_register)index;
    *value = frame->values[name];
    return frame->known[name];
}

// Finds the code at the frame's pc. False unless a thread could really be there.
static inline bool locate(const struct walker *walker, struct position *frame) {
    const struct unwind_target *target = walker->target;
    if ((frame->pc < frame->mapping.start || frame->pc >= frame->mapping.end) &&
        !target->find_mapping(target->context, frame->pc, &frame->mapping))
        return false;
    frame->rule = unwind_cache_rule(walker->cache, target, &frame->mapping, frame->pc, frame->is_return_address);
    return !frame->is_return_address || frame->rule.follows_call || frame->rule.kind == RULE_SIGNAL;
}

static inline enum step find_cfa(const struct walker *walker, const struct position *frame,
                                 const struct unwind_rule *rule, uint64_t *cfa) {
    if (frame->sp_is_lower_bound && rule->cfa_register == ARCH_SP) {
        // The fp points at the slot in which the function saved its caller's.
        *cfa = frame->values[ARCH_FP] - rule->saved_offsets[SAVED_FP];
        return frame->known[ARCH_FP] && rule->saved_places[SAVED_FP] == PLACE_AT_CFA ? STEP_MADE : STEP_UNREADABLE;
    }
    *cfa = frame->values[rule->cfa_register] + rule->cfa_offset;
    if (!frame->known[rule->cfa_register] || (rule->cfa_is_loaded && !read_word(walker->target, *cfa, cfa)))
        return STEP_UNREADABLE;
    *cfa += rule->cfa_addend;
    return STEP_MADE;
}

static inline enum step follow_rule(const struct walker *walker, const struct position *frame,
                                    const struct unwind_rule *rule, struct position *caller) {
    uint64_t cfa, sp = frame->values[ARCH_SP];
    if (find_cfa(walker, frame, rule, &cfa) != STEP_MADE)
        return STEP_UNREADABLE;
    bool is_signal = rule->kind == RULE_SIGNAL; // Its handler may have run on another stack.
    bool may_lack_frame = arch.has_link_register && !frame->is_return_address;
    if (!is_signal && (cfa < sp || (cfa == sp && !may_lack_frame)))
        return STEP_IMPLAUSIBLE;
    if (!read_saved(walker, frame, rule, cfa, SAVED_RETURN, &caller->pc))
        return STEP_UNREADABLE;
    caller->pc = arch_strip_return_address(caller->pc);
    caller->values[ARCH_SP] = cfa;
    caller->known[ARCH_SP] = true;
    caller->known[ARCH_FP] = read_saved(walker, frame, rule, cfa, SAVED_FP, &caller->values[ARCH_FP]);
    caller->known[ARCH_BASE] = read_saved(walker, frame, rule, cfa, SAVED_BASE, &caller->values[ARCH_BASE]);
    caller->known[ARCH_LR] = is_signal && arch.has_link_register &&
                             read_word(walker->target, sp + arch.signal_offsets[ARCH_LR], &caller->values[ARCH_LR]);
    caller->is_return_address = !is_signal;
    caller->sp_is_lower_bound = false;
    caller->mapping = frame->mapping;
    return locate(walker, caller) ? STEP_MADE : STEP_IMPLAUSIBLE;
}

static enum step follow_frame_pointer(const struct walker *walker, const struct position *frame,
                                      struct position *caller) {
    static const struct unwind_rule frame_record = {
        .cfa_register = ARCH_FP,
        .cfa_offset = 16,
        .saved_places = {PLACE_AT_CFA, PLACE_AT_CFA, PLACE_UNKNOWN},
        .saved_offsets = {-8, -16},
    };
    uint64_t fp = frame->values[ARCH_FP];
    if (fp % sizeof fp != 0 || fp - frame->values[ARCH_SP] > MAX_FRAME_RECORD_DISTANCE)
        return STEP_IMPLAUSIBLE;
    enum step step = follow_rule(walker, frame, &frame_record, caller);
    caller->sp_is_lower_bound = arch.has_link_register;
    return step;
}

static inline enum step step_out(const struct walker *walker, const struct position *frame,
                                 struct position *caller) {
    switch (frame->rule.kind) {
    case RULE_OUTERMOST: return STEP_AT_ROOT;
    case RULE_UNUSABLE: return STEP_UNREADABLE;
    case RULE_NONE: return follow_frame_pointer(walker, frame, caller);
    default: {
        enum step step = follow_rule(walker, frame, &frame->rule, caller);
        bool is_refuted = step == STEP_IMPLAUSIBLE && frame->rule.kind == RULE_INFERRED;
        return is_refuted ? follow_frame_pointer(walker, frame, caller) : step;
    }
    }
}

static bool leads_to_root(const struct walker *walker, struct position frame) {
    struct position caller = {0};
    for (int count = 0; count < MAX_TRIAL_FRAMES; count++, frame = caller) {
        enum step step = step_out(walker, &frame, &caller);
        if (step != STEP_MADE)
            return step == STEP_AT_ROOT;
    }
    return true;
}

static enum step assume_cfa(const struct walker *walker, struct position frame, uint64_t cfa,
                            struct position *caller) {
    frame.values[ARCH_FP] = cfa - frame.rule.cfa_offset;
    frame.known[ARCH_FP] = true;
    return follow_rule(walker, &frame, &frame.rule, caller);
}

// A frame may hold stale return addresses. The live one follows a call of this very function, and leads to
// the root.
static enum step search_for_caller(const struct walker *walker, const struct position *frame, uint64_t function,
                                   struct position *caller) {
    uint64_t lowest = (frame->values[ARCH_SP] + frame->rule.cfa_offset) & -(uint64_t)ARCH_STACK_ALIGNMENT;
    int trials = 0;
    for (uint64_t depth = 0; depth < MAX_SEARCHED_STACK_BYTES && trials < MAX_TRIALS; depth += ARCH_STACK_ALIGNMENT) {
        enum step step = assume_cfa(walker, *frame, lowest + depth, caller);
        if (step == STEP_UNREADABLE && depth > 0)
            break;
        if (step != STEP_MADE)
            continue;
        struct unwind_code code;
        unwind_code_init(&code, walker->target, &caller->mapping);
        uint64_t callee;
        unwind_code_call_before(&code, caller->pc, &callee);
        if (callee != function)
            continue;
        if (leads_to_root(walker, *caller))
            return STEP_MADE;
        trials++;
    }
    return STEP_UNREADABLE;
}

// The kernel tells only a blocked thread's pc and sp, and this function's table counts from the fp.
static __attribute__((noinline)) enum step recover_frame_pointer(const struct walker *walker,
                                                                 const struct position *frame,
                                                                 struct position *caller) {
    const struct unwind_mapping *mapping = &frame->mapping;
    uint64_t pc = frame->pc - frame->is_return_address, address, growth;
    struct eh_frame_entry entry;
    if (!elf_image_offset_to_address(mapping->image, pc - mapping->start + mapping->file_offset, &address) ||
        !eh_frame_find(mapping->image, address, &entry))
        return STEP_UNREADABLE;
    struct dwarf_cfi_row row = dwarf_cfi_row_at(&entry, address);
    uint64_t bias = pc - address, function = entry.function.address + bias;
    struct unwind_code code;
    unwind_code_init(&code, walker->target, mapping);
    // The cold part of a function starts with its frame already made, of a size that it does not tell.
    if (row.fp_set_address > entry.function.address &&
        unwind_infer_stack_growth(&code, row.fp_set_address + bias, pc, function + entry.function.size, &growth) &&
        assume_cfa(walker, *frame, frame->values[ARCH_SP] + growth + row.fp_set_depth, caller) == STEP_MADE)
        return STEP_MADE;
    return search_for_caller(walker, frame, function, caller);
}

static bool lacks_frame_pointer(const struct position *frame) {
    return !frame->known[ARCH_FP] && frame->rule.kind == RULE_TABLE && frame->rule.cfa_register == ARCH_FP &&
           !frame->rule.cfa_is_loaded && !frame->sp_is_lower_bound && frame->mapping.image;
}

struct unwind_result unwind_stack(struct unwind_cache *cache, const struct unwind_target *target,
                                  const struct registers *registers, struct unwind_frame *frames,
                                  size_t capacity) {
    const struct walker walker = {cache, target};
    struct position positions[2] = {{
        .pc = registers->pc,
        .values = {registers->sp, registers->fp, registers->base, registers->lr},
        .known = {true, registers->fp_known, registers->base_known, registers->lr_known},
    }};
    unwind_cache_begin_stack(cache);
    if (!locate(&walker, &positions[0])) {
        frames[0] = (struct unwind_frame){.pc = registers->pc, .file_offset = registers->pc, .sp = registers->sp};
        return (struct unwind_result){1, UNWIND_CUT};
    }
    for (size_t count = 0;;) {
        const struct position *frame = &positions[count % 2];
        struct position *caller = &positions[(count + 1) % 2];
        enum step step = lacks_frame_pointer(frame) ? recover_frame_pointer(&walker, frame, caller)
                                                    : step_out(&walker, frame, caller);
        frames[count++] = (struct unwind_frame){
            .pc = frame->pc,
            .file_offset = frame->pc - frame->mapping.start + frame->mapping.file_offset,
            .sp = frame->values[ARCH_SP],
            .cfa = step == STEP_MADE ? caller->values[ARCH_SP] : 0,
            .module = frame->mapping.module,
            .is_return_address = frame->is_return_address,
        };
        if (step != STEP_MADE)
            return (struct unwind_result){count, step == STEP_AT_ROOT ? UNWIND_ROOT : UNWIND_CUT};
        if (count == capacity)
            return (struct unwind_result){count, UNWIND_DEPTH_LIMIT};
    }
}
