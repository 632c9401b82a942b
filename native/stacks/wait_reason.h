// Says what a blocked thread waits for, from its system call and the call's arguments.
#pragma once

#include "target/tasks.h"

struct wait {
    enum reason_kind reason;
    uint32_t subject;
};

// `process` may be NULL.
struct wait classify_wait(struct thread *thread, struct process *process, const struct blocked_call *call);
