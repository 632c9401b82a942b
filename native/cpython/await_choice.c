// Says which task or greenlet an event loop was waiting for.
//
// That is known only once the wait is over, and by then the task's await chain is gone. So all chains are
// noted during the wait, and one is chosen afterwards: that of a timer that fell due, else that of a task
// that has moved on, else the only likely one.
#include <stdlib.h>
#include <sys/epoll.h>

#include "base/target_memory.h"
#include "cpython/await.h"

// libuv's clock counts whole milliseconds, and may be a coarse one.
#define TIMER_SLACK_NS 1500000

static void free_await(struct python_await *await) {
    free(await->frames);
    free(await);
}

static bool is_due(uint64_t deadline_ns, uint64_t resumed_ns) {
    return deadline_ns && resumed_ns && deadline_ns <= resumed_ns + TIMER_SLACK_NS;
}

static const struct task *first_due(const struct python_await *await, uint64_t resumed_ns) {
    const struct task *first = NULL;
    for (const struct task *task = await->tasks; task < await->tasks + await->task_count; task++)
        if (task->depth && is_due(task->deadline_ns, resumed_ns) && (!first || task->deadline_ns < first->deadline_ns))
            first = task;
    return first;
}

static const struct task *likeliest_that_moved(struct python_heap *heap, const struct python_await *await) {
    const struct task *best = NULL;
    struct python_chain chain;
    for (const struct task *task = await->tasks; task < await->tasks + await->task_count; task++)
        if (task->depth && (!best || task->rank < best->rank) &&
            (!python_read_task(heap, await, task, &chain) || chain.digest != task->digest))
            best = task;
    return best;
}

static void note_descriptor(struct python_process *process, uint32_t descriptor) {
    for (size_t i = 0; i < PYTHON_RECENT_DESCRIPTORS; i++)
        if (process->recent_descriptors[i] == descriptor)
            return;
    process->recent_descriptors[process->descriptors_noted++ % PYTHON_RECENT_DESCRIPTORS] = descriptor;
}

// A greenlet that reads in a loop may look exactly as it did. libev puts the descriptor into each event.
static const struct task *last_woken(struct python_heap *heap, const struct python_await *await) {
    struct epoll_event event;
    if (!python_read(heap, await->last_events, &event, sizeof event))
        return NULL;
    note_descriptor(heap->process, (uint32_t)event.data.u64);
    for (const struct task *task = await->tasks; task < await->tasks + await->task_count; task++)
        if (task->depth && task->descriptor != PYTHON_NO_DESCRIPTOR && task->descriptor == (int)event.data.u64)
            return task;
    return NULL;
}

static bool have_one_chain(const struct python_await *await, const struct task *a, const struct task *b) {
    return a->depth == b->depth && a->parent == b->parent &&
           !memcmp(await->frames + a->first_frame, await->frames + b->first_frame, a->depth * sizeof *await->frames);
}

// Several tasks that wait in the same place count as one.
static const struct task *only_likely(const struct python_await *await) {
    const struct task *best = NULL;
    bool is_ambiguous = false;
    for (const struct task *task = await->tasks; task < await->tasks + await->task_count; task++) {
        if (task->depth && (!best || task->rank < best->rank)) {
            best = task;
            is_ambiguous = false;
        } else if (task->depth && task->rank == best->rank && !have_one_chain(await, task, best)) {
            is_ambiguous = true;
        }
    }
    return is_ambiguous ? NULL : best;
}

static const struct task *that_went_on(struct python_reader *reader, struct python_process *process,
                                       const struct python_await *await, uint64_t resumed_ns) {
    uint64_t start_cpu_ns = python_begin_look(reader, process);
    const struct task *task = likeliest_that_moved(&reader->heap, await);
    bool is_surely_first = task && task->rank == PYTHON_AWAITS_THE_WORLD;
    if (is_surely_first && task->descriptor != PYTHON_NO_DESCRIPTOR)
        note_descriptor(process, (uint32_t)task->descriptor);
    if (!is_surely_first) {
        bool has_timed_out = is_due(await->loop_deadline_ns, resumed_ns);
        const struct task *woken = has_timed_out ? NULL : last_woken(&reader->heap, await);
        task = woken || await->is_partial ? woken : task;
    }
    python_end_look(reader, start_cpu_ns);
    return task;
}

static const struct task *choose(struct python_reader *reader, struct python_process *process,
                                 const struct python_await *await, uint64_t resumed_ns) {
    const struct task *task = first_due(await, resumed_ns);
    if (task)
        return task;
    // In a process that has ended, every task would seem to have moved.
    uint64_t word;
    bool can_compare = resumed_ns && process && target_read(process->pid, await->loop, &word, sizeof word);
    if (await->is_partial) {
        task = can_compare && await->last_events ? that_went_on(reader, process, await, resumed_ns) : NULL;
        reader->awaits_over_limit += !task;
        return task;
    }
    if (await->task_count == 1 || !can_compare)
        return only_likely(await);
    if ((task = that_went_on(reader, process, await, resumed_ns)) || await->last_events)
        return task;
    // Only a callback ran. It may have taken in part of what a task awaits, or begun a new connection.
    task = only_likely(await);
    return task && task->rank == PYTHON_AWAITS_THE_WORLD ? task : NULL;
}

static void append(struct python_reader *reader, const struct python_frame *frames, uint32_t count,
                   uint64_t c_stack_address) {
    for (uint32_t i = 0; i < count; i++) {
        struct python_frame frame = frames[i];
        frame.c_stack_address = frame.c_stack_address ? frame.c_stack_address : c_stack_address;
        python_reader_append(reader, frame);
    }
}

bool python_await_end(struct python_reader *reader, struct python_process *process, struct python_await *await,
                      uint64_t resumed_ns, struct python_stack *stack, bool *is_timer) {
    const struct task *chosen = choose(reader, process, await, resumed_ns), *task = chosen;
    reader->depth = 0;
    if (chosen) {
        *is_timer = chosen->is_in_sleep || is_due(await->loop_deadline_ns, resumed_ns);
        for (int level = 0; task && level <= PYTHON_MAX_ANCESTORS; level++, task = task->parent)
            append(reader, await->frames + task->first_frame, task->depth, await->frames[0].c_stack_address);
        append(reader, await->frames, await->thread_depth, 0);
    }
    *stack = (struct python_stack){.frames = reader->frames, .depth = reader->depth};
    free_await(await);
    return stack->depth > 0;
}

uint64_t python_awaits_over_limit(const struct python_reader *reader) {
    return reader->awaits_over_limit;
}
