// Reads the asyncio tasks of an event loop that is standing still.
#pragma once

#include "cpython/code.h"
#include "cpython/survey.h"

#define PYTHON_MAX_ANCESTORS 12
#define PYTHON_MAX_CHAIN 256
#define PYTHON_MAX_FRAME_BYTES 128
#define PYTHON_MAX_LOCALS 40

// Its tasks may be finished or of another loop. `hook` is a method of the loop.
void python_survey_asyncio(struct python_heap *heap, const struct python_thread *state, uint64_t hook,
                           struct python_survey *survey);

// A suspended task's coroutines, each awaiting the next, or a greenlet's frames.
struct python_chain {
    struct python_raw_frame frames[PYTHON_MAX_CHAIN]; // Outermost first, not resolved.
    size_t depth;
    bool lacks_root;
    uint64_t waiter;                    // The future at the end.
    uint64_t locals[PYTHON_MAX_LOCALS]; // Those of the innermost frame, followed by its value stack.
    size_t local_count;
    uint64_t digest; // Most likely changes when the task runs.
};

static inline void python_chain_clear(struct python_chain *chain) {
    chain->depth = chain->local_count = chain->waiter = chain->digest = 0;
    chain->lacks_root = false;
}

static inline void python_chain_digest(struct python_chain *chain, uint64_t word) {
    chain->digest = (chain->digest ^ word) * 0x9E3779B97F4A7C15 + (chain->digest >> 32);
}

// Adds a suspended coroutine and those that it awaits. False if that leaves the chain empty.
bool python_follow_awaits(struct python_heap *heap, uint64_t awaited, struct python_chain *chain);
// False unless the task is suspended on this loop.
bool python_read_chain(struct python_heap *heap, uint64_t task, uint64_t loop, struct python_chain *chain);

// The tasks that a chain waits for: directly, or through gather, wait, wait_for or a TaskGroup. Its frames
// must be resolved. Returns how many were written, and other futures may be among them.
size_t python_awaited_tasks(struct python_heap *heap, const struct python_chain *chain, uint64_t *tasks,
                            size_t capacity);

// When a TimerHandle is due, on CLOCK_MONOTONIC, or 0 if it does not say.
uint64_t python_timer_deadline_ns(struct python_heap *heap, uint64_t timer);
