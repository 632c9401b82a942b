// What the scans keep for each task.
#pragma once

#include "target/tasks.h"

struct watched_thread {
    struct polled_thread *polled; // NULL until the scans know of it, and once it has ended.
    bool is_reported;
    _Alignas(8) char partner_state[32]; // For the source that the scans work with.
};
DEFINE_SOURCE_STATE(watched_thread, thread);

struct watched_process {
    uint64_t mapped_bytes, maps_due_ns; // Its size when its mappings were last read, and when they may be again.
};
DEFINE_SOURCE_STATE(watched_process, process);
