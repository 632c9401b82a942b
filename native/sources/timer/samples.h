// Turns what a signal handler copied into rows of the recording. Call these inside an epoch.
#pragma once

#include "sources/timer/shared.h"
#include "stacks/sampler.h"

#define RECENT_CALLER_SAMPLES 32

// The CALLER samples of one process's last few ticks. One thread of a pool copied them for all.
struct recent_callers {
    struct sample_record samples[RECENT_CALLER_SAMPLES];
    size_t count;
};

struct sample_context {
    struct sampler *sampler;
    struct process *process;
    struct recent_callers *callers;
    uint64_t tick_ns;
};

void add_caller_sample(const struct sample_context *context, const struct timer_sample *copy);
void add_timer_sample(const struct sample_context *context, const struct timer_sample *copy);
