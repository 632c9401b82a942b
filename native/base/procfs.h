// What /proc says about the target. Any of it may vanish between two calls.
#pragma once

#include "base/mapped_file.h"
#include "base/support.h"

// Reads the start of a file as a string. False if it cannot be read or is empty.
bool proc_read(char *text, size_t capacity, const char *path_format, ...) __attribute__((format(printf, 3, 4)));

struct task_stat {
    char name[16];
    char state;
    bool exiting;
    bool only_forked; // Its process has not called exec since the fork.
    uint32_t parent_pid;
    uint32_t cpu;    // Where it ran last.
    uint64_t cpu_ns; // In steps of a clock tick.
    uint64_t page_faults;
    uint64_t virtual_bytes, code_address, stack_address;
};

bool proc_task_stat(uint32_t pid, uint32_t tid, struct task_stat *stat);

// These append uint32_t ids.
void proc_list_threads(uint32_t pid, struct buffer *tids);
void proc_list_processes(struct buffer *pids);

// The id that the newest thread in our PID namespace got, or 0. `*kept_fd` starts as -1.
uint32_t proc_newest_id(int *kept_fd);
// 0 if there is no such thread.
uint32_t proc_process_of(uint32_t tid);

// True too if the thread is gone.
bool proc_blocks_signal(uint32_t pid, uint32_t tid, int number);

// Visits the executable mappings.
void proc_each_mapping(uint32_t pid, void (*visit)(void *context, const struct mapped_file *file), void *context);

// The files that are read again and again. They stay open while descriptors last.
struct thread_files {
    uint32_t pid, tid;
    int syscall_fd, schedstat_fd;
};

void thread_files_init(struct thread_files *files, uint32_t pid, uint32_t tid);
void thread_files_deinit(struct thread_files *files);

#define NO_SYSCALL (-1)      // It is blocked in a page fault.
#define UNKNOWN_SYSCALL (-2) // It is stopped, or we may not look.

struct blocked_call {
    long number;
    uint64_t arguments[6];
    uint64_t sp, pc; // 0 if unknown.
};

enum activity { ACTIVITY_RUNNING, ACTIVITY_BLOCKED, ACTIVITY_GONE };

// Running includes being ready to run. `call` is filled for a blocked thread.
enum activity proc_activity(struct thread_files *files, struct blocked_call *call);

struct schedstat {
    uint64_t run_ns, queued_ns;
    uint64_t turns; // How often it was given a CPU. 0 where the kernel keeps no such statistics.
};

bool proc_schedstat(struct thread_files *files, struct schedstat *totals);
