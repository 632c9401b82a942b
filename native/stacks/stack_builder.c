#include "stacks/stack_builder.h"

#include <string.h>
#include <sys/uio.h>

#include "output/intern.h"
#include "target/modules.h"
#include "base/target_memory.h"
#include "output/writer.h"

#define MAX_KERNEL_FRAMES 128
#define MAX_NATIVE_FRAMES 1024
#define MAX_FRAMES (MAX_KERNEL_FRAMES + MAX_NATIVE_FRAMES + PYTHON_MAX_FRAMES + 4)
#define PAGE_BYTES 4096
#define LIVE_BLOCK_PAGES 4

struct stack_builder {
    struct unwind_cache *unwind_cache;
    const struct stack_subject *subject;
    const struct mapping_list *mappings;
    const struct mapping *last_mapping;
    const struct mapping *leaf_mapping;
    uint64_t leaf_pc, live_address, live_size;
    size_t depth, previous_depth;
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
    const struct mapping *mapping = mapping_at(context, address);
    if (mapping)
        *code = mapping->code;
    return mapping;
}

// Reads up to the first page that is not mapped, and returns how far that was.
static size_t read_prefix(pid_t tid, uint64_t address, void *buffer, size_t size) {
    struct iovec local = {buffer, size}, remote = {(void *)(uintptr_t)address, size};
    ssize_t read_bytes = process_vm_readv(tid, &local, 1, &remote, 1, 0);
    return read_bytes < 0 ? 0 : (size_t)read_bytes;
}

// A system call costs as much as copying several pages, so the stack is read in blocks.
static bool read_live(void *context, uint64_t address, void *buffer, size_t size) {
    struct stack_builder *builder = context;
    pid_t tid = (pid_t)builder->subject->tid;
    uint64_t offset = address - builder->live_address;
    if (offset >= builder->live_size || size > builder->live_size - offset) {
        if (mapping_at(builder, address))
            return target_read(tid, address, buffer, size);
        if (!builder->subject->stands_still)
            return false;
        if (size > PAGE_BYTES)
            return target_read(tid, address, buffer, size);
        offset = address % PAGE_BYTES;
        builder->live_address = address - offset;
        builder->live_size =
            read_prefix(tid, builder->live_address, builder->live_block, sizeof builder->live_block);
        if (offset + size > builder->live_size)
            return false;
    }
    memcpy(buffer, builder->live_block + offset, size);
    return true;
}

static void begin(struct stack_builder *builder, const struct stack_subject *subject) {
    builder->subject = subject;
    builder->mappings = subject->process ? subject->process->space.mappings : NULL;
    builder->last_mapping = builder->leaf_mapping = NULL;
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

static struct unwind_result unwind(struct stack_builder *builder, const struct registers *registers,
                                   const void *copy, uint64_t copy_size) {
    struct unwind_target target = {
        .stack = copy,
        .stack_address = registers->sp,
        .stack_size = copy_size,
        .read_memory = modules_are_live() ? read_live : NULL,
        .find_mapping = find_code,
        .context = builder,
    };
    return unwind_stack(builder->unwind_cache, &target, registers, builder->native, MAX_NATIVE_FRAMES);
}

// Each Python frame goes just outside the native frame of the loop that evaluates it. Inside, every address
// in that loop would grow its own copy of the Python stack. Frames whose loop the unwinder did not reach go
// outside the marker, so Python stacks never depend on unwinding.
static void push_user_frames(struct stack_builder *builder, struct unwind_result native) {
    const struct python_reading *python = &builder->subject->python;
    size_t python_depth = python->result == PYTHON_FRAMES ? python->stack.depth : 0, next = 0;
    const struct python_frame *frames = python->stack.frames;
    uint64_t eval_start = 0, eval_end = 0;
    if (python_depth && native.frame_count && !frames[0].c_stack_address)
        python_eval_range(builder->subject->process->space.python, &eval_start, &eval_end);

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

// Pushes the kernel's frames. User frames, which `perf record -g` has, go to builder->native.
static struct unwind_result walk_callchain(struct stack_builder *builder, const struct perf_record *record) {
    const struct perf_sample *sample = &record->sample;
    bool in_kernel = (record->misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_KERNEL;
    uint64_t context = in_kernel ? PERF_CONTEXT_KERNEL : PERF_CONTEXT_USER;
    struct unwind_result user = {0, UNWIND_ROOT};
    for (uint64_t index = 0; index < sample->callchain_length; index++) {
        uint64_t address;
        memcpy(&address, sample->callchain + 8 * index, sizeof address);
        if (address >= (uint64_t)PERF_CONTEXT_MAX) {
            context = address;
        } else if (context == (uint64_t)PERF_CONTEXT_KERNEL && builder->depth < MAX_KERNEL_FRAMES) {
            push(builder, NODE_KERNEL, 0, address);
        } else if (context == (uint64_t)PERF_CONTEXT_USER && user.end == UNWIND_ROOT) {
            struct unwind_frame frame = frame_at(builder, address, user.frame_count > 0);
            if (user.frame_count == MAX_NATIVE_FRAMES)
                user.end = UNWIND_DEPTH_LIMIT;
            else if (user.frame_count && !frame.module) // What passed for a frame pointer was none.
                user.end = UNWIND_CUT;
            else
                builder->native[user.frame_count++] = frame;
        }
    }
    if (in_kernel && !builder->depth)
        push(builder, NODE_KERNEL, 0, sample->ip);
    else if (!in_kernel && !user.frame_count)
        builder->native[user.frame_count++] = frame_at(builder, sample->ip, false);
    return user;
}

// Code without a file is gone when the process ends, and the analysis needs it to tell spinning from work.
static void keep_jit_code(const struct stack_builder *builder) {
    static _Atomic uint64_t kept[1 << 16];
    struct jit_code_record row = {.address = builder->leaf_pc, .module = builder->leaf_mapping->code.module};
    uint64_t hash = mix_hash(mix_hash(0, row.module), row.address);
    if (kept[hash % COUNT_OF(kept)] == hash)
        return;
    kept[hash % COUNT_OF(kept)] = hash;
    pid_t tid = (pid_t)builder->subject->tid;
    read_prefix(tid, row.address - sizeof row.before, row.before, sizeof row.before);
    if (read_prefix(tid, row.address, row.instruction, sizeof row.instruction))
        writer_add(TABLE_JIT_CODE, &row);
}

uint32_t build_sampled_stack(struct stack_builder *builder, const struct stack_subject *subject,
                             const struct perf_record *record) {
    const struct perf_sample *sample = &record->sample;
    begin(builder, subject);
    struct unwind_result native = walk_callchain(builder, record);
    struct registers registers = {0};
    if (sample->registers && arch_decode_registers(sample->registers_mask, sample->registers, &registers))
        native = unwind(builder, &registers, sample->stack, sample->stack_size);
    if (native.frame_count && !builder->depth) {
        builder->leaf_pc = builder->native[0].pc;
        builder->leaf_mapping = mapping_at(builder, builder->leaf_pc);
        if (builder->leaf_mapping && builder->leaf_mapping->anonymous && modules_are_live())
            keep_jit_code(builder);
    }
    push_user_frames(builder, native);
    return intern_frames(builder);
}

uint32_t build_stack_at(struct stack_builder *builder, const struct stack_subject *subject, uint64_t pc,
                        uint64_t sp) {
    begin(builder, subject);
    struct unwind_result native = {0, UNWIND_ROOT};
    if (pc)
        native = unwind(builder, &(struct registers){.pc = pc, .sp = sp}, NULL, 0);
    if (native.end == UNWIND_CUT && subject->process)
        subject->process->met_unknown_code = true;
    push_user_frames(builder, native);
    return intern_frames(builder);
}

bool stack_builder_saw_pause(const struct stack_builder *builder) {
    const struct mapping *mapping = builder->leaf_mapping;
    if (!mapping || !mapping->code.image)
        return false;
    uint64_t offset = builder->leaf_pc - mapping->code.start + mapping->code.file_offset;
    const uint8_t *before = elf_image_at_offset(mapping->code.image, offset - 4, 4);
    return before && (arch_is_spin_hint(before, 4) || arch_is_spin_hint(before + 2, 2));
}
