// The recorded threads and processes. Each change here also adds its row to TASKS.
//
// Any thread may call these functions, inside an epoch, and keep the results until it leaves. Finding takes
// no lock. What has ended can still be found for a while, since its samples may be waiting in a ring.
#pragma once

#include <sys/queue.h>

#include "base/namespaces.h"
#include "base/procfs.h"
#include "output/format.h"
#include "target/address_space.h"

#define RECENT_CALLERS 8
#define THREAD_STATE_BYTES 96
#define PROCESS_STATE_BYTES 32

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
    uint32_t inner_tid;  // In a nested pid namespace, the id that it knows itself by.
    char first_name[16]; // Empty if it was inherited.
    LIST_ENTRY(thread) siblings;
    _Atomic bool exited;
    _Atomic uint32_t last_child; // The process that it forked last.
    _Atomic uint64_t python_seen_ns;
    // The last reading of it for a pool thread: its node above its flags, or 0 without frames.
    _Atomic uint64_t caller_reading, caller_read_ns;
    _Atomic uint64_t page_faults; // Its total when that was last read.

    // For the scanning thread only.
    struct thread_files files;
    uint64_t schedstat_ns;

    _Alignas(8) char source_state[THREAD_STATE_BYTES];
};

// One program in one process: an exec makes a new one.
struct process {
    struct task_link link; // Its id is the pid.
    struct address_space space;
    uint64_t pid_namespace;           // 0 if it is the helper's.
    struct clock_offsets clock_leads; // Over the helper's clocks.
    LIST_HEAD(, thread) threads;
    _Atomic uint32_t thread_count;
    _Atomic uint32_t callers[RECENT_CALLERS]; // Threads that had Python frames lately.
    struct task_stat first_stat;               // What /proc first said of this program. Zeros if it was not asked.
    _Atomic bool met_unknown_code;            // Unwinding has failed, so mappings may be missing.
    bool has_descriptor_listing;              // For the scanning thread only.

    _Alignas(8) char source_state[PROCESS_STATE_BYTES];
};

// Each task has room for what only the source that records it knows. That starts as zeros. This defines
// `struct NAME *NAME(struct TASK *)`, where `task` is thread or process.
#define DEFINE_SOURCE_STATE(name, task) \
    static inline struct name *name(const struct task *owner) { return (void *)owner->source_state; } \
    _Static_assert(sizeof(struct name) <= sizeof((struct task *)0)->source_state, "tasks.h has too little room")

// Runs under the tasks' lock, when `creator` has forked `thread`.
typedef void fork_observer(struct thread *thread, const struct thread *creator, uint64_t time_ns);
// A source calls this before it starts. It clears what one that failed to start has left. `on_fork` may be NULL.
void tasks_begin_source(fork_observer *on_fork);

static inline uint64_t task_age_ns(const struct task_link *task, uint64_t time_ns) {
    return time_ns - MIN(time_ns, task->since_ns);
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

// Grows whenever a process starts, calls exec or ends.
uint64_t tasks_process_changes(void);
// Appends the pid of each live process, as a uint32_t.
void tasks_list_processes(struct buffer *pids);
// Appends a task_id for each live thread.
void tasks_list_threads(struct buffer *ids);
// Forgets what had ended before the previous call.
void tasks_expire(void);
