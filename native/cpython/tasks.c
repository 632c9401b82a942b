// No header describes asyncio's own structs, so their members are recognised by the types that they point to.
#include "cpython/tasks.h"

#include "cpython/dicts.h"

#define TASK_WORDS 32
#define TIMER_WORDS 16
#define MAX_NESTED_GATHERS 2

static uint64_t find_registry(struct python_heap *heap, uint64_t interpreter) {
    const struct python_layout *layout = heap->layout;
    uint64_t modules = python_read_word(heap, interpreter + layout->interpreter_modules);
    uint64_t module = python_dict_item(heap, modules, "asyncio.tasks");
    uint64_t globals = module ? python_read_word(heap, module + layout->module_dict) : 0;
    uint64_t weak_set = python_dict_item(heap, globals, layout->minor < 12 ? "_all_tasks" : "_scheduled_tasks");
    return weak_set ? python_attribute(heap, weak_set, "data") : 0;
}

static size_t list_registered(struct python_heap *heap, uint64_t interpreter, uint64_t *tasks) {
    struct python_process *process = heap->process;
    if (process->registry_interpreter != interpreter || python_kind_of(heap, process->task_registry) != PYTHON_SET) {
        process->task_registry = find_registry(heap, interpreter);
        process->registry_interpreter = interpreter;
    }
    size_t count = python_read_members(heap, process->task_registry, tasks, PYTHON_MAX_TASKS);
    for (size_t i = 0; i < count && count <= PYTHON_MAX_TASKS; i++)
        tasks[i] = python_read_word(heap, tasks[i] + heap->layout->object_body);
    return count;
}

// The head of the thread's list of tasks. Patch releases have moved it, together with the loop beside it.
static uint64_t find_list_head(const struct python_heap *heap, uint64_t state, uint64_t loop) {
    enum { REACH = 16 };
    uint64_t words[2 * REACH], start = state + heap->layout->thread_loop - 8 * REACH;
    size_t count = python_read_words(heap, start, words, 2 * REACH);
    for (size_t i = 0; i < count; i++)
        if (words[i] == loop)
            return start + 8 * i + heap->layout->thread_tasks - heap->layout->thread_loop;
    return 0;
}

// How far into a task its link lies, or 0.
static uint64_t find_link_offset(struct python_heap *heap, uint64_t link) {
    for (uint64_t offset = heap->layout->object_body; offset < 8 * TASK_WORDS; offset += 8)
        if (python_kind_of(heap, link - offset) == PYTHON_TASK)
            return offset;
    return 0;
}

// Returns more than PYTHON_MAX_TASKS if there are more.
static size_t list_tasks(struct python_heap *heap, const struct python_thread *state, uint64_t loop, uint64_t *tasks) {
    size_t count = list_registered(heap, state->interpreter, tasks);
    // From 3.14 the registry holds only tasks of other classes.
    uint64_t head = heap->layout->thread_tasks ? find_list_head(heap, state->address, loop) : 0, offset = 0;
    for (uint64_t link = python_read_word(heap, head); link && link != head; link = python_read_word(heap, link)) {
        if (count >= PYTHON_MAX_TASKS)
            return PYTHON_MAX_TASKS + 1;
        if (!offset && !(offset = find_link_offset(heap, link)))
            break;
        tasks[count++] = link - offset;
    }
    return count;
}

// In every version a task starts with its loop, and has its waiter just before its coroutine.
static uint64_t read_task(struct python_heap *heap, uint64_t task, uint64_t loop, uint64_t *waiter) {
    uint64_t words[TASK_WORDS];
    size_t count = python_read_words(heap, task, words, TASK_WORDS), first = heap->layout->object_body / 8;
    enum python_kind kind =
        count > first ? python_kind_of_type(heap, words[heap->layout->object_type / 8]) : PYTHON_OTHER;
    if (kind == PYTHON_PURE_TASK && python_attribute(heap, task, "_loop") == loop) {
        *waiter = python_attribute(heap, task, "_fut_waiter");
        return python_kind_of(heap, *waiter) == PYTHON_NONE ? 0 : python_attribute(heap, task, "_coro");
    }
    if (kind != PYTHON_TASK || words[first] != loop)
        return 0;
    size_t slot = heap->process->task_coroutine_word;
    for (size_t i = first + 1; !slot && i < count; i++)
        if (python_kind_of(heap, words[i]) == PYTHON_COROUTINE)
            heap->process->task_coroutine_word = (uint32_t)(slot = i);
    return slot && slot < count && (*waiter = words[slot - 1]) ? words[slot] : 0;
}

static uint64_t stack_top(const struct python_layout *layout, uint64_t frame, const uint8_t *bytes) {
    if (layout->minor == 9 || layout->minor >= 14)
        return python_word(bytes, layout->frame_stack_top);
    uint64_t base = layout->minor == 10 ? python_word(bytes, layout->frame_stack_base) : frame + layout->frame_locals;
    return base + 8 * (uint64_t)python_int(bytes, layout->frame_stack_top);
}

// Adds a coroutine's frame to the chain, and returns what it awaits, which is on top of its value stack.
static uint64_t add_frame(struct python_heap *heap, uint64_t coroutine, struct python_chain *chain) {
    const struct python_layout *layout = heap->layout;
    uint64_t frame = coroutine + layout->generator_frame, top_words[2] = {0};
    uint8_t bytes[PYTHON_MAX_FRAME_BYTES];
    if (layout->minor < 11)
        frame = python_read_word(heap, frame);
    if (!python_read(heap, frame, bytes, python_frame_bytes(layout)))
        return 0;
    uint64_t start = frame + layout->frame_locals, top = stack_top(layout, frame, bytes), locals[PYTHON_MAX_LOCALS];
    size_t count = (top - start) / 8 < PYTHON_MAX_LOCALS ? (top - start) / 8 : PYTHON_MAX_LOCALS;
    if (!count || !python_read(heap, start, locals, 8 * count) ||
        !python_read(heap, top - sizeof top_words, top_words, sizeof top_words))
        return 0;
    // A future that is written in Python has a frame for its __await__, which says nothing.
    if (chain->depth && count == 1 && python_untagged(locals[0]) == chain->waiter)
        return 0;

    chain->frames[chain->depth++] = python_parse_frame(layout, frame, bytes);
    chain->local_count = count;
    python_chain_digest(chain, frame);
    python_chain_digest(chain, python_word(bytes, layout->frame_instruction));
    for (size_t i = 0; i < count; i++)
        python_chain_digest(chain, chain->locals[i] = python_untagged(locals[i]));
    // 3.15 keeps a null or an index above it.
    return python_untagged(top_words[layout->minor < 15]);
}

bool python_read_chain(struct python_heap *heap, uint64_t task, uint64_t loop, struct python_chain *chain) {
    python_chain_clear(chain);
    uint64_t awaited = read_task(heap, task, loop, &chain->waiter);
    chain->digest = chain->waiter;
    return python_follow_awaits(heap, awaited, chain);
}

bool python_follow_awaits(struct python_heap *heap, uint64_t awaited, struct python_chain *chain) {
    for (int steps = 0; awaited && steps < 2 * PYTHON_MAX_CHAIN && chain->depth < PYTHON_MAX_CHAIN; steps++) {
        enum python_kind kind = python_kind_of(heap, awaited);
        if (kind == PYTHON_COROUTINE_WRAPPER)
            awaited = python_read_word(heap, awaited + heap->layout->object_body);
        else
            awaited = kind == PYTHON_COROUTINE ? add_frame(heap, awaited, chain) : 0;
    }
    return chain->depth > 0;
}

static size_t add_members(struct python_heap *heap, uint64_t collection, uint64_t *tasks, size_t capacity) {
    size_t count = python_read_members(heap, collection, tasks, capacity);
    return count <= capacity ? count : 0;
}

static size_t add_future(struct python_heap *heap, uint64_t future, uint64_t *tasks, size_t capacity, int nesting) {
    enum python_kind kind = python_kind_of(heap, future);
    if (kind == PYTHON_TASK || kind == PYTHON_PURE_TASK) {
        if (capacity)
            tasks[0] = future;
        return capacity > 0;
    }
    if (nesting == MAX_NESTED_GATHERS)
        return 0;
    size_t children = add_members(heap, python_attribute(heap, future, "_children"), tasks, capacity), count = children;
    for (size_t i = 0; i < children; i++)
        if (python_kind_of(heap, tasks[i]) == PYTHON_OTHER)
            count += add_future(heap, tasks[i], tasks + count, capacity - count, nesting + 1);
    return count;
}

size_t python_awaited_tasks(struct python_heap *heap, const struct python_chain *chain, uint64_t *tasks,
                            size_t capacity) {
    enum python_role role = chain->frames[chain->depth - 1].code->role;
    if (role == PYTHON_ROLE_SLEEP || role == PYTHON_ROLE_SYNCHRONISE)
        return 0;
    size_t count = add_future(heap, chain->waiter, tasks, capacity, 0);
    if (count || role != PYTHON_ROLE_WAIT_FOR_TASKS)
        return count;
    // The first argument is a task, a set of them, or a TaskGroup.
    uint64_t argument = chain->locals[0];
    if ((count = add_future(heap, argument, tasks, capacity, 0)) ||
        (count = add_members(heap, argument, tasks, capacity)))
        return count;
    return add_members(heap, python_attribute(heap, argument, "_tasks"), tasks, capacity);
}

// asyncio's handle points to one float, and uvloop's holds one double.
uint64_t python_timer_deadline_ns(struct python_heap *heap, uint64_t timer) {
    const struct python_layout *layout = heap->layout;
    uint64_t type = python_read_word(heap, timer + layout->object_type), words[TIMER_WORDS];
    if (!type || python_kind_of_type(heap, type) != PYTHON_TIMER)
        return 0;
    uint64_t size = python_read_word(heap, type + layout->type_size) / 8;
    size_t count = python_read_words(heap, timer, words, size < TIMER_WORDS ? size : TIMER_WORDS);
    while (count-- > layout->object_body / 8) {
        uint64_t deadline_ns = python_deadline_ns(python_as_double(words[count]));
        if (deadline_ns)
            return deadline_ns;
        if (python_kind_of(heap, words[count]) == PYTHON_FLOAT)
            return python_deadline_ns(python_float_value(heap, words[count]));
    }
    return 0;
}

void python_survey_asyncio(struct python_heap *heap, const struct python_thread *state, uint64_t hook,
                           struct python_survey *survey) {
    if (survey->is_partial)
        return;
    uint64_t tasks[PYTHON_MAX_TASKS], earliest = 0;
    survey->loop = python_read_word(heap, hook + heap->layout->method_self);
    size_t count = list_tasks(heap, state, survey->loop, tasks);
    survey->is_partial = count > PYTHON_MAX_TASKS;
    if (!count || survey->is_partial)
        return;
    for (size_t i = 0; i < count; i++)
        python_survey_add(survey, (struct python_pending){tasks[i], 0, PYTHON_NO_DESCRIPTOR, 0});
    python_read_members(heap, python_attribute(heap, survey->loop, "_scheduled"), &earliest, 1);
    survey->deadline_ns = python_timer_deadline_ns(heap, earliest);
}
