#include "stacks/worker.h"

#include "output/intern.h"

#define MAX_CALLERS 4

void worker_init(struct worker *worker) {
    *worker = (struct worker){epoch_guard_new(), batch_new(), stack_builder_new(), NULL};
    worker->python = python_reader_new(intern_code, NULL);
    if (!worker->python)
        die("allocate memory");
}

static uint64_t python_seen_ns(const struct process *process, uint32_t tid) {
    const struct thread *thread = tasks_find_thread(tid);
    return thread && !thread->exited && thread->pid == process->link.id ? thread->python_seen_ns : 0;
}

// The thread takes the place of the one whose Python frames were seen longest ago.
static void remember_caller(struct process *process, uint32_t tid) {
    struct thread *thread = tasks_find_thread(tid);
    if (!thread)
        return;
    atomic_store_explicit(&thread->python_seen_ns, now_ns(), memory_order_relaxed);
    for (size_t slot = 0; slot < RECENT_CALLERS; slot++)
        if (process->callers[slot] == tid)
            return;
    size_t stalest = 0;
    for (size_t slot = 1; slot < RECENT_CALLERS; slot++)
        if (python_seen_ns(process, process->callers[slot]) < python_seen_ns(process, process->callers[stalest]))
            stalest = slot;
    process->callers[stalest] = tid;
}

static uint8_t read_python(struct worker *worker, struct stack_subject *subject) {
    struct python_process *python = subject->process ? subject->process->space.python : NULL;
    struct python_reading *reading = &subject->python;
    reading->result = PYTHON_NO_FRAMES;
    if (!python)
        return 0;
    reading->result = python_read_stack(worker->python, python, (pid_t)subject->tid, &reading->stack);
    address_space_report_python(&subject->process->space);
    return reading->result == PYTHON_FRAMES && reading->stack.holds_gil ? SAMPLE_HOLDS_GIL : 0;
}

uint8_t worker_read_python(struct worker *worker, struct stack_subject *subject) {
    uint8_t flags = read_python(worker, subject);
    if (subject->python.result == PYTHON_FRAMES)
        remember_caller(subject->process, subject->tid);
    return flags;
}

bool worker_read_python_sample(struct worker *worker, struct process *process, struct sample_record *sample) {
    struct stack_subject subject = {.process = process, .tid = sample->tid};
    // Being looked at on a worker's behalf is no sign of activity.
    sample->flags |= (sample->source == SOURCE_CALLER ? read_python : worker_read_python)(worker, &subject);
    sample->stack = build_stack_at(worker->builder, &subject, 0, 0);
    return subject.python.result != PYTHON_NO_FRAMES;
}

// A thread whose block has been read already keeps that stack until it wakes.
static bool may_have_moved(uint32_t tid) {
    const struct thread *thread = tasks_find_thread(tid);
    return thread && !(thread_is_blocked(thread) && thread->read_block_ns == thread->blocked_ns);
}

void worker_add_callers(struct worker *worker, struct process *process, const struct sample_record *native) {
    if (!process || !process->space.python)
        return;
    struct candidate {
        uint32_t tid;
        uint64_t seen_ns;
    } candidates[RECENT_CALLERS]; // The most recently active first.
    size_t count = 0;
    for (size_t slot = 0; slot < RECENT_CALLERS; slot++) {
        uint32_t tid = process->callers[slot];
        uint64_t seen_ns = tid && tid != native->tid ? python_seen_ns(process, tid) : 0;
        if (!seen_ns || !may_have_moved(tid))
            continue;
        size_t place = count++;
        for (; place > 0 && candidates[place - 1].seen_ns < seen_ns; place--)
            candidates[place] = candidates[place - 1];
        candidates[place] = (struct candidate){tid, seen_ns};
    }
    for (size_t index = 0; index < MIN(count, MAX_CALLERS); index++) {
        struct sample_record sample = {
            .time_ns = native->time_ns,
            .tid = candidates[index].tid,
            .subject = native->tid,
            .cpu = NO_CPU,
            .delay_us = delay_us_since(native->time_ns),
            .source = SOURCE_CALLER,
            .flags = native->flags & SAMPLE_LATE,
        };
        if (worker_read_python_sample(worker, process, &sample))
            batch_add(worker->batch, TABLE_SAMPLES, &sample, 1);
    }
}

void worker_add_schedstat(struct worker *worker, struct thread *thread, const struct schedstat *schedstat,
                          uint64_t time_ns) {
    struct schedstat_record row = {time_ns, schedstat->run_ns, schedstat->queued_ns, thread->link.id};
    batch_add(worker->batch, TABLE_SCHEDSTATS, &row, 1);
    thread->schedstat_ns = time_ns;
}
