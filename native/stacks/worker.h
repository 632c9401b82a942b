// What one of the helper's threads needs in order to turn a target thread into a sample.
#pragma once

#include "base/epoch.h"
#include "stacks/stack_builder.h"
#include "output/writer.h"

struct worker {
    struct epoch_guard *guard;
    struct batch *batch;
    struct stack_builder *builder;
    struct python_reader *python;
};

#define SCHEDSTAT_INTERVAL_NS (10 * MILLISECOND_NS)

static inline uint16_t delay_us_since(uint64_t time_ns) {
    uint64_t delay_us = (now_ns() - time_ns) / MICROSECOND_NS;
    return (uint16_t)MIN(delay_us, UINT16_MAX);
}

// It lasts as long as the helper.
void worker_init(struct worker *worker);

// Reads the thread's Python frames into `subject`, and returns the flags for its sample.
uint8_t worker_read_python(struct worker *worker, struct stack_subject *subject);
// Completes `sample` with the Python frames alone of its thread. False if that has none.
bool worker_read_python_sample(struct worker *worker, struct process *process, struct sample_record *sample);

// Adds a CALLER sample for each Python thread that a native thread may be working for.
void worker_add_callers(struct worker *worker, struct process *process, const struct sample_record *native);

// Adds a row to SCHEDSTATS.
void worker_add_schedstat(struct worker *worker, struct thread *thread, const struct schedstat *schedstat,
                          uint64_t time_ns);
