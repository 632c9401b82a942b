// The recorded threads and processes. Each change here also adds its row to TASKS.
//
// Any thread may call these functions, inside an epoch, and keep the results until it leaves. Finding takes
// no lock. What has ended can still be found for a while, since its samples may be waiting in a ring.
#pragma once

#include <sys/queue.h>

#include "target/address_space.h"
#include "output/format.h"
#include "base/procfs.h"

#define RECENT_CALLERS 8

struct task_id {
    uint32_t pid, tid;
};

struct task_link {
    uint32_t id;
    uint64_t since_ns;
    _Atomic(struct task_link *) next;
};

struct thread {
    struct task_link link; // Its id is the tid.
    uint32_t pid;
    char first_name[16]; // Empty if it was inherited.
    LIST_ENTRY(thread) siblings;
    _Atomic bool exited;
    _Atomic uint32_t last_child; // The process that it forked last.
    _Atomic uint64_t python_seen_ns;

    // Kept from the switch records, which different CPUs' rings give out of order.
    _Atomic uint64_t switched_in_ns, switched_out_ns, blocked_ns; // The latest of each.
    _Atomic uint64_t read_block_ns;              // The start of the block whose stack was read last.
    _Atomic uint64_t resumed_ns;                 // The end of that block, or NEVER_NS.
    _Atomic bool queued;                         // It is in a list that the slow tick will look at.

    // For attaching.
    _Atomic uint64_t attached_ns; // When it got events of its own, until its first switch record.
    _Atomic uint64_t covered_ns;  // What it creates after this inherits all our events. 0 if it may lack some.
    _Atomic bool maybe_doubled;   // It may have both inherited events and its own.

    uint32_t renewal_attempt; // The last that opened timers for it.

    // For the ticking thread only.
    struct thread_files files;
    uint64_t schedstat_ns;
    struct {
        int fd;
        uint64_t until_ns;
        uint32_t subject;
        uint8_t reason;
    } last_epoll;
    bool polled;
};

// One program in one process: an exec makes a new one.
struct process {
    struct task_link link; // Its id is the pid.
    struct address_space space;
    LIST_HEAD(, thread) threads;
    _Atomic uint32_t thread_count;
    _Atomic uint32_t callers[RECENT_CALLERS]; // Threads that had Python frames lately.
    _Atomic uint32_t last_sampled_tid;

    // For the poll backend, which gets no records of mappings or execs.
    struct task_stat last_stat;
    uint64_t mapped_bytes, maps_due_ns;
    _Atomic bool met_unknown_code;
};

static inline uint64_t task_age_ns(const struct task_link *task, uint64_t time_ns) {
    return time_ns - MIN(time_ns, task->since_ns);
}

static inline bool thread_is_blocked(const struct thread *thread) {
    return thread->blocked_ns > thread->switched_in_ns;
}

struct thread *tasks_find_thread(uint32_t tid);
// The program that ran in the process at that time. NEVER_NS gives the latest.
struct process *tasks_find_process(uint32_t pid, uint64_t time_ns);

// Adds a thread by a FORK or PRESENT row, unless it is known. A new process copies `copied_pid`'s code.
struct thread *tasks_add(const struct task_record *row, uint32_t copied_pid);
// Returns whether the process's main thread is new: it was unknown, or another thread has taken its id.
bool tasks_exec(uint32_t pid, uint64_t time_ns, const char *name);
void tasks_rename(uint32_t pid, uint32_t tid, uint64_t time_ns, const char *name);
void tasks_exit(uint32_t tid, uint64_t time_ns);
void tasks_map(uint32_t pid, const struct mapped_file *file, uint64_t time_ns);

// Applies a FORK, EXIT, COMM, MMAP or MMAP2 record, and ignores any other. Returns what tasks_exec returns.
bool tasks_apply(const struct perf_record *record);

// Appends the pid of each live process, as a uint32_t.
void tasks_list_processes(struct buffer *pids);
// Appends a task_id for each live thread.
void tasks_list_threads(struct buffer *ids);
// Forgets what had ended before the previous call.
void tasks_expire(void);
