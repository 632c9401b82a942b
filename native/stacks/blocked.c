#include "stacks/blocked.h"

#include "base/totals.h"
#include "waits/wait.h"

struct block_reading read_block(struct sampler *sampler, struct thread *thread, const struct blocked_call *call,
                                uint64_t time_ns) {
    struct process *process = tasks_find_process(thread->pid, NEVER_NS);
    struct raw_sample raw = {
        .time_ns = time_ns,
        .tid = thread->link.id,
        .process = process,
        .stands_still = true,
        .has_registers = call->pc != 0,
        .registers = {.pc = call->pc, .sp = call->sp},
    };
    struct block_reading reading = {
        .sample = {.time_ns = time_ns, .tid = raw.tid, .cpu = NO_CPU, .source = SOURCE_BLOCKED},
        .pid = thread->pid,
    };
    reading.sample.flags = sampler_read_python(sampler, &raw);
    reading.sample.stack = build_stack(sampler->builder, &raw).node;
    if (raw.python.result == PYTHON_FRAMES) {
        reading.await = python_await_begin(sampler->python, process->space.python, (pid_t)raw.tid);
        totals.awaits_over_limit = python_awaits_over_limit(sampler->python);
    }
    struct wait wait = classify_wait(thread, process, call);
    reading.sample.reason = wait.reason;
    reading.sample.subject = wait.subject;
    reading.object = (struct wait_object_record){time_ns, wait.timeout_ns, wait.futex, raw.tid, wait.peers, wait.flags};
    reading.end_ns = now_ns();
    return reading;
}

void keep_block(struct sampler *sampler, const struct block_reading *reading) {
    batch_add(sampler->batch, TABLE_SAMPLES, &reading->sample, 1);
    batch_add(sampler->batch, TABLE_WAIT_OBJECTS, &reading->object, 1);
}

void finish_block(struct sampler *sampler, struct block_reading *reading, uint64_t resumed_ns) {
    if (!reading->await)
        return;
    struct process *process = tasks_find_process(reading->pid, reading->sample.time_ns);
    struct python_process *python = process && process->thread_count ? process->space.python : NULL;
    struct raw_sample raw = {
        .time_ns = reading->sample.time_ns, .tid = reading->sample.tid, .python.result = PYTHON_FRAMES};
    bool is_timer;
    if (python_await_end(sampler->python, python, reading->await, resumed_ns, &raw.python.stack, &is_timer)) {
        struct sample_record sample = reading->sample;
        sample.source = SOURCE_AWAITING;
        sample.stack = build_stack(sampler->builder, &raw).node;
        if (is_timer) {
            sample.reason = REASON_SLEEP;
            sample.subject = 0;
        }
        batch_add(sampler->batch, TABLE_SAMPLES, &sample, 1);
    }
    reading->await = NULL;
}

void discard_block(struct sampler *sampler, struct block_reading *reading) {
    struct python_stack unused_stack;
    bool unused_is_timer;
    if (reading->await)
        python_await_end(sampler->python, NULL, reading->await, 0, &unused_stack, &unused_is_timer);
    reading->await = NULL;
}
