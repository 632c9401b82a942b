// What one of the helper's threads needs in order to turn a target thread into a sample.
#pragma once

#include "base/epoch.h"
#include "output/writer.h"
#include "stacks/builder.h"

struct sampler {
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
void sampler_init(struct sampler *sampler);

// Reads the thread's Python frames into `raw`, and returns the flags for its sample.
uint8_t sampler_read_python(struct sampler *sampler, struct raw_sample *raw);
// Completes `sample` with the Python frames alone of its thread. False if that has none.
bool sampler_read_python_sample(struct sampler *sampler, struct process *process, struct sample_record *sample);

// Adds a CALLER sample for each Python thread that a native thread may be working for. `may_have_moved`
// spares the reading of a thread whose stack the recording has already.
void sampler_add_callers(struct sampler *sampler, struct process *process, const struct sample_record *native,
                         bool (*may_have_moved)(uint32_t tid));

// Adds a row to PAGE_FAULTS, if there were any. `time_ns` is that of the thread's sample.
void sampler_add_faults(struct sampler *sampler, uint32_t tid, uint64_t time_ns, uint64_t count, uint64_t kernel_ns);

// Adds a row to SCHEDSTATS.
void sampler_add_schedstat(struct sampler *sampler, struct thread *thread, const struct schedstat *schedstat,
                          uint64_t time_ns);
