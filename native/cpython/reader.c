// Reads one thread's stack, and decides whether to believe it.
//
// A sampled thread usually stands still meanwhile, but a late read, or one from another CPU, races with it.
// Refusing every stack that moved would favour slow functions. So a copy is believed if it is consistent in
// itself, and one that shows a sign of tearing only if the next copy agrees with it.
#include "cpython/reader_state.h"

#include <stdlib.h>

#include "cpython/copied.h"

#define MAX_ATTEMPTS 5
#define ROOT_FRAMES_KEPT 255
#define MAX_DEAD_FRAMES 16

struct python_reader *python_reader_new(python_intern_code *intern, void *context) {
    struct python_reader *reader = calloc(1, sizeof *reader);
    if (reader) {
        reader->codes.intern = intern;
        reader->codes.intern_context = context;
    }
    return reader;
}

void python_reader_free(struct python_reader *reader) {
    if (reader)
        python_codes_clear(&reader->codes);
    free(reader);
}

static size_t remember(struct python_reader *reader, uint64_t state_address, uint64_t now_ns) {
    uint32_t serial = reader->heap.process->serial;
    size_t oldest = 0;
    for (size_t i = 0; i < PYTHON_REMEMBERED_THREADS; i++) {
        struct python_remembered_thread *thread = &reader->remembered[i];
        if (thread->state_address == state_address && thread->process_serial == serial) {
            thread->used_ns = now_ns;
            return i;
        }
        if (thread->used_ns < reader->remembered[oldest].used_ns)
            oldest = i;
    }
    reader->remembered[oldest] = (struct python_remembered_thread){serial, state_address, 0, now_ns};
    reader->forecasts[oldest].count = 0;
    return oldest;
}

// Leaves out the middle of a stack that is too deep. Returns the index of the frame after the gap, or 0.
static size_t shorten(struct python_walk *walk) {
    size_t limit = PYTHON_MAX_FRAMES - 1;
    if (walk->lacks_root)
        return walk->count = walk->count < limit ? walk->count : limit;
    if (walk->count <= limit)
        return 0;
    size_t gap = limit - ROOT_FRAMES_KEPT;
    memmove(walk->frames + gap, walk->frames + walk->count - ROOT_FRAMES_KEPT, ROOT_FRAMES_KEPT * sizeof *walk->frames);
    walk->count = limit;
    return gap;
}

static struct python_loop_signs asyncio_signs(const struct python_walk *walk) {
    struct python_loop_signs signs = {.anchor = walk->loop_hook};
    signs.scheduler = signs.anchor ? PYTHON_ASYNCIO : PYTHON_NO_SCHEDULER;
    uint32_t selects = 0;
    for (size_t i = 0; signs.anchor && i < walk->count; i++) {
        const struct python_cached_code *code = walk->frames[i].code;
        if (code->role == PYTHON_ROLE_SELECT && selects == i) {
            selects++;
        } else if (code->role == PYTHON_ROLE_RUN_ONCE && selects && selects == i) {
            signs.loop_frames = selects + 1;
            break;
        } else if (code->role == PYTHON_ROLE_RUN_ONCE || code->is_resumable) {
            signs.is_running_python = true;
            break;
        }
    }
    return signs;
}

static struct python_loop_signs loop_signs(const struct python_walk *walk) {
    const struct python_raw_frame *innermost = walk->frames;
    enum python_role role = innermost->code->role;
    if (role == PYTHON_ROLE_GEVENT_HUB)
        return (struct python_loop_signs){PYTHON_GEVENT, innermost->address, 0, false};
    if (role == PYTHON_ROLE_EVENTLET_POLL)
        return (struct python_loop_signs){PYTHON_EVENTLET, innermost->first_local, 0, false};
    if (role == PYTHON_ROLE_TRIO_POLL && walk->count > 1 && innermost[1].code->role == PYTHON_ROLE_TRIO_RUN)
        return (struct python_loop_signs){PYTHON_TRIO, innermost[1].address, 1, false};
    return asyncio_signs(walk);
}

static void append_walk(struct python_reader *reader, size_t first, size_t gap) {
    const struct python_walk *walk = &reader->walk;
    for (size_t i = first; i < walk->count; i++) {
        const struct python_raw_frame *frame = &walk->frames[i];
        if (!frame->is_starting)
            python_reader_append(reader, (struct python_frame){frame->code_id, frame->line, frame->c_stack_address});
        if (i + 1 == gap)
            python_reader_append(reader, (struct python_frame){0, 0, frame->c_stack_address});
    }
}

static uint64_t digest_of(const struct python_walk *walk) {
    uint64_t digest = walk->count;
    for (size_t i = 0; i < walk->count; i++)
        digest = (digest ^ walk->frames[i].address ^ walk->frames[i].instruction << 16) * 0x9E3779B97F4A7C15;
    return digest;
}

// Appends the frames of one thread state.
static enum python_walk_result read_state(struct python_reader *reader, const struct python_thread *state,
                                          uint64_t now_ns) {
    const struct python_layout *layout = reader->heap.layout;
    struct python_walk *walk = &reader->walk;
    size_t slot = remember(reader, state->address, now_ns);
    uint64_t *usual_root = &reader->remembered[slot].root_frame, last_digest = 0;
    int agreements = 0;
    for (int attempt = 1; attempt <= MAX_ATTEMPTS; attempt++) {
        *walk = (struct python_walk){.frames = reader->raw_frames, .capacity = PYTHON_MAX_RAW_FRAMES};
        python_snapshot_take(&reader->snapshot, reader->heap.process->pid, &reader->forecasts[slot]);
        enum python_walk_result result = python_walk_frames(walk, &reader->snapshot, layout, state);
        python_snapshot_forecast(&reader->snapshot, &reader->forecasts[slot]);
        if (result == PYTHON_WALK_STATE_GONE || (result == PYTHON_WALKED && walk->count == 0))
            return result;
        size_t gap = shorten(walk);
        if (result != PYTHON_WALKED ||
            !python_codes_resolve(&reader->codes, &reader->heap, walk->frames, walk->count, now_ns))
            continue;

        uint64_t digest = digest_of(walk);
        agreements = digest == last_digest ? agreements + 1 : 0;
        last_digest = digest;
        const struct python_raw_frame *root = &walk->frames[walk->count - 1];
        if (!walk->lacks_root && root->address != *usual_root) {
            // A generator that yields loses its link, and a shim frame's memory is soon reused.
            if (root->code->is_resumable && agreements < 2)
                continue;
            *usual_root = root->address;
            if (attempt < MAX_ATTEMPTS && !agreements)
                continue;
        }
        // From 3.11 a new frame overwrites an old one in place, so a callee and the memory of its caller can
        // be of different moments. A callee that is left over from an earlier call is at its return.
        bool may_be_torn = layout->minor >= 11 && (reader->snapshot.has_missed || walk->frames[0].is_returning);
        if (may_be_torn && !agreements && !walk->lacks_root && attempt < MAX_ATTEMPTS)
            continue;
        size_t first = 0;
        while (!agreements && first + 1 < walk->count && walk->frames[first].is_returning)
            first++;
        if (reader->depth == 0) {
            reader->innermost_state = *state;
            reader->loop = loop_signs(walk);
        }
        python_label_frames(reader, walk->frames, walk->count, now_ns);
        append_walk(reader, first, gap);
        return PYTHON_WALKED;
    }
    return PYTHON_WALK_TORN;
}

// A thread that runs a subinterpreter has frames in several states. Inner ones are lower on the C stack.
static void put_innermost_first(struct python_reader *reader, struct python_thread_states *found, uint64_t now_ns) {
    uint64_t heights[PYTHON_MAX_STATES_PER_THREAD];
    for (uint32_t i = 0; i < found->count; i++) {
        struct python_thread state = found->states[i];
        reader->depth = 0;
        read_state(reader, &state, now_ns);
        // 3.9 has no addresses, but there the newer state is the inner one, and the main interpreter's is last.
        uint64_t height = reader->depth ? reader->frames[0].c_stack_address : 0;
        uint32_t place = i;
        for (; place && heights[place - 1] > height; place--) {
            heights[place] = heights[place - 1];
            found->states[place] = found->states[place - 1];
        }
        heights[place] = height;
        found->states[place] = state;
    }
}

static enum python_result read_states(struct python_reader *reader, struct python_thread_states *found,
                                      struct python_stack *stack, uint64_t now_ns) {
    if (found->count > 1)
        put_innermost_first(reader, found, now_ns);
    reader->depth = 0;
    stack->holds_gil = stack->is_collecting = false;
    for (uint32_t i = 0; i < found->count; i++) {
        enum python_walk_result result = read_state(reader, &found->states[i], now_ns);
        stack->holds_gil |= reader->walk.holds_gil;
        stack->is_collecting |= reader->walk.is_collecting;
        if (result == PYTHON_WALK_TORN)
            return PYTHON_UNREADABLE;
        if (result == PYTHON_WALK_STATE_GONE)
            python_threads_forget(reader->heap.process, found->states[i].address);
    }
    return reader->depth ? PYTHON_FRAMES : PYTHON_NO_FRAMES;
}

enum python_result python_read_stack(struct python_reader *reader, struct python_process *process, pid_t tid,
                                     struct python_stack *stack) {
    *stack = (struct python_stack){.frames = reader->frames};
    reader->depth = 0;
    if (process->status != PYTHON_READABLE && !python_threads_retry_denied(process))
        return PYTHON_NO_FRAMES;
    python_reader_turn_to(reader, process);
    uint64_t now_ns = python_now_ns();

    struct python_thread_states found;
    python_threads_find(process, tid, &found);
    enum python_result result = read_states(reader, &found, stack, now_ns);
    bool may_lack_a_state = result != PYTHON_FRAMES || now_ns >= found.complete_until_ns;
    if (may_lack_a_state && python_threads_refresh(process, now_ns)) {
        python_threads_find(process, tid, &found);
        result = read_states(reader, &found, stack, now_ns);
    }
    if (result != PYTHON_FRAMES)
        reader->depth = 0;
    stack->depth = reader->depth;
    return result;
}

bool python_write_recipe(const struct python_process *process, struct python_recipe *recipe) {
    *recipe = (struct python_recipe){process->runtime, process->layout};
    return process->status == PYTHON_READABLE;
}

bool python_has_subinterpreters(struct python_process *process) {
    uint64_t now_ns = python_now_ns();
    if (process->status == PYTHON_READABLE && python_threads_are_due(process, now_ns))
        python_threads_refresh(process, now_ns);
    return process->threads.interpreter_count > 1;
}

enum python_result python_name_frames(struct python_reader *reader, struct python_process *process,
                                      const struct python_raw_frame *frames, size_t count, struct python_stack *stack,
                                      bool *is_whole) {
    struct python_walk *walk = &reader->walk;
    *walk = (struct python_walk){.frames = reader->raw_frames, .count = count};
    memcpy(walk->frames, frames, count * sizeof *frames);
    python_reader_turn_to(reader, process);
    size_t gap = shorten(walk), first = 0;
    while (!python_codes_resolve(&reader->codes, &reader->heap, walk->frames + first, walk->count - first,
                                 python_now_ns()))
        if (++first == walk->count || first > MAX_DEAD_FRAMES)
            return PYTHON_UNREADABLE;
    reader->depth = 0;
    python_label_frames(reader, walk->frames + first, walk->count - first, python_now_ns());
    append_walk(reader, first, gap);
    *stack = (struct python_stack){.frames = reader->frames, .depth = reader->depth};
    *is_whole = first == 0;
    return reader->depth ? PYTHON_FRAMES : PYTHON_NO_FRAMES;
}
