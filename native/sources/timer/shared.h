// The memory that the preloaded library shares with the helper: one file, which no process keeps open.
//
// It starts with a directory, where a process claims a segment. The process then maps that segment alone, so one that
// drops its privileges cannot see another's stacks. The helper trusts none of it.
#pragma once

#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>

#include "base/raw_syscall.h"
#include "base/support.h"
#include "cpython/copied.h"
#include "output/format.h"
#include "unwind/arch.h"

// Ignored by default, so one that finds no handler does nothing. Few programs use it, and debuggers pass it on.
#define TIMER_SIGNAL SIGURG
#define TIMER_FILE_NAME "perflat-timer"

#define TIMER_MAX_PROCESSES 1024
#define TIMER_MAX_THREADS 4096 // Of one process.
#define TIMER_MAX_SAMPLES 1024 // That wait for the helper, in one process.
#define TIMER_MAX_EVENTS 2048
#define TIMER_MAX_OFFERS 16
#define TIMER_MAX_FRAMES 1100 // Past Python's default limit of recursion.
#define TIMER_STACK_BYTES (64 << 10)
#define TIMER_PAGE_BYTES (64 << 10) // The largest that Linux has.

struct timer_directory {
    uint64_t tick_ns, pid_namespace, time_namespace;
    uint32_t sample_capacity;
    _Atomic uint32_t ticks_per_sample;
    _Atomic uint32_t claims; // Counts them, so that the helper need not search.
    _Atomic uint32_t owners[TIMER_MAX_PROCESSES];
};

// A thread takes a free slot, fills it and marks it ready. The helper frees it. Nobody waits for anybody.
enum timer_slot { SLOT_FREE, SLOT_TAKEN, SLOT_READY };

struct timer_event {
    uint64_t time_ns, run_ns;
    uint32_t tid, creator_tid, index; // Into `threads`.
    bool is_farewell;
    char name[16];
};

struct timer_sample {
    uint64_t time_ns, run_ns;
    uint64_t faults, kernel_ns; // Since its last sample.
    uint32_t tid, stack_size;
    uint8_t flags;
    bool is_caller; // A Python thread's frames alone, which a thread without any has read.
    struct registers registers;
    struct python_copied python;
    struct python_raw_frame frames[TIMER_MAX_FRAMES];
    uint8_t stack[TIMER_STACK_BYTES];
};

struct timer_segment {
    // The process writes these, and the first ones before `has_begun`.
    uint64_t start_ns;
    uint32_t parent_pid;
    bool is_forked, was_loaded_late;
    _Atomic bool has_begun;
    _Atomic uint8_t cause; // A poll_cause: why the whole process is not sampled.
    _Atomic uint64_t lost_samples;
    struct {
        _Atomic uint32_t tid;
        _Atomic uint8_t cause;
    } threads[TIMER_MAX_THREADS];

    // The helper writes these.
    _Atomic uint32_t ticks_per_sample; // 0 ends the sampling for good.
    _Atomic bool has_recipe;
    struct python_recipe recipe;
    _Atomic uint32_t offered_tids[TIMER_MAX_OFFERS]; // Threads that a library that was loaded late has not seen born.

    _Atomic uint8_t event_slots[TIMER_MAX_EVENTS], sample_slots[TIMER_MAX_SAMPLES];
    struct timer_event events[TIMER_MAX_EVENTS];
    struct timer_sample samples[]; // As many as the directory says.
};

_Static_assert(sizeof(struct timer_directory) <= TIMER_PAGE_BYTES, "the first segment starts after a page");

static inline size_t timer_segment_bytes(size_t sample_capacity) {
    return roundup(sizeof(struct timer_segment) + sample_capacity * sizeof(struct timer_sample), TIMER_PAGE_BYTES);
}

static inline size_t timer_segment_offset(size_t index) {
    return TIMER_PAGE_BYTES + index * timer_segment_bytes(TIMER_MAX_SAMPLES);
}

// Ticks come at about the multiples of their length.
static inline uint64_t tick_at(uint64_t time_ns, uint64_t tick_ns) { return (time_ns + tick_ns / 2) / tick_ns; }

// Ids and times mean the same to the helper only within its own namespaces. 0 where there is no such link.
static inline uint64_t namespace_id(const char *link) {
    struct stat status = {0};
    RAW_SYSCALL(SYS_newfstatat, AT_FDCWD, link, &status, 0);
    return status.st_ino;
}

// The clock of any thread of the calling process, as pthread_getcpuclockid makes it.
#define TIMER_CLOCK_OF(tid) ((clockid_t)(~(uint32_t)(tid) << 3 | 6))

// Makes a timer that signals that thread alone, with `mark` as the signal's value. Returns its id, or minus the errno.
static inline int timer_create_for(clockid_t clock, uint32_t tid, void *mark) {
    struct {
        void *value;
        int signal, notify, tid, padding[11];
    } event = {mark, TIMER_SIGNAL, SIGEV_THREAD_ID, (int)tid, {0}}; // The kernel's sigevent. Each libc's differs.
    int id = 0, error = (int)RAW_SYSCALL(SYS_timer_create, clock, &event, &id);
    return error ? error : id;
}
