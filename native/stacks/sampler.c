#include "stacks/sampler.h"

#include "output/intern.h"

#define MAX_CALLERS 4
// Pool samples that are this close share one reading of a caller, so its cost does not grow with the pool.
#define SHARED_READING_NS (100 * MICROSECOND_NS)

void sampler_init(struct sampler *sampler) {
    *sampler = (struct sampler){epoch_guard_new(), batch_new(), stack_builder_new(), NULL};
    sampler->python = python_reader_new(intern_code, NULL);
    if (!sampler->python)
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

static uint8_t read_python(struct sampler *sampler, struct raw_sample *raw) {
    struct python_process *python = raw->process ? raw->process->space.python : NULL;
    struct python_reading *reading = &raw->python;
    reading->result = PYTHON_NO_FRAMES;
    if (!python)
        return 0;
    reading->result = python_read_stack(sampler->python, python, (pid_t)raw->tid, &reading->stack);
    address_space_report_python(&raw->process->space);
    return (reading->result == PYTHON_FRAMES && reading->stack.holds_gil ? SAMPLE_HOLDS_GIL : 0) |
           (reading->stack.is_collecting ? SAMPLE_COLLECTING : 0);
}

uint8_t sampler_read_python(struct sampler *sampler, struct raw_sample *raw) {
    uint8_t flags = read_python(sampler, raw);
    if (raw->python.result == PYTHON_FRAMES)
        remember_caller(raw->process, raw->tid);
    return flags;
}

bool sampler_read_python_sample(struct sampler *sampler, struct process *process, struct sample_record *sample) {
    struct raw_sample raw = {.time_ns = sample->time_ns, .tid = sample->tid, .process = process};
    // Being looked at on a pool thread's behalf is no sign of activity.
    sample->flags |= (sample->source == SOURCE_CALLER ? read_python : sampler_read_python)(sampler, &raw);
    sample->stack = build_stack(sampler->builder, &raw).node;
    return raw.python.result != PYTHON_NO_FRAMES;
}

static bool read_caller(struct sampler *sampler, struct process *process, struct sample_record *sample) {
    struct thread *thread = tasks_find_thread(sample->tid);
    if (!thread)
        return false;
    if (sample->time_ns > thread->caller_read_ns + SHARED_READING_NS) {
        struct sample_record fresh = {.time_ns = sample->time_ns, .tid = sample->tid, .source = SOURCE_CALLER};
        uint64_t read_ns = now_ns();
        bool has_frames = sampler_read_python_sample(sampler, process, &fresh);
        thread->caller_reading = has_frames ? (uint64_t)fresh.stack << 8 | fresh.flags : 0;
        thread->caller_read_ns = read_ns;
    }
    uint64_t reading = thread->caller_reading;
    sample->stack = (uint32_t)(reading >> 8);
    sample->flags |= (uint8_t)reading;
    return reading;
}

void sampler_add_callers(struct sampler *sampler, struct process *process, const struct sample_record *native,
                         bool (*may_have_moved)(uint32_t tid)) {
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
        if (read_caller(sampler, process, &sample))
            batch_add(sampler->batch, TABLE_SAMPLES, &sample, 1);
    }
}

void sampler_add_faults(struct sampler *sampler, uint32_t tid, uint64_t time_ns, uint64_t count, uint64_t kernel_ns) {
    struct page_fault_record row = {time_ns, kernel_ns, tid, (uint32_t)MIN(count, UINT32_MAX)};
    if (count && kernel_ns)
        batch_add(sampler->batch, TABLE_PAGE_FAULTS, &row, 1);
}

void sampler_add_schedstat(struct sampler *sampler, struct thread *thread, const struct schedstat *schedstat,
                          uint64_t time_ns) {
    struct schedstat_record row = {time_ns, schedstat->run_ns, schedstat->queued_ns, thread->link.id};
    batch_add(sampler->batch, TABLE_SCHEDSTATS, &row, 1);
    thread->schedstat_ns = time_ns;
}
