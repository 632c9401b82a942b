#include "sources/timer/samples.h"

#include "target/discover.h"

// Reading a process's mappings may take one part in this many of the time.
#define MAPPINGS_SHARE 30

// The target can write to the copy at any time, so a size is read only once.
static size_t size_up_to(const volatile uint32_t *size, size_t limit) {
    size_t value = *size;
    return MIN(value, limit);
}

static bool is_latest_program(const struct process *process) {
    return process == tasks_find_process(process->link.id, NEVER_NS);
}

// Nothing tells of a new library but a sample in it.
static void find_code_at(struct process *process, uint64_t pc) {
    static uint64_t repaid_ns;
    if (find_mapping(process->space.mappings, pc) || !is_latest_program(process) ||
        repaid_ns > now_ns() + SECOND_NS)
        return;
    uint64_t start_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
    discover_mappings(process->link.id);
    repaid_ns = MAX(repaid_ns, now_ns()) + MAPPINGS_SHARE * (clock_ns(CLOCK_THREAD_CPUTIME_ID) - start_ns);
}

// Returns the sample's flags.
static uint8_t name_python_frames(struct sampler *sampler, struct raw_sample *raw, const struct timer_sample *copy) {
    struct python_reading *reading = &raw->python;
    size_t count = size_up_to(&copy->python.count, TIMER_MAX_FRAMES);
    bool is_whole = true;
    if (!count)
        return 0;
    reading->result = python_name_frames(sampler->python, raw->process->space.python, copy->frames, count,
                                         &reading->stack, &is_whole);
    return (copy->python.holds_gil ? SAMPLE_HOLDS_GIL : 0) | (copy->python.is_collecting ? SAMPLE_COLLECTING : 0) |
           (is_whole ? 0 : SAMPLE_LATE);
}

static uint8_t read_python(struct sampler *sampler, struct raw_sample *raw, const struct timer_sample *copy) {
    struct python_process *python = raw->process->space.python;
    if (!python || !is_latest_program(raw->process))
        return 0;
    if (copy->python.result != PYTHON_COPIED || python_has_subinterpreters(python)) {
        uint8_t flags = sampler_read_python(sampler, raw);
        return flags | (raw->python.result == PYTHON_FRAMES ? SAMPLE_LATE : 0);
    }
    return name_python_frames(sampler, raw, copy);
}

void add_caller_sample(const struct sample_context *context, const struct timer_sample *copy) {
    struct raw_sample raw = {.time_ns = copy->time_ns, .tid = copy->tid, .process = context->process};
    if (!raw.process->space.python || !is_latest_program(raw.process))
        return;
    uint8_t flags = name_python_frames(context->sampler, &raw, copy);
    if (raw.python.result != PYTHON_FRAMES)
        return;
    context->callers->samples[context->callers->count++ % RECENT_CALLER_SAMPLES] = (struct sample_record){
        .time_ns = raw.time_ns,
        .tid = raw.tid,
        .stack = build_stack(context->sampler->builder, &raw).node,
        .cpu = NO_CPU,
        .source = SOURCE_CALLER,
        .flags = flags,
    };
}

static void add_callers(const struct sample_context *context, const struct sample_record *native) {
    for (size_t index = 0; index < MIN(context->callers->count, RECENT_CALLER_SAMPLES); index++) {
        struct sample_record sample = context->callers->samples[index];
        if (tick_at(sample.time_ns, context->tick_ns) != tick_at(native->time_ns, context->tick_ns) ||
            sample.tid == native->tid)
            continue;
        sample.time_ns = native->time_ns;
        sample.subject = native->tid;
        batch_add(context->sampler->batch, TABLE_SAMPLES, &sample, 1);
    }
}

void add_timer_sample(const struct sample_context *context, const struct timer_sample *copy) {
    struct sampler *sampler = context->sampler;
    struct raw_sample raw = {
        .time_ns = copy->time_ns,
        .tid = copy->tid,
        .process = context->process,
        .is_on_cpu = true,
        .has_registers = true,
        .registers = copy->registers,
        .stack = copy->stack,
        .stack_size = size_up_to(&copy->stack_size, TIMER_STACK_BYTES),
    };
    find_code_at(raw.process, raw.registers.pc);
    struct sample_record sample = {.time_ns = raw.time_ns, .tid = raw.tid, .cpu = NO_CPU, .source = SOURCE_TIMER};
    sample.flags = read_python(sampler, &raw, copy) | (copy->flags & (SAMPLE_AFTER_WAIT | SAMPLE_AFTER_PREEMPTION));
    sample.delay_us = sample.flags & SAMPLE_LATE ? delay_us_since(raw.time_ns) : 0;
    struct built_stack stack = build_stack(sampler->builder, &raw);
    sample.stack = stack.node;
    sample.flags |= leaf_code_follows_system_call(stack.leaf) ? SAMPLE_IN_SYSTEM_CALL : 0;
    batch_add(sampler->batch, TABLE_SAMPLES, &sample, 1);
    batch_add(sampler->batch, TABLE_CPU_CLOCKS, &(struct cpu_clock_record){raw.time_ns, copy->run_ns, raw.tid}, 1);
    sampler_add_faults(sampler, raw.tid, raw.time_ns, copy->faults, copy->kernel_ns);

    struct thread *thread = tasks_find_thread(raw.tid);
    if (raw.python.result == PYTHON_FRAMES && thread)
        thread->python_seen_ns = raw.time_ns;
    if (raw.python.result == PYTHON_NO_FRAMES && !leaf_code_follows_spin_hint(stack.leaf))
        add_callers(context, &sample);
}
