#include "sources/perf/timer_renewal.h"

#include <errno.h>
#include <sys/resource.h>

#include "base/totals.h"
#include "sources/perf/task_records.h"
#include "sources/perf/task_state.h"
#include "target/tasks.h"

#define LEAST_SAMPLES 8 // In one round.
#define MIXED_RATIO 4   // Expiries in user code and in the kernel are mixed if neither outnumbers the other by more.
#define MAX_TIMERS 16384
#define MAX_PAUSE_ROUNDS 256

static uint32_t attempt, pause_rounds, rounds_to_wait;
static bool is_prepared;

// The old timers are still open meanwhile, and /proc needs descriptors too.
static bool is_affordable(size_t timer_count) {
    struct rlimit limit;
    return timer_count <= MAX_TIMERS && getrlimit(RLIMIT_NOFILE, &limit) == 0 && timer_count <= limit.rlim_cur / 4;
}

static bool prepare(struct perf_events *events, const struct buffer *ids) {
    if (!is_affordable(ids->size / sizeof(struct task_id) * events->cpu_count))
        return false;
    attempt++;
    BUFFER_EACH(struct task_id, id, ids) {
        struct thread *thread = tasks_find_thread(id->tid);
        if (!perf_events_prepare_timers(events, id->tid) && errno != ESRCH)
            return false;
        if (thread)
            perf_thread(thread)->renewal_attempt = attempt;
    }
    return true;
}

static bool are_all_prepared(const struct buffer *ids) {
    BUFFER_EACH(struct task_id, id, ids) {
        const struct thread *thread = tasks_find_thread(id->tid);
        if (thread && perf_thread(thread)->renewal_attempt != attempt)
            return false;
    }
    return true;
}

static bool is_needed(struct perf_events *events) {
    uint64_t fixed = 0, bias_prone = 0, missed = 0;
    for (struct cpu_rings *cpu = events->cpus; cpu < events->cpus + events->cpu_count; cpu++) {
        fixed += atomic_exchange(&cpu->timers.fixed_samples, 0);
        bias_prone += atomic_exchange(&cpu->timers.bias_prone_samples, 0);
        missed += atomic_exchange(&cpu->timers.missed_samples, 0);
    }
    bool is_mixed = MIN(fixed, missed) >= MAX(LEAST_SAMPLES, MAX(fixed, missed) / MIXED_RATIO);
    return bias_prone >= LEAST_SAMPLES || is_mixed;
}

void timer_renewal_advance(struct perf_events *events) {
    bool is_wanted = is_needed(events);
    if (rounds_to_wait) {
        rounds_to_wait--;
        return;
    }
    if (!is_wanted && !is_prepared)
        return;
    struct buffer ids = {0};
    task_records_apply();
    tasks_list_threads(&ids);
    bool knows_all_threads = !totals.lost_task_records;
    if (is_prepared && knows_all_threads && are_all_prepared(&ids))
        perf_events_replace_timers(events);
    is_prepared = !is_prepared && knows_all_threads && prepare(events, &ids);
    if (!is_prepared) { // A program that keeps making threads is tried ever more seldom.
        perf_events_drop_prepared(events);
        rounds_to_wait = pause_rounds;
        pause_rounds = MIN(2 * pause_rounds + 1, MAX_PAUSE_ROUNDS);
    }
    buffer_free(&ids);
}
