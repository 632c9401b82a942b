// Reads the stack of a blocked thread. It stands still, so one read serves the whole wait.
#pragma once

#include "stacks/sampler.h"

struct block_reading {
    struct sample_record sample;
    struct wait_object_record object;
    uint32_t pid;
    uint64_t end_ns; // Of the read.
    struct python_await *await; // Set if the thread waits in an event loop.
};

struct block_reading read_block(struct sampler *sampler, struct thread *thread, const struct blocked_call *call,
                                uint64_t time_ns);

// Adds its rows to the recording.
void keep_block(struct sampler *sampler, const struct block_reading *reading);
// Adds the AWAITING sample, if one is due, once the block has ended. `resumed_ns` is 0 if it never did.
void finish_block(struct sampler *sampler, struct block_reading *reading, uint64_t resumed_ns);
// For a reading during which the thread turns out to have moved.
void discard_block(struct sampler *sampler, struct block_reading *reading);
