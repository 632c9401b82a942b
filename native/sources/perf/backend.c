// Records through perf events: a reader on each CPU, and the off-CPU scan.
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/totals.h"
#include "sources/backend.h"
#include "sources/perf/off_cpu_scan.h"
#include "sources/perf/rates.h"
#include "sources/perf/task_records.h"
#include "sources/perf/task_state.h"
#include "sources/perf/timer_renewal.h"
#include "target/discover.h"

#define MAX_ATTACH_ROUNDS 20
// A fork copies the events well before it gives its record. One that ends this soon may have missed some.
#define FORK_DURATION_NS (2 * MILLISECOND_NS)

static struct recording_plan plan;
static struct perf_events events;
static struct cpu_readers readers;
static struct sampler sampler; // The main thread's.

static bool is_root(uint32_t pid) {
    for (size_t index = 0; index < plan.pid_count; index++)
        if (plan.pids[index] == pid)
            return true;
    return false;
}

// Returns false with errno set if recording cannot go on.
static bool attach_thread(struct thread *thread, bool is_first_round) {
    struct perf_thread *state = perf_thread(thread);
    state->attached_ns = now_ns();
    state->maybe_doubled = !is_first_round;
    bool followed = perf_events_follow(&events, thread->link.id, plan.delayed ? 0 : FOLLOW_WITH_SAMPLES);
    state->covered_ns = now_ns() + FORK_DURATION_NS;
    if (followed)
        return true;
    bool is_denied_descendant = (errno == EACCES || errno == EPERM) && !is_root(thread->pid);
    if (errno != ESRCH && !is_denied_descendant)
        return false;
    totals.escaped_processes += is_denied_descendant && thread->link.id == thread->pid;
    if (errno == ESRCH)
        tasks_exit(thread->link.id, now_ns());
    return true;
}

// A thread that is born meanwhile may have inherited all the events, some or none. Its fork record tells
// the first case from the others, which get events of their own. Readers drop what then comes twice.
static bool attach_tree(void) {
    struct buffer ids = {0};
    for (size_t index = 0; index < plan.pid_count; index++)
        discover_process(plan.pids[index], now_ns());
    bool succeeded = true, found_more = true;
    for (int round = 0; succeeded && found_more && round < MAX_ATTACH_ROUNDS; round++) {
        found_more = false;
        ids.size = 0;
        list_tree(&ids);
        BUFFER_EACH(struct task_id, id, &ids) {
            task_records_apply();
            struct thread *thread = discover_thread(*id, TASK_PRESENT, now_ns());
            if (!thread || perf_thread(thread)->covered_ns)
                continue;
            found_more = true;
            if (!(succeeded = attach_thread(thread, round == 0)))
                break;
        }
    }
    buffer_free(&ids);
    return succeeded;
}

// Sleeping threads give no record, and running ones none until they leave the CPU.
static void survey_attached(void) {
    struct buffer ids = {0};
    tasks_list_threads(&ids);
    BUFFER_EACH(struct task_id, id, &ids) {
        struct thread *thread = tasks_find_thread(id->tid);
        struct blocked_call call;
        struct schedstat schedstat;
        uint64_t time_ns = now_ns();
        if (id->tid == id->pid) // Whatever it mapped before its events were on.
            discover_mappings(id->pid);
        if (proc_schedstat(&thread->files, &schedstat))
            sampler_add_schedstat(&sampler, thread, &schedstat, time_ns);
        enum activity activity = proc_activity(&thread->files, &call);
        if (activity == ACTIVITY_BLOCKED)
            off_cpu_scan_add_sleeper(thread, time_ns);
        if (activity == ACTIVITY_GONE) {
            task_records_apply();
            tasks_exit(id->tid, time_ns);
        }
    }
    buffer_free(&ids);
    EACH_READER(reader, &readers) // Preempting a running thread gives the record that shows where it is.
        cpu_reader_wake(reader);
}

static void inherit_events(struct thread *thread, const struct thread *creator, uint64_t time_ns) {
    const struct perf_thread *inherited = perf_thread(creator);
    if (inherited->covered_ns && time_ns > inherited->covered_ns)
        perf_thread(thread)->covered_ns = time_ns;
    perf_thread(thread)->maybe_doubled = inherited->maybe_doubled;
    timer_renewal_inherit(thread, creator, time_ns);
}

static const char *prepare(struct recording_plan *wanted) {
    plan = *wanted;
    tasks_begin_source(inherit_events);
    const char *failed_step = perf_events_init(&events, plan.period_ns);
    if (!failed_step) {
        sampler_init(&sampler);
        task_records_start(&events);
        rates_start(plan.period_ns);
        readers.sampling = !plan.delayed;
        cpu_readers_start(&readers, &events);
        epoch_enter(sampler.guard);
        unsigned launch_flags = FOLLOW_FROM_EXEC | (plan.delayed ? 0 : FOLLOW_WITH_SAMPLES);
        if (!(plan.launched ? perf_events_follow(&events, plan.pids[0], launch_flags) : attach_tree()))
            failed_step = "follow";
        epoch_leave(sampler.guard);
    }
    int error = errno;
    if (failed_step && readers.count)
        cpu_readers_stop(&readers);
    if (failed_step)
        perf_events_deinit(&events);
    errno = error;
    return failed_step;
}

// The exec closes the child's descriptors, which is how we learn of it, about when it gives its record.
static uint64_t await_exec_record(void) {
    uint64_t start_ns = now_ns();
    for (task_records_apply(); !task_records_first_exec_ns(); task_records_apply()) {
        if (totals.escaped_processes || now_ns() - start_ns > EXEC_WAIT_NS) { // It is a set-user-ID program.
            totals.escaped_processes = 1;
            discover_thread((struct task_id){plan.pids[0], plan.pids[0]}, TASK_PRESENT, start_ns);
            return start_ns;
        }
        usleep(200);
    }
    return task_records_first_exec_ns();
}

static uint64_t start(void) {
    epoch_enter(sampler.guard);
    if (!plan.launched)
        survey_attached();
    uint64_t start_ns = plan.launched ? await_exec_record() : now_ns();
    epoch_leave(sampler.guard);
    off_cpu_scan_start(&readers, plan.pids[0]);
    if (!plan.delayed)
        timer_renewal_start(&events);
    return start_ns;
}

static void start_sampling(void) {
    perf_events_switch(&events, STREAM_SAMPLES, true);
    readers.sampling = true;
    timer_renewal_start(&events);
}

static void total_losses(void) {
    totals.lost_samples = perf_events_lost(&events, STREAM_SAMPLES);
    totals.lost_switches = perf_events_lost(&events, STREAM_SWITCHES);
    totals.lost_task_records = perf_events_lost(&events, STREAM_TASKS);
}

static void tidy(void) {
    total_losses();
    struct cpu_turns turns = {0};
    EACH_READER(reader, &readers)
        switch_log_take_turns(reader->log, &turns);
    timer_renewal_set_period(rates_choose_period_ns(turns));
    tasks_expire();
}

static void stop(void) {
    timer_renewal_stop();
    writer_write_meta("{\"unvaried_samples\":%" PRIu64 "}", timer_renewal_unvaried_samples());
    perf_events_switch(&events, STREAM_SAMPLES, false);
    readers.sampling = false;
    off_cpu_scan_stop();
    perf_events_switch(&events, STREAM_SWITCHES, false);
    perf_events_switch(&events, STREAM_TASKS, false);
    perf_events_switch(&events, STREAM_WAKE_UPS, false);
    cpu_readers_stop(&readers);

    uint64_t *reported = allocate(events.cpu_count * sizeof *reported);
    for (size_t index = 0; index < events.cpu_count; index++)
        reported[index] = events.cpus[index].rings[STREAM_SWITCHES].lost_count;
    perf_events_count_losses(&events);
    for (size_t index = 0; index < events.cpu_count; index++)
        switch_log_finish(readers.each[index].log,
                          events.cpus[index].rings[STREAM_SWITCHES].lost_count > reported[index]);
    free(reported);
    total_losses();
    perf_events_deinit(&events);
}

static unsigned capabilities(void) {
    return CAPABILITY_SWITCHES | CAPABILITY_INSTRUCTION_ADDRESSES | CAPABILITY_MISSED_SAMPLES |
           (events.kernel_samples ? CAPABILITY_KERNEL_FRAMES : 0) | (events.follows_wake_ups ? CAPABILITY_WAKERS : 0);
}

const struct backend perf_backend = {"perf", prepare, start, start_sampling, tidy, stop, capabilities, rates_wish_period};
