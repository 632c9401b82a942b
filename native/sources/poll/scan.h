// A scan asks /proc which threads run, reads the stacks of those that have blocked, and the Python stacks of the rest.
// For one thread at a time.
#pragma once

#include "sources/backend.h"
#include "stacks/sampler.h"

// A source that samples running threads by itself. The scans then poll only those that it cannot.
struct scan_partner {
    // `run_ns` is the thread's CPU time at a recent moment.
    enum poll_cause (*why_poll)(struct thread *thread, uint64_t run_ns);
    void (*note_block)(struct thread *thread, const struct blocked_call *call);
};

struct scan_result {
    size_t ready_count, polled_count; // Of threads: those that run or could, and those of them that were polled.
};

// `partner` may be NULL. Returns the scans' sampler, which a partner on their thread may use too.
struct sampler *scan_prepare(const struct recording_plan *plan, const struct scan_partner *partner);
// Finds the tasks that there are, and returns when recording began.
uint64_t scan_start(void);
// Any thread may call this one.
void scan_set_period(uint64_t longer_ns);
// When the scan after the one at `due_ns` is due.
uint64_t scan_next_ns(uint64_t due_ns);
void scan_start_sampling(void);
bool scan_is_sampling(void);
// `with_controls` adds CONTROL samples of threads that the partner samples.
struct scan_result scan_run(uint64_t time_ns, bool with_controls);
void scan_finish(void);

// A partner tells of what it learns sooner. Call these inside an epoch.
void scan_note_running(struct thread *thread, uint64_t time_ns);
void scan_note_farewell(struct thread *thread, uint64_t time_ns, uint64_t run_ns);
// Looks now for its process's exec, and new mappings.
void scan_note_change(struct thread *thread, uint64_t time_ns);
