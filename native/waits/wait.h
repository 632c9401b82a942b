// Says what a blocked thread waits for, from its system call and the call's arguments.
//
// All of this folder is for the scanning thread only.
#pragma once

#include "target/tasks.h"

struct wait {
    enum reason_kind reason;
    uint32_t subject;
    // As in WAIT_OBJECTS.
    uint8_t flags;
    uint32_t peers;
    uint64_t timeout_ns, futex;
};

// Flags for a wait of which we cannot tell who may end it.
#define WAIT_FOR_ANYTHING (WAIT_OUTSIDE | WAIT_UNLISTED)

// `process` may be NULL.
struct wait classify_wait(const struct thread *thread, struct process *process, const struct blocked_call *call);
