#include "stacks/builder.h"

#include <string.h>

#include "base/target_memory.h"
#include "output/intern.h"
#include "target/modules.h"

#define MAX_KERNEL_FRAMES 128
#define MAX_NATIVE_FRAMES 1024
#define MAX_FRAMES (MAX_KERNEL_FRAMES + MAX_NATIVE_FRAMES + PYTHON_MAX_FRAMES + 4)
#define PAGE_BYTES 4096
#define LIVE_BLOCK_PAGES 4

struct stack_builder {
    struct unwind_cache *unwind_cache;
    const struct raw_sample *raw;
    const struct mapping_list *mappings;
    const struct mapping *last_mapping;
    bool met_unmapped;
    uint64_t live_address, live_size;
    size_t depth, previous_depth;
    uint64_t renewed_ns;
    struct frame frames[MAX_FRAMES]; // Innermost first.
    struct unwind_frame native[MAX_NATIVE_FRAMES];
    // The stack before, outermost first. Most of it is the same, and needs no lookup.
    struct {
        struct frame frame;
        uint32_t node;
    } previous[MAX_FRAMES];
    uint8_t live_block[LIVE_BLOCK_PAGES * PAGE_BYTES];
};

struct stack_builder *stack_builder_new(void) {
    struct stack_builder *builder = allocate(sizeof *builder);
    if (!(builder->unwind_cache = unwind_cache_new()))
        die("allocate memory");
    return builder;
}

static const struct mapping *mapping_at(struct stack_builder *builder, uint64_t address) {
    const struct mapping *last = builder->last_mapping;
    if (last && last->code.start <= address && address < last->code.end)
        return last;
    return builder->last_mapping = find_mapping(builder->mappings, address);
}

static bool find_code(void *context, uint64_t address, struct unwind_mapping *code) {
    struct stack_builder *builder = context;
    const struct mapping *mapping = mapping_at(builder, address);
    if (mapping)
        *code = mapping->code;
    builder->met_unmapped |= !mapping;
    return mapping;
}

// A system call costs as much as copying several pages, so the stack is read in blocks.
static bool read_live(void *context, uint64_t address, void *buffer, size_t size) {
    struct stack_builder *builder = context;
    pid_t tid = (pid_t)builder->raw->tid;
    uint64_t offset = address - builder->live_address;
    if (offset >= builder->live_size || size > builder->live_size - offset) {
        if (mapping_at(builder, address))
            return target_read(tid, address, buffer, size);
        if (!builder->raw->stands_still)
            return false;
        if (size > PAGE_BYTES)
            return target_read(tid, address, buffer, size);
        offset = address % PAGE_BYTES;
        builder->live_address = address - offset;
        builder->live_size =
            target_read_prefix(tid, builder->live_address, builder->live_block, sizeof builder->live_block);
        if (offset + size > builder->live_size)
            return false;
    }
    memcpy(buffer, builder->live_block + offset, size);
    return true;
}

static void begin(struct stack_builder *builder, const struct raw_sample *raw) {
    builder->raw = raw;
    builder->mappings = raw->process ? raw->process->space.mappings : NULL;
    builder->last_mapping = NULL;
    builder->met_unmapped = false;
    builder->depth = builder->live_size = 0;
}

static void push(struct stack_builder *builder, enum node_type type, uint32_t owner, uint64_t address) {
    if (builder->depth < MAX_FRAMES)
        builder->frames[builder->depth++] = (struct frame){address, owner, type};
}

static void push_python(struct stack_builder *builder, const struct python_frame *frame) {
    if (frame->code)
        push(builder, NODE_PYTHON, frame->code, frame->line);
    else
        push(builder, NODE_MARKER, 0, MARKER_DEPTH_CUT);
}

static struct unwind_result unwind(struct stack_builder *builder) {
    const struct raw_sample *raw = builder->raw;
    struct unwind_target target = {
        .stack = raw->stack,
        .stack_address = raw->registers.sp,
        .stack_size = raw->stack_size,
        .read_memory = modules_are_live() ? read_live : NULL,
        .find_mapping = find_code,
        .context = builder,
    };
    return unwind_stack(builder->unwind_cache, &target, &raw->registers, builder->native, MAX_NATIVE_FRAMES);
}

// Each Python frame goes just outside the native frame of the loop that evaluates it. Inside, every address
// in that loop would grow its own copy of the Python stack. Frames whose loop the unwinder did not reach go
// outside the marker, so Python stacks never depend on unwinding.
static void push_user_frames(struct stack_builder *builder, struct unwind_result native) {
    const struct python_reading *python = &builder->raw->python;
    size_t python_depth = python->result == PYTHON_FRAMES ? python->stack.depth : 0, next = 0;
    const struct python_frame *frames = python->stack.frames;
    uint64_t eval_start = 0, eval_end = 0;
    if (python_depth && native.frame_count && !frames[0].c_stack_address)
        python_eval_range(builder->raw->process->space.python, &eval_start, &eval_end);

    for (size_t index = 0; index < native.frame_count; index++) {
        const struct unwind_frame *frame = &builder->native[index];
        push(builder, frame->is_return_address ? NODE_NATIVE_RETURN : NODE_NATIVE, frame->module,
             frame->file_offset);
        if (next < python_depth && eval_start <= frame->pc && frame->pc < eval_end)
            push_python(builder, &frames[next++]);
        while (next < python_depth && frames[0].c_stack_address && frames[next].c_stack_address < frame->cfa)
            push_python(builder, &frames[next++]);
    }
    if (native.end != UNWIND_ROOT)
        push(builder, NODE_MARKER, 0, native.end == UNWIND_CUT ? MARKER_NATIVE_GAP : MARKER_DEPTH_CUT);
    while (next < python_depth)
        push_python(builder, &frames[next++]);
    if (python->result == PYTHON_UNREADABLE)
        push(builder, NODE_MARKER, 0, MARKER_PYTHON_UNREADABLE);
}

static uint32_t intern_frames(struct stack_builder *builder) {
    uint32_t node = 0;
    // `perflat top` keeps only recent nodes, so none may be reused for long after the table has forgotten it.
    if (builder->raw->time_ns > builder->renewed_ns + SECOND_NS) {
        builder->renewed_ns = builder->raw->time_ns;
        builder->previous_depth = 0;
    }
    for (size_t level = 0; level < builder->depth; level++) {
        struct frame frame = builder->frames[builder->depth - 1 - level];
        if (level >= builder->previous_depth || memcmp(&builder->previous[level].frame, &frame, sizeof frame)) {
            builder->previous[level].frame = frame;
            builder->previous[level].node = intern_node(node, frame);
            builder->previous_depth = level + 1;
        }
        node = builder->previous[level].node;
    }
    return node;
}

static struct unwind_frame frame_at(struct stack_builder *builder, uint64_t pc, bool is_return_address) {
    const struct mapping *mapping = mapping_at(builder, pc);
    return (struct unwind_frame){
        .pc = pc,
        .file_offset = mapping ? pc - mapping->code.start + mapping->code.file_offset : pc,
        .module = mapping ? mapping->code.module : 0,
        .is_return_address = is_return_address,
    };
}

// Takes the frames that the source found by frame pointers, as `perf record -g` does.
static struct unwind_result take_user_frames(struct stack_builder *builder, struct address_list addresses) {
    for (size_t index = 0; index < addresses.count; index++) {
        if (index == MAX_NATIVE_FRAMES)
            return (struct unwind_result){index, UNWIND_DEPTH_LIMIT};
        builder->native[index] = frame_at(builder, address_at(addresses, index), index > 0);
        if (index && !builder->native[index].module) // What passed for a frame pointer was none.
            return (struct unwind_result){index, UNWIND_CUT};
    }
    return (struct unwind_result){addresses.count, UNWIND_ROOT};
}

static void keep_jit_names(const struct stack_builder *builder, struct unwind_result native) {
    struct address_space *space = builder->raw->process ? &builder->raw->process->space : NULL;
    for (size_t index = 0; space && space->jit_symbols.count && index < native.frame_count; index++) {
        uint32_t module = builder->native[index].module;
        if (module && module == space->anonymous_module) {
            jit_symbols_update(&space->jit_symbols, (pid_t)builder->raw->tid, module);
            return;
        }
    }
}

struct built_stack build_stack(struct stack_builder *builder, const struct raw_sample *raw) {
    begin(builder, raw);
    for (size_t index = 0; index < MIN(raw->kernel_frames.count, MAX_KERNEL_FRAMES); index++)
        push(builder, NODE_KERNEL, 0, address_at(raw->kernel_frames, index));
    struct unwind_result native = raw->has_registers ? unwind(builder) : take_user_frames(builder, raw->user_frames);
    if (native.end == UNWIND_CUT && raw->process && !raw->process->met_unknown_code)
        raw->process->met_unknown_code = true;

    struct leaf_code leaf = {0};
    if (raw->is_on_cpu && native.frame_count && !raw->kernel_frames.count) {
        leaf = (struct leaf_code){builder->native[0].pc, mapping_at(builder, builder->native[0].pc)};
        leaf_code_keep(leaf, raw->tid);
    }
    keep_jit_names(builder, native);
    push_user_frames(builder, native);
    return (struct built_stack){intern_frames(builder), leaf, builder->met_unmapped};
}

const struct frame *stack_builder_frames(const struct stack_builder *builder, size_t *depth) {
    *depth = builder->depth;
    return builder->frames;
}
