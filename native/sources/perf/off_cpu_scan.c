#include "sources/perf/off_cpu_scan.h"

#include <sched.h>
#include <string.h>

#include "base/totals.h"
#include "sources/perf/rates.h"
#include "sources/perf/task_records.h"
#include "sources/perf/task_state.h"
#include "sources/perf/timer_renewal.h"
#include "stacks/blocked.h"
#include "target/discover.h"

#define PAUSE_NS (100 * MILLISECOND_NS)
// A pause can miss a short wait. After this many scans that found none, such waits are too rare to matter.
#define QUIET_SCANS 16
// The pace changes no sooner than this, so that a wait's chance of being read does not depend on those before it.
#define PACE_SCANS 32
// Reading blocks may take this share of each CPU, and of half a CPU in all, plus what quiet times have saved.
// The share falls as the scans slow down.
#define PERCENT_PER_CPU 3
#define MAX_PERCENT 50
#define MAX_CREDIT_NS (20 * (int64_t)MILLISECOND_NS)
#define MAX_READ_NS MILLISECOND_NS // In one scan, since it keeps a target thread off its CPU.
#define FREE_READS 2                // In one scan, whatever the credit.
#define RUNNING_CLOCK_INTERVAL_NS (50 * MILLISECOND_NS)
#define RECOVERY_INTERVAL_NS (200 * MILLISECOND_NS)

static struct {
    struct cpu_readers *readers;
    uint32_t root_tid;
    struct sampler sampler;
    pthread_t thread;
    _Atomic bool stopping;
    struct buffer queue;    // The tids that have blocked since they were last looked at, oldest first.
    struct buffer unproven; // Block readings of this scanner.
    struct buffer awaiting; // Block readings of event loops that still wait.
    int64_t credit_ns;
    uint64_t recovery_due_ns;
    unsigned quiet_scans;
    unsigned paced_scans, displacing_scans; // Since the pace was last set.
} scanner;

void off_cpu_scan_add_sleeper(struct thread *thread, uint64_t time_ns) {
    struct perf_thread *state = perf_thread(thread);
    uint64_t never_blocked = 0;
    if (!state->switched_in_ns)
        atomic_compare_exchange_strong(&state->blocked_ns, &never_blocked, time_ns);
    if (!atomic_exchange(&state->queued, true))
        buffer_append(&scanner.queue, &thread->link.id, sizeof thread->link.id);
}

// A thread that never blocks is never visited. Its CPU clock is what shows the time that a hypervisor stole from it.
static void read_running_clock(uint32_t tid, uint64_t time_ns) {
    struct thread *thread = tid ? tasks_find_thread(tid) : NULL;
    struct schedstat schedstat;
    if (!thread || thread->exited || time_ns < thread->schedstat_ns + RUNNING_CLOCK_INTERVAL_NS)
        return;
    if (task_age_ns(&thread->link, time_ns) >= RUNNING_CLOCK_INTERVAL_NS && proc_schedstat(&thread->files, &schedstat))
        sampler_add_schedstat(&scanner.sampler, thread, &schedstat, now_ns());
}

// Returns whether we have taken a recorded thread's place on this CPU.
static bool drain_switches(uint64_t time_ns, int cpu) {
    bool is_displacing = false;
    EACH_READER(reader, scanner.readers) {
        struct occupant occupant = switch_log_drain(reader->log);
        if (reader->rings->cpu == cpu)
            is_displacing = occupant.preempted && time_ns < occupant.out_ns + MILLISECOND_NS;
        switch_log_take_blocked(reader->log, &scanner.queue);
        wake_log_drain(reader->wake_ups);
        cpu_reader_check(reader, &occupant, time_ns);
        read_running_clock(occupant.tid, time_ns);
    }
    return is_displacing;
}

// `resumed_ns` is the end of the block read last, so a thread's next block is read only after this.
static void finish_awaits(bool is_last_scan) {
    size_t kept = 0;
    BUFFER_EACH(struct block_reading, reading, &scanner.awaiting) {
        const struct thread *thread = tasks_find_thread(reading->sample.tid);
        uint64_t resumed_ns = thread ? perf_thread(thread)->resumed_ns : NEVER_NS;
        if (resumed_ns != NEVER_NS || is_last_scan || !thread || thread->exited)
            finish_block(&scanner.sampler, reading, resumed_ns == NEVER_NS ? 0 : resumed_ns);
        else
            ((struct block_reading *)scanner.awaiting.bytes)[kept++] = *reading;
    }
    scanner.awaiting.size = kept * sizeof(struct block_reading);
}

// Returns false if the thread must be looked at again.
static bool visit(struct thread *thread) {
    struct perf_thread *state = perf_thread(thread);
    uint64_t time_ns = now_ns(), blocked_ns = state->blocked_ns;
    struct schedstat schedstat;
    struct blocked_call call;
    totals.scan_reads++;
    bool is_unread = blocked_ns > state->switched_in_ns && blocked_ns != state->read_block_ns;
    // Totals on both sides of a wait say how long before its end the thread was woken.
    if ((is_unread || time_ns - thread->schedstat_ns >= SCHEDSTAT_INTERVAL_NS) &&
        proc_schedstat(&thread->files, &schedstat))
        sampler_add_schedstat(&scanner.sampler, thread, &schedstat, time_ns);
    if (!is_unread || proc_activity(&thread->files, &call) != ACTIVITY_BLOCKED)
        return true;
    BUFFER_EACH(struct block_reading, earlier, &scanner.awaiting)
        if (earlier->sample.tid == thread->link.id)
            return false;
    state->read_block_ns = blocked_ns;
    state->resumed_ns = NEVER_NS;
    struct block_reading reading = read_block(&scanner.sampler, thread, &call, time_ns);
    buffer_append(&scanner.unproven, &reading, sizeof reading);
    return true;
}

static void visit_queued(uint32_t tid, struct buffer *again) {
    struct thread *thread = tasks_find_thread(tid);
    if (thread && atomic_exchange(&perf_thread(thread)->queued, false) && !thread->exited && !visit(thread) &&
        !atomic_exchange(&perf_thread(thread)->queued, true))
        buffer_append(again, &tid, sizeof tid);
}

// The root thread comes first and costs no credit, as most of a program's waiting is charged to its stack.
static void visit_queue(void) {
    struct buffer again = {0};
    visit_queued(scanner.root_tid, &again);

    int64_t earned_ns = FIRST_SCAN_INTERVAL_NS * (int64_t)MIN(PERCENT_PER_CPU * scanner.readers->count, MAX_PERCENT) / 100;
    scanner.credit_ns = MIN(scanner.credit_ns + earned_ns, MAX_CREDIT_NS);
    uint64_t start_ns = now_ns(), deadline_ns = start_ns + MIN((uint64_t)scanner.credit_ns, MAX_READ_NS);
    size_t free_until = scanner.unproven.size + FREE_READS * sizeof(struct block_reading);
    size_t count = scanner.queue.size / sizeof(uint32_t), done = 0;
    uint32_t *tids = scanner.queue.bytes;
    while (done < count && (scanner.unproven.size < free_until || now_ns() < deadline_ns))
        visit_queued(tids[done++], &again);
    int64_t spent_ns = (int64_t)MIN(now_ns() - start_ns, 2 * MAX_READ_NS); // More is time without a CPU.
    scanner.credit_ns = MAX(scanner.credit_ns - spent_ns, 0);

    scanner.queue.size -= done * sizeof *tids;
    if (done)
        memmove(tids, tids + done, scanner.queue.size);
    buffer_append(&scanner.queue, again.bytes, again.size);
    buffer_free(&again);
}

// A reading counts if the switch records, drained after it, show that the thread slept all through it.
static void prove_readings(void) {
    BUFFER_EACH(struct block_reading, reading, &scanner.unproven) {
        const struct perf_thread *state = perf_thread(tasks_find_thread(reading->sample.tid));
        if (state->resumed_ns < reading->end_ns ||
            (state->resumed_ns == NEVER_NS && state->switched_in_ns > state->read_block_ns)) {
            discard_block(&scanner.sampler, reading);
            continue;
        }
        keep_block(&scanner.sampler, reading);
        if (reading->await)
            buffer_append(&scanner.awaiting, reading, sizeof *reading);
    }
    scanner.unproven.size = 0;
}

// What lost task records would have said: who has exited or called exec, who is new, and what is mapped.
static void recover_tasks(void) {
    struct buffer ids = {0};
    tasks_list_threads(&ids);
    BUFFER_EACH(struct task_id, id, &ids) {
        struct task_stat stat;
        if (!proc_task_stat(id->pid, id->tid, &stat) || stat.state == 'Z') {
            task_records_apply();
            tasks_exit(id->tid, now_ns());
        }
    }
    ids.size = 0;
    list_tree(&ids);
    task_records_apply();
    BUFFER_EACH(struct task_id, id, &ids)
        if (discover_thread(*id, TASK_PRESENT, now_ns()) && id->tid == id->pid)
            discover_mappings(id->pid);
    buffer_free(&ids);
}

// On an idle CPU a scan costs the program nothing, so there it keeps its pace however far the rate has fallen.
static void set_pace(bool is_displacing) {
    scanner.displacing_scans += is_displacing;
    if (++scanner.paced_scans < PACE_SCANS)
        return;
    rates_note_crowding(2 * scanner.displacing_scans > PACE_SCANS);
    scanner.paced_scans = scanner.displacing_scans = 0;
}

static void run_scan(bool is_last) {
    uint64_t start_ns = now_ns();
    int cpu = sched_getcpu();
    epoch_enter(scanner.sampler.guard);
    task_records_apply();
    set_pace(drain_switches(start_ns, cpu));
    finish_awaits(false);
    scanner.quiet_scans = scanner.queue.size ? 0 : MIN(scanner.quiet_scans + 1, QUIET_SCANS);
    visit_queue();
    if (scanner.unproven.size) {
        drain_switches(now_ns(), cpu);
        prove_readings();
    }
    if (is_last)
        finish_awaits(true);
    if (start_ns >= scanner.recovery_due_ns && task_records_take_loss()) {
        recover_tasks();
        timer_renewal_check_threads();
        scanner.recovery_due_ns = now_ns() + RECOVERY_INTERVAL_NS;
    }
    epoch_leave(scanner.sampler.guard);
    epoch_reclaim();
    totals.scans++;
    EACH_READER(reader, scanner.readers)
        if (reader->rings->cpu == cpu)
            switch_log_note_work(reader->log, start_ns, now_ns());
}

// When every CPU is busy, each scan costs the target time. But then the readers see each block soon enough.
static bool begin_pause(void) {
    bool may_pause = scanner.quiet_scans == QUIET_SCANS && !scanner.awaiting.size &&
                     scanner.readers->events->period_ns <= rates_scan_interval_ns();
    EACH_READER(reader, scanner.readers)
        may_pause = may_pause && reader->watching;
    if (!may_pause)
        return false;
    scanner.readers->scan_is_paused = true;
    EACH_READER(reader, scanner.readers) // One that has changed meanwhile did not know to wake us.
        may_pause = may_pause && reader->watching;
    return may_pause;
}

static void *run(void *unused) {
    request_short_slice();
    for (uint64_t due_ns = now_ns(); !scanner.stopping;) {
        run_scan(false);
        bool is_paused = begin_pause();
        due_ns = next_scan_ns(due_ns, rates_scan_interval_ns());
        bool was_woken = wakeup_wait_until(&scanner.readers->scan_wakeup, is_paused ? due_ns + PAUSE_NS : due_ns);
        if (scanner.readers->scan_is_paused)
            scanner.readers->scan_is_paused = false;
        if (was_woken)
            due_ns = now_ns();
    }
    run_scan(true);
    return unused;
}

void off_cpu_scan_start(struct cpu_readers *readers, uint32_t root_tid) {
    scanner.readers = readers;
    scanner.root_tid = root_tid;
    scanner.credit_ns = MAX_CREDIT_NS;
    sampler_init(&scanner.sampler);
    scanner.thread = start_thread(run, NULL);
}

void off_cpu_scan_stop(void) {
    scanner.stopping = true;
    wakeup_send(&scanner.readers->scan_wakeup);
    pthread_join(scanner.thread, NULL);
}
