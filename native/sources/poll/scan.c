#include "sources/poll/scan.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/totals.h"
#include "sources/poll/affinity.h"
#include "sources/poll/task_state.h"
#include "sources/poll/watch.h"
#include "stacks/blocked.h"

// A thread that has slept this long is parked. Each scan looks at only a few of those, in turn.
#define PARKED_AFTER_NS (50 * MILLISECOND_NS)
#define PARKED_PER_SCAN 6
// An older process is asked this often whether it has a new name, program or library.
#define CHANGES_INTERVAL_NS (25 * MILLISECOND_NS)
#define SAMPLED_THREAD_SLACK 8 // One that a partner samples is asked all that so many times more seldom.
#define MAX_CONTROLS 4

struct polled_thread {
    TAILQ_ENTRY(polled_thread) queue;
    uint32_t tid;
    struct running_thread seen;
    char name[16];
    bool blocked, is_parked, has_said_farewell;
    bool is_sampled; // By the partner, when it was last found running.
    struct sample_record running; // This scan's sample, if it turns out to be running.
    struct blocked_call call;
    struct block_reading block;
    struct schedstat schedstat;
    uint64_t schedstat_ns;
    bool schedstat_is_written;
    uint64_t seen_ns; // When it was last found to have run.
    uint64_t alive_ns; // When it was last known to exist.
    uint64_t changes_due_ns;
};

TAILQ_HEAD(polled_queue, polled_thread);

static struct recording_plan plan;
static struct sampler sampler;
static struct polled_queue active = TAILQ_HEAD_INITIALIZER(active), parked = TAILQ_HEAD_INITIALIZER(parked);
static size_t parked_count;
static struct buffer running_threads; // Those that this scan polled.
static const struct scan_partner *partner;
static struct scan_result result;
static size_t controls_left;
static _Atomic bool sampling;
static _Atomic uint64_t period_ns;

static void write_schedstat(struct polled_thread *polled, struct thread *thread) {
    if (!polled->schedstat_is_written)
        sampler_add_schedstat(&sampler, thread, &polled->schedstat, polled->schedstat_ns);
    polled->schedstat_is_written = true;
}

static bool is_same_schedstat(const struct schedstat *before, const struct schedstat *now) {
    return now->turns && memcmp(before, now, sizeof *now) == 0;
}

static void sample_blocked(struct polled_thread *polled, struct thread *thread, const struct blocked_call *call,
                           uint64_t time_ns) {
    struct schedstat after = polled->schedstat;
    polled->block = read_block(&sampler, thread, call, time_ns);
    // If it moved during the read, the stack may be a mixture. The next scan reads it again.
    polled->blocked = proc_schedstat(&thread->files, &after) && after.turns == polled->schedstat.turns;
    if (!polled->blocked)
        polled->block.sample.flags |= SAMPLE_LATE;
    if (partner) {
        polled->block.sample.delay_us = polled->alive_ns ? delay_us_since(polled->alive_ns) : 0;
        batch_add(sampler.batch, TABLE_CPU_CLOCKS, &(struct cpu_clock_record){time_ns, after.run_ns, polled->tid}, 1);
        write_schedstat(polled, thread);
        partner->note_block(thread, call);
    }
    keep_block(&sampler, &polled->block);
    if (!polled->blocked)
        discard_block(&sampler, &polled->block);
}

static void read_running(struct polled_thread *polled, uint64_t time_ns) {
    if (polled->running.time_ns == time_ns)
        return;
    polled->running = (struct sample_record){
        .time_ns = time_ns,
        .tid = polled->tid,
        .cpu = NO_CPU,
        .delay_us = delay_us_since(time_ns),
        .source = SOURCE_POLLED,
    };
    struct process *process = tasks_find_process(polled->seen.pid, NEVER_NS);
    polled->seen.is_python = sampler_read_python_sample(&sampler, process, &polled->running);
}

static void sample_running(struct polled_thread *polled, struct thread *thread, uint64_t time_ns) {
    enum poll_cause cause = partner ? partner->why_poll(thread, polled->schedstat.run_ns) : POLL_NONE;
    polled->is_sampled = partner && (!cause || (cause == POLL_SILENT && polled->has_said_farewell));
    result.ready_count++;
    if (!sampling || (polled->is_sampled && !(controls_left && thread->python_seen_ns)))
        return;
    read_running(polled, time_ns);
    polled->running.subject = cause;
    if (polled->is_sampled) {
        polled->running.source = SOURCE_CONTROL;
        controls_left--;
    } else {
        buffer_append(&running_threads, &polled->seen, sizeof polled->seen);
        result.polled_count++;
    }
    batch_add(sampler.batch, TABLE_SAMPLES, &polled->running, 1);
}

static void update_schedstat(struct polled_thread *polled, const struct schedstat *schedstat, uint64_t time_ns) {
    polled->schedstat = *schedstat;
    polled->schedstat_ns = time_ns;
    polled->schedstat_is_written = false;
}

// Without scheduler statistics, only a different call shows that a blocked thread ran in between.
static bool is_in_same_call(const struct polled_thread *polled, const struct schedstat *schedstat,
                            const struct blocked_call *call) {
    return !schedstat->turns && schedstat->run_ns == polled->schedstat.run_ns &&
           memcmp(call, &polled->call, sizeof *call) == 0;
}

// Returns false once the thread has ended.
static bool poll_thread(struct polled_thread *polled, struct thread *thread, uint64_t time_ns) {
    struct schedstat schedstat;
    struct blocked_call call;
    totals.scan_reads++;
    if (thread->exited || (polled->blocked && !proc_schedstat(&thread->files, &schedstat)))
        return false;
    if (polled->blocked && is_same_schedstat(&polled->schedstat, &schedstat))
        return true;
    enum activity activity = proc_activity(&thread->files, &call);
    if (polled->blocked && activity == ACTIVITY_BLOCKED && is_in_same_call(polled, &schedstat, &call))
        return true;

    // What a thread runs after its last reading is lost at its exit, which matters most for a young one.
    uint64_t slack = polled->is_sampled && !polled->blocked ? SAMPLED_THREAD_SLACK : 1;
    uint64_t interval_ns = MIN(task_age_ns(&thread->link, time_ns) / 8, slack * SCHEDSTAT_INTERVAL_NS);
    bool is_due = time_ns - polled->schedstat_ns >= interval_ns;
    if (polled->blocked || ((is_due || activity != ACTIVITY_RUNNING) && proc_schedstat(&thread->files, &schedstat)))
        update_schedstat(polled, &schedstat, time_ns);
    finish_block(&sampler, &polled->block, time_ns);
    polled->blocked = false;
    polled->call = call;
    polled->seen_ns = time_ns;
    if (activity == ACTIVITY_GONE)
        return false;
    if (activity == ACTIVITY_RUNNING)
        sample_running(polled, thread, time_ns);
    if (time_ns >= polled->changes_due_ns || activity == ACTIVITY_BLOCKED) {
        poll_watch_changes(thread, polled->name, &polled->seen.cpu, time_ns);
        const struct process *process = tasks_find_process(thread->pid, NEVER_NS);
        polled->changes_due_ns = time_ns + MIN(task_age_ns(&process->link, time_ns) / 4, slack * CHANGES_INTERVAL_NS);
    }
    if (activity == ACTIVITY_BLOCKED)
        sample_blocked(polled, thread, &call, time_ns);
    return true;
}

static void forget(struct polled_thread *polled, struct thread *thread) {
    finish_block(&sampler, &polled->block, 0);
    if (thread) {
        write_schedstat(polled, thread);
        watched_thread(thread)->polled = NULL;
    }
    free(polled);
}

// Polls a thread that is in no queue, and puts it in the right one. Returns whether it has run or ended.
static bool poll_and_requeue(struct polled_thread *polled, uint64_t time_ns) {
    struct thread *thread = tasks_find_thread(polled->tid);
    if (!thread || !poll_thread(polled, thread, time_ns)) {
        tasks_exit(polled->tid, polled->has_said_farewell ? polled->alive_ns : time_ns);
        forget(polled, thread);
        return true;
    }
    if (time_ns - thread->schedstat_ns >= SCHEDSTAT_INTERVAL_NS)
        write_schedstat(polled, thread);
    polled->alive_ns = time_ns;
    polled->is_parked = time_ns >= polled->seen_ns + PARKED_AFTER_NS && polled->tid != plan.pids[0];
    if (!polled->is_parked) {
        TAILQ_INSERT_TAIL(&active, polled, queue);
    } else {
        TAILQ_INSERT_TAIL(&parked, polled, queue);
        parked_count++;
    }
    return polled->seen_ns == time_ns;
}

static struct polled_thread *pop(struct polled_queue *queue) {
    struct polled_thread *first = TAILQ_FIRST(queue);
    if (first)
        TAILQ_REMOVE(queue, first, queue);
    return first;
}

static struct polled_thread *add_thread(struct thread *thread) {
    struct polled_thread *polled = allocate(sizeof *polled);
    *polled = (struct polled_thread){.tid = thread->link.id, .seen.pid = thread->pid, .schedstat_is_written = true};
    memcpy(polled->name, thread->first_name, sizeof polled->name);
    TAILQ_INSERT_TAIL(&active, polled, queue);
    watched_thread(thread)->is_reported = true;
    return watched_thread(thread)->polled = polled;
}

static void add_new_threads(enum task_event event, uint64_t time_ns) {
    struct buffer tids = {0};
    poll_watch_births(&tids, event, time_ns);
    BUFFER_EACH(uint32_t, tid, &tids)
        add_thread(tasks_find_thread(*tid));
    buffer_free(&tids);
}

struct scan_result scan_run(uint64_t time_ns, bool with_controls) {
    running_threads.size = 0;
    result = (struct scan_result){0};
    controls_left = with_controls ? MAX_CONTROLS : 0;
    epoch_enter(sampler.guard);
    // Stacks come first. We may have displaced a pool thread, and its caller would soon be found waiting for it.
    for (struct polled_thread *polled = TAILQ_FIRST(&active); polled && sampling; polled = TAILQ_NEXT(polled, queue))
        if (!polled->blocked && !polled->is_sampled)
            read_running(polled, time_ns);
    add_new_threads(TASK_FORK, time_ns);
    size_t unvisited = parked_count;
    struct polled_queue due = TAILQ_HEAD_INITIALIZER(due);
    TAILQ_CONCAT(&due, &active, queue);
    for (struct polled_thread *polled; (polled = pop(&due));)
        poll_and_requeue(polled, time_ns);
    // A pool's threads wake together, so each one that is found awake pays for a look at more.
    size_t allowed = PARKED_PER_SCAN * period_ns / plan.period_ns; // Slower scans must notice one just as soon.
    for (; allowed && unvisited; allowed--, unvisited--) {
        parked_count--;
        if (poll_and_requeue(pop(&parked), time_ns))
            allowed += PARKED_PER_SCAN;
    }
    epoch_leave(sampler.guard);
    epoch_reclaim();
    totals.scans++;
    poll_choose_cpu(&running_threads, time_ns);
    return result;
}

struct sampler *scan_prepare(const struct recording_plan *wanted, const struct scan_partner *wanted_partner) {
    plan = *wanted;
    period_ns = plan.period_ns;
    partner = wanted_partner;
    tasks_begin_source(NULL);
    sampling = !plan.delayed;
    sampler_init(&sampler);
    return &sampler;
}

// However short its life, a launched command is in the recording. We learn of its exec before it has its name.
static void add_launched(uint32_t pid, uint64_t time_ns) {
    struct task_stat stat = {0};
    while (proc_task_stat(pid, pid, &stat) && !stat.code_address && !stat.exiting && now_ns() < time_ns + EXEC_WAIT_NS)
        usleep(100);
    tasks_exec(pid, time_ns, stat.name);
}

uint64_t scan_start(void) {
    uint64_t start_ns = now_ns();
    epoch_enter(sampler.guard);
    if (plan.launched)
        add_launched(plan.pids[0], start_ns);
    for (size_t index = 0; index < plan.pid_count; index++)
        discover_process(plan.pids[index], start_ns);
    add_new_threads(plan.launched ? TASK_FORK : TASK_PRESENT, start_ns);
    epoch_leave(sampler.guard);
    return plan.launched ? start_ns : now_ns(); // Reading a large program's mappings has taken a while.
}

void scan_set_period(uint64_t longer_ns) { period_ns = longer_ns; }

uint64_t scan_next_ns(uint64_t due_ns) { return next_scan_ns(due_ns, period_ns); }

void scan_start_sampling(void) { sampling = true; }

bool scan_is_sampling(void) { return sampling; }

void scan_finish(void) {
    epoch_enter(sampler.guard);
    TAILQ_CONCAT(&active, &parked, queue);
    for (struct polled_thread *polled; (polled = pop(&active));)
        forget(polled, tasks_find_thread(polled->tid));
    epoch_leave(sampler.guard);
}

void scan_note_running(struct thread *thread, uint64_t time_ns) {
    struct polled_thread *polled = watched_thread(thread)->polled;
    if (!watched_thread(thread)->is_reported)
        polled = add_thread(thread);
    if (!polled)
        return;
    polled->seen_ns = MAX(polled->seen_ns, time_ns);
    polled->alive_ns = MAX(polled->alive_ns, time_ns);
    if (polled->is_parked) {
        TAILQ_REMOVE(&parked, polled, queue);
        TAILQ_INSERT_TAIL(&active, polled, queue);
        polled->is_parked = false;
        parked_count--;
    }
}

void scan_note_farewell(struct thread *thread, uint64_t time_ns, uint64_t run_ns) {
    struct polled_thread *polled = watched_thread(thread)->polled;
    if (!polled)
        return;
    polled->has_said_farewell = true;
    if (time_ns > polled->schedstat_ns)
        update_schedstat(polled, &(struct schedstat){run_ns, polled->schedstat.queued_ns, 0}, time_ns);
}

void scan_note_change(struct thread *thread, uint64_t time_ns) {
    struct polled_thread *polled = watched_thread(thread)->polled;
    watched_process(tasks_find_process(thread->pid, NEVER_NS))->maps_due_ns = 0;
    if (polled)
        poll_watch_changes(thread, polled->name, &polled->seen.cpu, time_ns);
}
