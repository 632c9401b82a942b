// What a source saw of one thread at one moment. Every source gives this to the stack builder.
#pragma once

#include <string.h>

#include "target/tasks.h"

// What reading a thread's Python stack gave. All zeros stands for no Python frames.
struct python_reading {
    enum python_result result;
    struct python_stack stack;
};

// Code addresses, innermost first, as 64-bit words at any alignment.
struct address_list {
    const void *words;
    size_t count;
};

static inline uint64_t address_at(struct address_list list, size_t index) {
    uint64_t address;
    memcpy(&address, (const char *)list.words + index * sizeof address, sizeof address);
    return address;
}

// A source leaves zero whatever it cannot see. The pointers need to last only until the stack is built.
struct raw_sample {
    uint64_t time_ns;
    uint32_t tid;
    struct process *process; // May be NULL.
    bool is_on_cpu;          // Its innermost frame is an interrupted instruction.
    bool stands_still;       // So its live stack may be read, past the end of any copy.

    bool has_registers;
    struct registers registers; // Of user code.
    const void *stack;          // A copy, from the sp upwards.
    uint64_t stack_size;

    // Frames that the source has walked itself. The user's count only without registers.
    struct address_list kernel_frames, user_frames;
    struct python_reading python;
};
