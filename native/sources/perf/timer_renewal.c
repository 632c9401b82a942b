#include "sources/perf/timer_renewal.h"

#include <errno.h>
#include <sys/resource.h>

#include "base/epoch.h"
#include "sources/perf/rates.h"
#include "sources/perf/task_records.h"
#include "sources/perf/task_state.h"

#define MAX_TIMERS 65536
// Each sample makes the kernel visit every timer that we opened on its CPU. A longer period pays for more.
#define MAX_THREADS_AT_FIRST_PERIOD 1024
#define MAX_PASSES 20
#define LONGEST_FORK_NS SECOND_NS // From copying the timers to giving its record.
#define SHORTEST_PAUSE_NS (50 * MILLISECOND_NS)
#define LONGEST_PAUSE_NS (30 * SECOND_NS)
#define PAUSE_PER_CPU_TIME 200

static struct {
    struct perf_events *events;
    struct epoch_guard *guard;
    pthread_t thread;
    struct wakeup wakeup;
    uint64_t first_period_ns;
    _Atomic uint64_t wanted_period_ns, unvaried_samples;
    _Atomic bool is_bias_seen, is_doubt_seen, is_refused, stopping;
    _Atomic bool has_begun; // Until the first renewal, every thread has the first timers.
    bool varies;
} renewal;

// The old timers are still open meanwhile, and /proc needs descriptors too.
static bool is_affordable(size_t thread_count, uint64_t period_ns) {
    struct rlimit limit;
    size_t timer_count = thread_count * renewal.events->cpu_count;
    return thread_count <= MAX_THREADS_AT_FIRST_PERIOD * period_ns / renewal.first_period_ns &&
           timer_count <= MAX_TIMERS && getrlimit(RLIMIT_NOFILE, &limit) == 0 && timer_count <= limit.rlim_cur / 4;
}

// One that was born meanwhile may have inherited some of the new timers. Readers drop what then comes twice.
static bool prepare_thread(struct thread *thread, uint64_t period_ns, uint64_t began_ns) {
    if (!perf_events_prepare_timers(renewal.events, thread->link.id, period_ns) && errno != ESRCH)
        return false;
    struct perf_thread *state = perf_thread(thread);
    state->maybe_doubled = state->has_doubtful_timers = thread->link.since_ns > began_ns;
    renewal.is_doubt_seen |= state->has_doubtful_timers;
    state->may_be_forking = true;
    state->timers_ns = now_ns();
    return true;
}

// Goes over the threads until it finds none that has neither got the new timers nor inherited them.
static bool prepare_all(uint64_t period_ns) {
    uint64_t began_ns = now_ns();
    struct buffer ids = {0};
    bool succeeded = true, found_more = true;
    for (int pass = 0; succeeded && found_more; pass++) {
        found_more = false;
        ids.size = 0;
        task_records_apply();
        tasks_list_threads(&ids);
        succeeded = pass < MAX_PASSES && is_affordable(ids.size / sizeof(struct task_id), period_ns);
        BUFFER_EACH(struct task_id, id, &ids) {
            struct thread *thread = tasks_find_thread(id->tid);
            if (!succeeded || !thread || perf_thread(thread)->timers_ns >= began_ns)
                continue;
            found_more = true;
            succeeded = !renewal.stopping && prepare_thread(thread, period_ns, began_ns);
        }
    }
    buffer_free(&ids);
    return succeeded;
}

static bool is_any_in_doubt(void) {
    struct buffer ids = {0};
    bool found = false;
    tasks_list_threads(&ids);
    BUFFER_EACH(struct task_id, id, &ids) {
        const struct thread *thread = tasks_find_thread(id->tid);
        found |= thread && (!perf_thread(thread)->timers_ns || perf_thread(thread)->has_doubtful_timers);
    }
    buffer_free(&ids);
    return found;
}

// Returns whether there was anything to try.
static bool renew_if_needed(void) {
    uint64_t period_ns = renewal.wanted_period_ns;
    bool is_bias_seen = atomic_exchange(&renewal.is_bias_seen, false);
    bool is_in_doubt = atomic_exchange(&renewal.is_doubt_seen, false) && is_any_in_doubt();
    if (period_ns == renewal.events->period_ns && !is_bias_seen && !is_in_doubt)
        return false;
    renewal.varies |= is_bias_seen;
    renewal.has_begun = true;
    renewal.is_refused = !prepare_all(period_ns);
    if (renewal.is_refused) {
        perf_events_drop_prepared(renewal.events);
        return true;
    }
    perf_events_replace_timers(renewal.events, period_ns, renewal.varies);
    rates_note_period(period_ns);
    return true;
}

// A program that keeps making threads is served ever more seldom.
static void *run(void *unused) {
    uint64_t pause_ns = 0, allowed_ns = 0;
    while (!renewal.stopping) {
        wakeup_wait_until(&renewal.wakeup, now_ns() < allowed_ns ? allowed_ns : NEVER_NS);
        uint64_t time_ns = now_ns(), cpu_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
        if (time_ns < allowed_ns || renewal.stopping)
            continue;
        epoch_enter(renewal.guard);
        bool has_tried = renew_if_needed();
        epoch_leave(renewal.guard);
        if (!has_tried)
            continue;
        cpu_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_ns;
        pause_ns = time_ns > allowed_ns + pause_ns ? SHORTEST_PAUSE_NS : 2 * pause_ns;
        pause_ns = MIN(MAX(pause_ns, PAUSE_PER_CPU_TIME * cpu_ns), LONGEST_PAUSE_NS);
        allowed_ns = now_ns() + pause_ns;
    }
    return unused;
}

void timer_renewal_start(struct perf_events *events) {
    renewal.events = events;
    renewal.wanted_period_ns = renewal.first_period_ns = events->period_ns;
    renewal.guard = epoch_guard_new();
    renewal.thread = start_thread(run, NULL);
}

void timer_renewal_stop(void) {
    renewal.stopping = true;
    wakeup_send(&renewal.wakeup);
    if (renewal.events)
        pthread_join(renewal.thread, NULL);
}

void timer_renewal_set_period(uint64_t period_ns) {
    renewal.wanted_period_ns = period_ns;
    if (renewal.events && period_ns != renewal.events->period_ns)
        wakeup_send(&renewal.wakeup);
}

void timer_renewal_vary(uint32_t sample_count) {
    renewal.unvaried_samples += renewal.is_refused * sample_count;
    if (!atomic_exchange(&renewal.is_bias_seen, true))
        wakeup_send(&renewal.wakeup);
}

// A fork copies the timers well before it gives its record. So the first one after a renewal may have missed them.
void timer_renewal_inherit(struct thread *thread, const struct thread *creator, uint64_t time_ns) {
    struct perf_thread *state = perf_thread(thread), *inherited = perf_thread(creator);
    uint64_t timers_ns = inherited->timers_ns;
    if (!timers_ns)
        return;
    bool is_later = time_ns > timers_ns;
    bool is_first = is_later && atomic_exchange(&inherited->may_be_forking, false);
    state->timers_ns = is_later ? timers_ns : 0;
    state->has_doubtful_timers =
        !is_later || inherited->has_doubtful_timers || (is_first && time_ns < timers_ns + LONGEST_FORK_NS);
    if (state->has_doubtful_timers)
        timer_renewal_check_threads();
}

void timer_renewal_check_threads(void) {
    if (renewal.has_begun && !atomic_exchange(&renewal.is_doubt_seen, true))
        wakeup_send(&renewal.wakeup);
}

uint64_t timer_renewal_unvaried_samples(void) { return renewal.unvaried_samples; }
