// Reads the asyncio tasks of an event loop that is standing still.
#pragma once

#include "cpython/code.h"

#define PYTHON_MAX_TASKS 2048
#define PYTHON_MAX_CHAIN 64
#define PYTHON_MAX_LOCALS 40

// Finds tasks, which may be finished or of another loop. Returns more than PYTHON_MAX_TASKS if there are more.
size_t python_list_tasks(struct python_heap *heap, const struct python_thread *state, uint64_t loop, uint64_t *tasks);

// A suspended task's coroutines, each awaiting the next.
struct python_chain {
    struct python_raw_frame frames[PYTHON_MAX_CHAIN]; // Outermost first, not resolved.
    size_t depth;
    uint64_t waiter;                    // The future at the end.
    uint64_t locals[PYTHON_MAX_LOCALS]; // Those of the innermost frame, followed by its value stack.
    size_t local_count;
    uint64_t digest; // Most likely changes when the task runs.
};

// False unless the task is suspended on this loop.
bool python_read_chain(struct python_heap *heap, uint64_t task, uint64_t loop, struct python_chain *chain);

// The tasks that a chain waits for: directly, or through gather, wait, wait_for or a TaskGroup. Its frames
// must be resolved. Returns how many were written, and other futures may be among them.
size_t python_awaited_tasks(struct python_heap *heap, const struct python_chain *chain, uint64_t *tasks,
                            size_t capacity);

// When a TimerHandle is due, on CLOCK_MONOTONIC, or 0 if it does not say.
uint64_t python_timer_deadline_ns(struct python_heap *heap, uint64_t timer);
// The same for a loop's earliest timer.
uint64_t python_loop_deadline_ns(struct python_heap *heap, uint64_t loop);
