// Makes one interned stack of a thread's kernel, native and Python frames. One builder serves one thread.
#pragma once

#include "sources/perf/perf_record.h"
#include "target/tasks.h"

// What reading a thread's Python stack gave. All zeros stands for no Python frames.
struct python_reading {
    enum python_result result;
    struct python_stack stack;
};

// The thread whose stack is built.
struct stack_subject {
    struct process *process; // May be NULL.
    uint32_t tid;
    bool stands_still; // So its live stack may be read, past the end of any copy.
    struct python_reading python;
};

struct stack_builder;
struct stack_builder *stack_builder_new(void);

// Each returns the id of the innermost node, or 0 for an empty stack. Call them inside an epoch.
uint32_t build_sampled_stack(struct stack_builder *builder, const struct stack_subject *subject,
                             const struct perf_record *sample);
// With a pc of 0, the stack has Python frames alone.
uint32_t build_stack_at(struct stack_builder *builder, const struct stack_subject *subject, uint64_t pc,
                        uint64_t sp);

// Whether the last stack built was interrupted just after a spin hint.
bool stack_builder_saw_pause(const struct stack_builder *builder);
