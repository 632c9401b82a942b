// What was noted during one wait of an event loop.
#pragma once

#include "cpython/reader_state.h"
#include "cpython/tasks.h"

struct task {
    uint64_t address; // First, for compare_addresses.
    uint64_t digest, deadline_ns;
    uint32_t first_frame, depth;
    int descriptor;
    enum python_rank rank;
    bool is_in_sleep;
    const struct task *parent;
};

struct python_await {
    enum python_scheduler scheduler;
    bool is_partial;
    uint64_t loop, loop_deadline_ns;
    uint64_t last_events; // Where epoll leaves its result, if the loop keeps that.
    struct python_frame *frames; // The thread's, and then each task's, innermost first.
    uint32_t thread_depth, frame_count, frame_capacity;
    size_t task_count;
    struct task tasks[]; // By rising address.
};

// Between these two, reads are cached and their cost is counted. Pass what the first returns to the second.
uint64_t python_begin_look(struct python_reader *reader, struct python_process *process);
void python_end_look(struct python_reader *reader, uint64_t start_cpu_ns);

// False unless the task or greenlet is suspended.
bool python_read_task(struct python_heap *heap, const struct python_await *await, const struct task *task,
                      struct python_chain *chain);
