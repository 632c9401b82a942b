// Copies a thread's Python frames. It calls nothing of the interpreter's, and reads through the kernel, which cannot
// fault: the thread may have been interrupted halfway through any change.
#pragma once

#include "sources/timer/shared.h"

// What is known of a thread's state in the main interpreter.
struct python_search {
    uint64_t pthread;
    struct python_thread state; // The likeliest. Its address is 0 if there is none.
    uint64_t searched_id;       // No other state up to this id is the thread's.
};

// Copies what is mapped of a range of this process's memory, and returns how much that is.
size_t read_own_memory(uint64_t address, void *buffer, size_t size);

// Call it before the thread is made. If Python makes it, its state is then the newest.
void python_search_from_birth(struct python_search *search);

// These fill `python` and `frames` of the sample. The second is for another thread, which may be running.
void python_copy_own_frames(struct python_search *search, struct python_snapshot *snapshot,
                            struct timer_sample *sample);
void python_copy_frames(struct python_search search, struct python_snapshot *snapshot, struct timer_sample *sample);
