#include "stacks/blocked.h"

#include "base/totals.h"
#include "stacks/wait_reason.h"

struct block_reading read_block(struct worker *worker, struct thread *thread, const struct blocked_call *call,
                                uint64_t time_ns) {
    struct process *process = tasks_find_process(thread->pid, NEVER_NS);
    struct stack_subject subject = {.process = process, .tid = thread->link.id, .stands_still = true};
    struct block_reading reading = {
        .sample = {.time_ns = time_ns, .tid = subject.tid, .cpu = NO_CPU, .source = SOURCE_BLOCKED},
        .pid = thread->pid,
    };
    reading.sample.flags = worker_read_python(worker, &subject);
    reading.sample.stack = build_stack_at(worker->builder, &subject, call->pc, call->sp);
    if (subject.python.result == PYTHON_FRAMES) {
        reading.await = python_await_begin(worker->python, process->space.python, (pid_t)subject.tid);
        totals.awaits_over_limit = python_awaits_over_limit(worker->python);
    }
    struct wait wait = classify_wait(thread, process, call);
    reading.sample.reason = wait.reason;
    reading.sample.subject = wait.subject;
    reading.end_ns = now_ns();
    return reading;
}

void finish_block(struct worker *worker, struct block_reading *reading, uint64_t resumed_ns) {
    if (!reading->await)
        return;
    struct process *process = tasks_find_process(reading->pid, reading->sample.time_ns);
    struct python_process *python = process && process->thread_count ? process->space.python : NULL;
    struct stack_subject subject = {.tid = reading->sample.tid, .python.result = PYTHON_FRAMES};
    bool is_timer;
    if (python_await_end(worker->python, python, reading->await, resumed_ns, &subject.python.stack, &is_timer)) {
        struct sample_record sample = reading->sample;
        sample.source = SOURCE_AWAITING;
        sample.stack = build_stack_at(worker->builder, &subject, 0, 0);
        if (is_timer) {
            sample.reason = REASON_SLEEP;
            sample.subject = 0;
        }
        batch_add(worker->batch, TABLE_SAMPLES, &sample, 1);
    }
    reading->await = NULL;
}

void discard_block(struct worker *worker, struct block_reading *reading) {
    struct python_stack unused_stack;
    bool unused_is_timer;
    if (reading->await)
        python_await_end(worker->python, NULL, reading->await, 0, &unused_stack, &unused_is_timer);
    reading->await = NULL;
}
