// What the readers share about one process that holds an interpreter.
#pragma once

#include <stdatomic.h>
#include <time.h>

#include "cpython/layout.h"
#include "cpython/reader.h"
#include "cpython/threads.h"

#define PYTHON_RECENT_DESCRIPTORS 16

struct python_process {
    pid_t pid;
    uint32_t serial; // Tells processes apart in the readers' caches, where a pid could return.
    uint32_t version;
    _Atomic enum python_status status;
    bool is_forked;

    struct python_layout layout;
    uint64_t runtime;
    uint64_t eval_start, eval_end;
    uint32_t pthread_tid_offset;

    struct python_threads threads;

    // What we have learnt about asyncio: its set of weak references to tasks, and where a task has its coroutine.
    _Atomic uint64_t task_registry, registry_interpreter;
    _Atomic uint32_t task_coroutine_word;
    _Atomic bool has_few_tasks;
    // And about greenlets and libev: which words of their structs hold what.
    _Atomic uint32_t greenlet_frame_word, main_greenlet_word, ev_timers_word, ev_descriptors_word, ev_asyncs_word;
    // Those that last ended a wait of gevent's hub, or 0. They are still looked at when there is no time for all.
    _Atomic uint32_t recent_descriptors[PYTHON_RECENT_DESCRIPTORS], descriptors_noted;
};

static inline uint64_t python_now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}
