// Says which task an event loop was waiting for.
//
// That is known only once the wait is over, and by then the task's await chain is gone. So all chains are
// noted during the wait, and one is chosen afterwards: that of a timer that fell due, else that of a task
// that has moved on, else the only likely one.
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>

#include "base/target_memory.h"
#include "cpython/reader_state.h"
#include "cpython/tasks.h"

#define MAX_ANCESTORS 12
// libuv's clock counts whole milliseconds, and may be a coarse one.
#define TIMER_SLACK_NS 1500000

// Beyond a few tasks, looking at them may take a twentieth of the time, and borrow from the next second.
#define FEW_TASKS 16
#define COST_MULTIPLE 20
#define MAX_DEBT_NS 1000000000

// How likely a task is to be the one that the loop wakes for, when no timer is due. Likeliest first.
enum rank { AWAITS_THE_WORLD, AWAITS_A_PEER, SLEEPS, AWAITS_CHILDREN };

struct task {
    uint64_t address; // First, for compare_addresses.
    uint64_t digest, deadline_ns;
    uint32_t first_frame, depth;
    enum rank rank;
    bool is_in_sleep;
    const struct task *parent;
};

struct python_await {
    uint64_t loop, loop_deadline_ns;
    struct python_frame *frames; // The thread's, and then each task's, innermost first.
    uint32_t thread_depth, frame_count, frame_capacity;
    size_t task_count;
    struct task tasks[]; // By rising address.
};

static void free_await(struct python_await *await) {
    free(await->frames);
    free(await);
}

static uint64_t thread_cpu_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

// Returns the CPU time to pass to end_look.
static uint64_t begin_look(struct python_reader *reader, struct python_process *process) {
    python_reader_turn_to(reader, process);
    python_snapshot_clear(&reader->snapshot, process->pid);
    reader->heap.recent_pages = &reader->snapshot;
    return thread_cpu_ns();
}

static void end_look(struct python_reader *reader, uint64_t start_cpu_ns) {
    reader->heap.recent_pages = NULL;
    uint64_t now_ns = python_now_ns(), repaid_ns = reader->await_cost_repaid_ns;
    reader->await_cost_repaid_ns =
        (repaid_ns > now_ns ? repaid_ns : now_ns) + COST_MULTIPLE * (thread_cpu_ns() - start_cpu_ns);
}

// How a loop without Python frames, such as uvloop, shows that it is waiting.
static bool is_in_epoll(pid_t pid, pid_t tid) {
    char path[64];
    long number = -1;
    snprintf(path, sizeof path, "/proc/%d/task/%d/syscall", pid, tid);
    FILE *file = fopen(path, "re");
    bool is_known = file && fscanf(file, "%ld", &number) == 1;
    if (file)
        fclose(file);
#ifdef SYS_epoll_wait
    if (number == SYS_epoll_wait)
        return true;
#endif
    return is_known && number == SYS_epoll_pwait;
}

static struct python_frame *add_frames(struct python_await *await, uint32_t count) {
    if (await->frame_count + count > await->frame_capacity) {
        uint32_t capacity = 2 * (await->frame_count + count);
        struct python_frame *grown = realloc(await->frames, capacity * sizeof *grown);
        if (!grown)
            return NULL;
        await->frames = grown;
        await->frame_capacity = capacity;
    }
    await->frame_count += count;
    return await->frames + await->frame_count - count;
}

static int compare_addresses(const void *left, const void *right) {
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

static void adopt_children(struct python_heap *heap, struct python_await *await, struct task *task,
                           const struct python_chain *chain) {
    uint64_t children[PYTHON_MAX_TASKS];
    size_t count = python_awaited_tasks(heap, chain, children, PYTHON_MAX_TASKS);
    for (size_t i = 0; i < count; i++) {
        struct task *child = bsearch(&children[i], await->tasks, await->task_count, sizeof *child, compare_addresses);
        if (child && child != task) {
            child->parent = task;
            task->rank = AWAITS_CHILDREN;
        }
    }
}

// A task that is not suspended keeps a depth of 0.
static void note_task(struct python_reader *reader, struct python_await *await, struct task *task, uint64_t now_ns) {
    struct python_chain chain;
    struct python_frame *frames;
    if (!python_read_chain(&reader->heap, task->address, await->loop, &chain) ||
        !python_codes_resolve(&reader->codes, &reader->heap, chain.frames, chain.depth, now_ns) ||
        !(frames = add_frames(await, (uint32_t)chain.depth)))
        return;
    task->digest = chain.digest;
    task->first_frame = (uint32_t)(frames - await->frames);
    task->depth = (uint32_t)chain.depth;
    for (size_t i = 0; i < chain.depth; i++)
        frames[chain.depth - 1 - i] = (struct python_frame){chain.frames[i].code->id, chain.frames[i].line, 0};

    enum python_role role = chain.frames[chain.depth - 1].code->role;
    task->is_in_sleep = role == PYTHON_ROLE_SLEEP;
    for (size_t i = 0; task->is_in_sleep && !task->deadline_ns && i < chain.local_count; i++)
        task->deadline_ns = python_timer_deadline_ns(&reader->heap, chain.locals[i]);
    task->rank = task->deadline_ns ? SLEEPS : role == PYTHON_ROLE_SYNCHRONISE ? AWAITS_A_PEER : AWAITS_THE_WORLD;
    if (await->task_count > 1)
        adopt_children(&reader->heap, await, task, &chain);
}

static struct python_await *note_tasks(struct python_reader *reader, uint64_t loop, uint64_t *addresses, size_t count) {
    uint32_t thread_depth = reader->depth - reader->loop.loop_frames;
    struct python_await *await = calloc(1, sizeof *await + count * sizeof *await->tasks);
    if (!await || !add_frames(await, thread_depth)) {
        free(await);
        return NULL;
    }
    memcpy(await->frames, reader->frames + reader->loop.loop_frames, thread_depth * sizeof *await->frames);
    await->thread_depth = thread_depth;
    await->loop = loop;
    await->loop_deadline_ns = python_loop_deadline_ns(&reader->heap, loop);
    await->task_count = count;
    qsort(addresses, count, sizeof *addresses, compare_addresses);
    for (size_t i = 0; i < count; i++)
        await->tasks[i].address = addresses[i];
    uint64_t now_ns = python_now_ns();
    for (size_t i = 0; i < count; i++)
        note_task(reader, await, &await->tasks[i], now_ns);
    return await;
}

struct python_await *python_await_begin(struct python_reader *reader, struct python_process *process, pid_t tid) {
    const struct python_loop_signs *signs = &reader->loop;
    if (!signs->hook || signs->is_running_python || reader->depth <= signs->loop_frames ||
        (!signs->loop_frames && !is_in_epoll(process->pid, tid)))
        return NULL;
    if (reader->await_cost_repaid_ns > python_now_ns() + MAX_DEBT_NS && !process->has_few_tasks) {
        reader->awaits_over_limit += process->task_registry != 0;
        return NULL;
    }
    uint64_t start_cpu_ns = begin_look(reader, process), addresses[PYTHON_MAX_TASKS];
    uint64_t loop = python_read_word(&reader->heap, signs->hook + process->layout.method_self);
    size_t count = python_list_tasks(&reader->heap, &reader->innermost_state, loop, addresses);
    process->has_few_tasks = count && count <= FEW_TASKS;
    reader->awaits_over_limit += count > PYTHON_MAX_TASKS;
    struct python_await *await = count && count <= PYTHON_MAX_TASKS ? note_tasks(reader, loop, addresses, count) : NULL;
    end_look(reader, start_cpu_ns);
    return await;
}

static bool is_due(uint64_t deadline_ns, uint64_t resumed_ns) {
    return deadline_ns && resumed_ns && deadline_ns <= resumed_ns + TIMER_SLACK_NS;
}

static const struct task *first_due(const struct python_await *await, uint64_t resumed_ns) {
    const struct task *first = NULL;
    for (const struct task *task = await->tasks; task < await->tasks + await->task_count; task++)
        if (is_due(task->deadline_ns, resumed_ns) && (!first || task->deadline_ns < first->deadline_ns))
            first = task;
    return first;
}

static const struct task *likeliest_that_moved(struct python_heap *heap, const struct python_await *await) {
    const struct task *best = NULL;
    struct python_chain chain;
    for (const struct task *task = await->tasks; task < await->tasks + await->task_count; task++)
        if (task->depth && (!best || task->rank < best->rank) &&
            (!python_read_chain(heap, task->address, await->loop, &chain) || chain.digest != task->digest))
            best = task;
    return best;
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

static const struct task *choose(struct python_reader *reader, struct python_process *process,
                                 const struct python_await *await, uint64_t resumed_ns) {
    const struct task *task = first_due(await, resumed_ns);
    if (task)
        return task;
    // In a process that has ended, every task would seem to have moved.
    uint64_t word;
    if (await->task_count == 1 || !resumed_ns || !process ||
        !target_read(process->pid, await->loop, &word, sizeof word))
        return only_likely(await);

    uint64_t start_cpu_ns = begin_look(reader, process);
    task = likeliest_that_moved(&reader->heap, await);
    end_look(reader, start_cpu_ns);
    if (task)
        return task;
    // Only a callback ran. It may have taken in part of what a task awaits, or begun a new connection.
    task = only_likely(await);
    return task && task->rank == AWAITS_THE_WORLD ? task : NULL;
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
        for (int level = 0; task && level <= MAX_ANCESTORS; level++, task = task->parent)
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
