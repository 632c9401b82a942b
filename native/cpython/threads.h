// Finds the thread states that belong to a kernel thread.
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#define PYTHON_MAX_INTERPRETERS 32
#define PYTHON_MAX_WATCHED 96
// A thread has one state for each interpreter that it has entered.
#define PYTHON_MAX_STATES_PER_THREAD 4

struct python_process;

struct python_thread {
    uint64_t address, interpreter, id;
    uint64_t gil;
    pid_t tid; // In the process's own PID namespace. 0 until a thread has taken the state over.
};

// The bytes that change when a state is added, as they were when the table was built.
struct python_watched {
    uint32_t count;
    struct python_watch {
        uint64_t address;
        size_t size;
        uint8_t bytes[24];
    } places[PYTHON_MAX_WATCHED];
};

struct python_threads {
    pthread_mutex_t lock;
    _Atomic uint64_t retry_due_ns; // Of a process whose memory was denied.
    struct python_thread *states;
    uint32_t count, capacity, count_after_full_scan;

    struct python_watched watched;
    bool is_stale;
    uint64_t refreshed_ns, full_scan_due_ns, full_scan_interval_ns;

    uint32_t interpreter_count;
    uint64_t gils[PYTHON_MAX_INTERPRETERS];

    pid_t inner_pid; // Differs from our own idea of it in a nested PID namespace. 0 until known.
    bool is_nested;
    struct python_tid_pair {
        pid_t outer, inner;
    } inner_tids[256];
};

// What the table held for one thread.
struct python_thread_states {
    struct python_thread states[PYTHON_MAX_STATES_PER_THREAD];
    uint32_t count;
    uint64_t complete_until_ns; // After this, refresh the table: the thread may be in a new subinterpreter.
};

void python_threads_init(struct python_threads *threads);
void python_threads_deinit(struct python_threads *threads);

// Looks at the table only.
void python_threads_find(struct python_process *process, pid_t tid, struct python_thread_states *found);

// Brings the table up to date, and says whether it may have changed. If not, that took one system call.
bool python_threads_refresh(struct python_process *process, uint64_t now_ns);

// Whether it is time to look for a first subinterpreter.
bool python_threads_are_due(struct python_process *process, uint64_t now_ns);

// Drops a state that turned out to have been freed.
void python_threads_forget(struct python_process *process, uint64_t address);
// A new process consents to being read only once it runs. Returns whether one that was denied is readable now.
bool python_threads_retry_denied(struct python_process *process);
