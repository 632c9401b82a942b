// Chooses the poller's CPU. For the polling thread only.
//
// Where no CPU is idle, a scan displaces a thread. If that is a pool thread, its caller runs on until it is
// read: it can enter a native call meanwhile, but not finish one. Short calls would look several points too
// long. So the poller then moves to the caller's CPU, where the stack stands still.
#pragma once

#include "base/support.h"

// A thread that this scan found running.
struct running_thread {
    uint32_t pid, cpu;
    bool is_python;
};

void poll_choose_cpu(const struct buffer *running_threads, uint64_t time_ns);
