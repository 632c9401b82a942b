// Notes every task or greenlet that a waiting event loop may resume. await_choice.c later picks one.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>

#include "cpython/await.h"
#include "cpython/greenlets.h"
#include "cpython/trio.h"

// Beyond a few tasks, looking at them may take a twentieth of the time, and borrow from the next second.
#define FEW_TASKS 16
#define COST_MULTIPLE 20
#define MAX_DEBT_NS 1000000000

static uint64_t thread_cpu_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

uint64_t python_begin_look(struct python_reader *reader, struct python_process *process) {
    python_reader_turn_to(reader, process);
    python_snapshot_clear(&reader->snapshot, process->pid);
    reader->heap.recent_pages = &reader->snapshot;
    return thread_cpu_ns();
}

void python_end_look(struct python_reader *reader, uint64_t start_cpu_ns) {
    reader->heap.recent_pages = NULL;
    uint64_t now_ns = python_now_ns(), repaid_ns = reader->await_cost_repaid_ns;
    reader->await_cost_repaid_ns =
        (repaid_ns > now_ns ? repaid_ns : now_ns) + COST_MULTIPLE * (thread_cpu_ns() - start_cpu_ns);
}

// How a loop without Python frames, such as uvloop, shows that it is waiting. Returns where the events go, or 0.
static uint64_t epoll_buffer(pid_t pid, pid_t tid) {
    char path[64];
    long number = -1;
    uint64_t buffer = 0;
    snprintf(path, sizeof path, "/proc/%d/task/%d/syscall", pid, tid);
    FILE *file = fopen(path, "re");
    if (!file)
        return 0;
    bool is_known = fscanf(file, "%ld %*x %" SCNx64, &number, &buffer) == 2;
    fclose(file);
#ifdef SYS_epoll_wait
    if (number == SYS_epoll_wait)
        return buffer;
#endif
    return is_known && number == SYS_epoll_pwait ? buffer : 0;
}

static bool has_greenlets(enum python_scheduler scheduler) {
    return scheduler == PYTHON_GEVENT || scheduler == PYTHON_EVENTLET;
}

bool python_read_task(struct python_heap *heap, const struct python_await *await, const struct task *task,
                      struct python_chain *chain) {
    if (has_greenlets(await->scheduler))
        return python_read_greenlet(heap, task->address, chain);
    return await->scheduler == PYTHON_TRIO ? python_read_trio_task(heap, task->address, chain)
                                           : python_read_chain(heap, task->address, await->loop, chain);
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

static struct task *find_task(struct python_await *await, uint64_t address) {
    return bsearch(&address, await->tasks, await->task_count, sizeof *await->tasks, compare_addresses);
}

static void adopt_children(struct python_heap *heap, struct python_await *await, struct task *task,
                           const struct python_chain *chain) {
    uint64_t children[PYTHON_MAX_TASKS];
    size_t count = python_awaited_tasks(heap, chain, children, PYTHON_MAX_TASKS);
    for (size_t i = 0; i < count; i++) {
        struct task *child = find_task(await, children[i]);
        if (child && child != task) {
            child->parent = task;
            task->rank = PYTHON_AWAITS_CHILDREN;
        }
    }
}

static enum python_rank rank_by_role(enum python_role innermost) {
    switch (innermost) {
    case PYTHON_ROLE_SLEEP:
        return PYTHON_SLEEPS;
    case PYTHON_ROLE_SYNCHRONISE:
        return PYTHON_AWAITS_A_PEER;
    case PYTHON_ROLE_TRIO_CORE:
        return PYTHON_AWAITS_CHILDREN;
    default:
        return PYTHON_AWAITS_THE_WORLD;
    }
}

// A task that is not suspended, or is one of trio's own, keeps a depth of 0.
static void note_task(struct python_reader *reader, struct python_await *await, struct task *task, uint64_t now_ns) {
    struct python_chain chain;
    if (!python_read_task(&reader->heap, await, task, &chain) ||
        !python_codes_resolve(&reader->codes, &reader->heap, chain.frames, chain.depth, now_ns) ||
        chain.frames[0].code->role == PYTHON_ROLE_TRIO_CORE)
        return;
    while (chain.depth > 1 && chain.frames[chain.depth - 1].code->role == PYTHON_ROLE_TRIO_TRAP)
        chain.depth--;
    uint32_t depth = (uint32_t)chain.depth + chain.lacks_root;
    struct python_frame *frames = add_frames(await, depth);
    if (!frames)
        return;
    task->digest = chain.digest;
    task->first_frame = (uint32_t)(frames - await->frames);
    task->depth = depth;
    frames[depth - 1] = (struct python_frame){0};
    for (size_t i = 0; i < chain.depth; i++)
        frames[chain.depth - 1 - i] = (struct python_frame){chain.frames[i].code->id, chain.frames[i].line, 0};

    enum python_role role = chain.frames[chain.depth - 1].code->role;
    task->is_in_sleep = role == PYTHON_ROLE_SLEEP;
    if (!has_greenlets(await->scheduler))
        task->rank = rank_by_role(role);
    if (await->scheduler != PYTHON_ASYNCIO)
        return;
    for (size_t i = 0; task->is_in_sleep && !task->deadline_ns && i < chain.local_count; i++)
        task->deadline_ns = python_timer_deadline_ns(&reader->heap, chain.locals[i]);
    if (await->task_count > 1)
        adopt_children(&reader->heap, await, task, &chain);
}

static void join_nurseries(struct python_heap *heap, struct python_await *await) {
    for (struct task *task = await->tasks; task < await->tasks + await->task_count; task++) {
        const struct task *parent = task->depth ? find_task(await, python_trio_parent(heap, task->address)) : NULL;
        if (parent && parent->depth && parent->rank == PYTHON_AWAITS_CHILDREN)
            task->parent = parent;
    }
}

static void merge_duplicates(struct python_await *await, struct python_survey *survey) {
    qsort(survey->tasks, survey->count, sizeof *survey->tasks, compare_addresses);
    for (const struct python_pending *found = survey->tasks; found < survey->tasks + survey->count; found++) {
        if (!await->task_count || await->tasks[await->task_count - 1].address != found->address)
            await->tasks[await->task_count++] =
                (struct task){.address = found->address, .descriptor = PYTHON_NO_DESCRIPTOR, .rank = found->rank};
        struct task *task = &await->tasks[await->task_count - 1];
        task->deadline_ns = found->deadline_ns ? found->deadline_ns : task->deadline_ns;
        task->descriptor = found->descriptor > task->descriptor ? found->descriptor : task->descriptor;
        task->rank = found->rank < task->rank ? found->rank : task->rank;
    }
}

static struct python_await *note_tasks(struct python_reader *reader, struct python_survey *survey) {
    // A hub is a greenlet like the others, so its frames are no part of their stacks.
    uint32_t thread_depth = has_greenlets(reader->loop.scheduler) ? 0 : reader->depth - reader->loop.loop_frames;
    struct python_await *await = calloc(1, sizeof *await + survey->count * sizeof *await->tasks);
    if (!await || (thread_depth && !add_frames(await, thread_depth))) {
        free(await);
        return NULL;
    }
    if (thread_depth)
        memcpy(await->frames, reader->frames + reader->loop.loop_frames, thread_depth * sizeof *await->frames);
    await->thread_depth = thread_depth;
    await->scheduler = reader->loop.scheduler;
    await->is_partial = survey->is_partial;
    await->loop = survey->loop;
    await->loop_deadline_ns = survey->deadline_ns;
    merge_duplicates(await, survey);
    uint64_t now_ns = python_now_ns();
    for (size_t i = 0; i < await->task_count; i++)
        note_task(reader, await, &await->tasks[i], now_ns);
    if (await->scheduler == PYTHON_TRIO)
        join_nurseries(&reader->heap, await);
    return await;
}

static void take_survey(struct python_reader *reader, struct python_survey *survey, bool is_partial) {
    const struct python_loop_signs *signs = &reader->loop;
    python_survey_clear(survey, is_partial);
    if (signs->scheduler == PYTHON_ASYNCIO)
        python_survey_asyncio(&reader->heap, &reader->innermost_state, signs->anchor, survey);
    else if (signs->scheduler == PYTHON_TRIO)
        python_survey_trio(&reader->heap, signs->anchor, survey);
    else if (signs->scheduler == PYTHON_GEVENT)
        python_survey_gevent(&reader->heap, signs->anchor, survey);
    else
        python_survey_eventlet(&reader->heap, signs->anchor, survey);
    if (survey->is_partial && !is_partial)
        take_survey(reader, survey, true);
}

struct python_await *python_await_begin(struct python_reader *reader, struct python_process *process, pid_t tid) {
    const struct python_loop_signs *signs = &reader->loop;
    if (!signs->scheduler || signs->is_running_python || reader->depth <= signs->loop_frames)
        return NULL;
    uint64_t buffer = 0;
    if (!signs->loop_frames && signs->scheduler != PYTHON_EVENTLET && !(buffer = epoll_buffer(process->pid, tid)))
        return NULL;
    bool is_in_debt = reader->await_cost_repaid_ns > python_now_ns() + MAX_DEBT_NS && !process->has_few_tasks;
    uint64_t start_cpu_ns = python_begin_look(reader, process);
    struct python_survey *survey = &reader->survey;
    take_survey(reader, survey, is_in_debt);
    process->has_few_tasks = !survey->is_partial && survey->count && survey->count <= FEW_TASKS;
    struct python_await *await = survey->count ? note_tasks(reader, survey) : NULL;
    if (await && await->scheduler == PYTHON_GEVENT)
        await->last_events = buffer;
    bool may_have_tasks = signs->scheduler != PYTHON_ASYNCIO || process->task_registry;
    reader->awaits_over_limit += !await && survey->is_partial && may_have_tasks;
    // The one task that a timer resumes costs no more than a thread's stack, and must not put off the next full look.
    python_end_look(reader, is_in_debt ? thread_cpu_ns() : start_cpu_ns);
    return await;
}
