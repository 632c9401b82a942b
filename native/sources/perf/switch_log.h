// Follows one CPU's context switches: writes their rows, and keeps the threads' states. Thread-safe.
#pragma once

#include "sources/perf/rates.h"
#include "sources/perf/ring.h"

// The last recorded thread to have had the CPU.
struct occupant {
    uint32_t pid, tid; // 0 if there is none, or after a loss.
    bool preempted;
    uint64_t in_ns, out_ns; // `out_ns` is 0 while it runs.
    // Its timer counts only its own time on this CPU: `counted_ns`, plus what it ran after `counted_until_ns`.
    uint64_t counted_ns, counted_until_ns;
};

// How long the occupant has run since its timer last fired, at the least.
static inline uint64_t occupant_run_ns(const struct occupant *occupant, uint64_t time_ns) {
    uint64_t until_ns = occupant->out_ns ? occupant->out_ns : time_ns;
    return occupant->counted_ns + until_ns - MIN(until_ns, occupant->counted_until_ns);
}

struct switch_log;
struct switch_log *switch_log_new(struct ring *ring, int cpu);

// Takes what the ring holds. Call it inside an epoch.
struct occupant switch_log_drain(struct switch_log *log);
// Notes that the thread's timer fired at `time_ns`, and returns the occupant.
struct occupant switch_log_note_expiry(struct switch_log *log, uint32_t tid, uint64_t time_ns);
// Notes that a thread of the helper worked on this CPU.
void switch_log_note_work(struct switch_log *log, uint64_t start_ns, uint64_t end_ns);

// Adds what has been counted since the last call.
void switch_log_take_turns(struct switch_log *log, struct cpu_turns *turns);

bool switch_log_has_blocked(const struct switch_log *log);
// Moves to `tids` the threads that have blocked, as uint32_t. Each stays `queued` until the caller clears that.
void switch_log_take_blocked(struct switch_log *log, struct buffer *tids);
// Writes what is held back. `lost_tail` says that records were dropped after the last one.
void switch_log_finish(struct switch_log *log, bool lost_tail);
