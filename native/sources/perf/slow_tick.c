#include "sources/perf/slow_tick.h"

#include <sched.h>
#include <string.h>

#include "stacks/blocked.h"
#include "target/discover.h"
#include "sources/perf/task_records.h"
#include "base/totals.h"

#define DOZE_NS (100 * MILLISECOND_NS)
// Reading blocks may take this share of each CPU, and of half a CPU in all, plus what quiet times have saved.
#define PERCENT_PER_CPU 3
#define MAX_PERCENT 50
#define MAX_CREDIT_NS (20 * (int64_t)MILLISECOND_NS)
#define MAX_READ_NS MILLISECOND_NS // In one tick, since it keeps a target thread off its CPU.
#define FREE_READS 2                // In one tick, whatever the credit.
#define RECOVERY_INTERVAL_NS (200 * MILLISECOND_NS)

static struct {
    struct cpu_readers *readers;
    uint32_t root_tid;
    struct worker worker;
    pthread_t thread;
    _Atomic bool stopping;
    struct buffer queue;    // The tids that have blocked since they were last looked at, oldest first.
    struct buffer unproven; // Block readings of this tick.
    struct buffer awaiting; // Block readings of event loops that still wait.
    int64_t credit_ns;
    uint64_t recovery_due_ns;
} tick;

void slow_tick_add_sleeper(struct thread *thread, uint64_t time_ns) {
    uint64_t never_blocked = 0;
    if (!thread->switched_in_ns)
        atomic_compare_exchange_strong(&thread->blocked_ns, &never_blocked, time_ns);
    if (!atomic_exchange(&thread->queued, true))
        buffer_append(&tick.queue, &thread->link.id, sizeof thread->link.id);
}

static void drain_switches(uint64_t time_ns) {
    EACH_READER(reader, tick.readers) {
        struct occupant occupant = switch_log_drain(reader->log);
        switch_log_take_blocked(reader->log, &tick.queue);
        cpu_reader_check(reader, &occupant, time_ns);
    }
}

// `resumed_ns` is the end of the block read last, so a thread's next block is read only after this.
static void finish_awaits(bool is_last_tick) {
    size_t kept = 0;
    BUFFER_EACH(struct block_reading, reading, &tick.awaiting) {
        const struct thread *thread = tasks_find_thread(reading->sample.tid);
        uint64_t resumed_ns = thread ? thread->resumed_ns : NEVER_NS;
        if (resumed_ns != NEVER_NS || is_last_tick || !thread || thread->exited)
            finish_block(&tick.worker, reading, resumed_ns == NEVER_NS ? 0 : resumed_ns);
        else
            ((struct block_reading *)tick.awaiting.bytes)[kept++] = *reading;
    }
    tick.awaiting.size = kept * sizeof(struct block_reading);
}

// Returns false if the thread must be looked at again.
static bool visit(struct thread *thread) {
    uint64_t time_ns = now_ns(), blocked_ns = thread->blocked_ns;
    struct schedstat schedstat;
    struct blocked_call call;
    totals.tick_reads++;
    if (time_ns - thread->schedstat_ns >= SCHEDSTAT_INTERVAL_NS && proc_schedstat(&thread->files, &schedstat))
        worker_add_schedstat(&tick.worker, thread, &schedstat, time_ns);
    if (blocked_ns <= thread->switched_in_ns || blocked_ns == thread->read_block_ns ||
        proc_activity(&thread->files, &call) != ACTIVITY_BLOCKED)
        return true;
    BUFFER_EACH(struct block_reading, earlier, &tick.awaiting)
        if (earlier->sample.tid == thread->link.id)
            return false;
    thread->read_block_ns = blocked_ns;
    thread->resumed_ns = NEVER_NS;
    struct block_reading reading = read_block(&tick.worker, thread, &call, time_ns);
    buffer_append(&tick.unproven, &reading, sizeof reading);
    return true;
}

static void visit_queued(uint32_t tid, struct buffer *again) {
    struct thread *thread = tasks_find_thread(tid);
    if (thread && atomic_exchange(&thread->queued, false) && !thread->exited && !visit(thread) &&
        !atomic_exchange(&thread->queued, true))
        buffer_append(again, &tid, sizeof tid);
}

// The root thread comes first and costs no credit, as most of a program's waiting is charged to its stack.
static void visit_queue(void) {
    struct buffer again = {0};
    visit_queued(tick.root_tid, &again);

    int64_t earned_ns = SLOW_TICK_NS * (int64_t)MIN(PERCENT_PER_CPU * tick.readers->count, MAX_PERCENT) / 100;
    tick.credit_ns = MIN(tick.credit_ns + earned_ns, MAX_CREDIT_NS);
    uint64_t start_ns = now_ns(), deadline_ns = start_ns + MIN((uint64_t)tick.credit_ns, MAX_READ_NS);
    size_t free_until = tick.unproven.size + FREE_READS * sizeof(struct block_reading);
    size_t count = tick.queue.size / sizeof(uint32_t), done = 0;
    uint32_t *tids = tick.queue.bytes;
    while (done < count && (tick.unproven.size < free_until || now_ns() < deadline_ns))
        visit_queued(tids[done++], &again);
    int64_t spent_ns = (int64_t)MIN(now_ns() - start_ns, 2 * MAX_READ_NS); // More is time without a CPU.
    tick.credit_ns = MAX(tick.credit_ns - spent_ns, 0);

    tick.queue.size -= done * sizeof *tids;
    if (done)
        memmove(tids, tids + done, tick.queue.size);
    buffer_append(&tick.queue, again.bytes, again.size);
    buffer_free(&again);
}

// A reading counts if the switch records, drained after it, show that the thread slept all through it.
static void prove_readings(void) {
    BUFFER_EACH(struct block_reading, reading, &tick.unproven) {
        const struct thread *thread = tasks_find_thread(reading->sample.tid);
        if (thread->resumed_ns < reading->end_ns ||
            (thread->resumed_ns == NEVER_NS && thread->switched_in_ns > thread->read_block_ns)) {
            discard_block(&tick.worker, reading);
            continue;
        }
        batch_add(tick.worker.batch, TABLE_SAMPLES, &reading->sample, 1);
        if (reading->await)
            buffer_append(&tick.awaiting, reading, sizeof *reading);
    }
    tick.unproven.size = 0;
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

// Returns whether any thread had blocked.
static bool run_tick(bool is_last) {
    uint64_t start_ns = now_ns();
    int cpu = sched_getcpu();
    epoch_enter(tick.worker.guard);
    task_records_apply();
    drain_switches(start_ns);
    finish_awaits(false);
    bool found_blocks = tick.queue.size;
    visit_queue();
    if (tick.unproven.size) {
        drain_switches(now_ns());
        prove_readings();
    }
    if (is_last)
        finish_awaits(true);
    if (start_ns >= tick.recovery_due_ns && task_records_take_loss()) {
        recover_tasks();
        tick.recovery_due_ns = now_ns() + RECOVERY_INTERVAL_NS;
    }
    epoch_leave(tick.worker.guard);
    epoch_reclaim();
    totals.ticks++;
    EACH_READER(reader, tick.readers)
        if (reader->rings->cpu == cpu)
            switch_log_note_work(reader->log, start_ns, now_ns());
    return found_blocks;
}

// When every CPU is busy, each tick costs the target time. But then the readers see each block soon enough.
static bool begin_doze(void) {
    bool may_doze = !tick.awaiting.size && tick.readers->events->period_ns < SLOW_TICK_NS;
    EACH_READER(reader, tick.readers)
        may_doze = may_doze && reader->watching;
    if (!may_doze)
        return false;
    tick.readers->slow_tick_dozes = true;
    EACH_READER(reader, tick.readers) // One that has changed meanwhile did not know to ring.
        may_doze = may_doze && reader->watching;
    return may_doze;
}

static void *run(void *unused) {
    request_short_slice();
    for (uint64_t due_ns = now_ns(); !tick.stopping;) {
        bool dozes = !run_tick(false) && begin_doze();
        due_ns = next_tick_ns(due_ns, SLOW_TICK_NS);
        bool was_woken = wait_until(&tick.readers->slow_tick_bell, dozes ? due_ns + DOZE_NS : due_ns);
        if (tick.readers->slow_tick_dozes)
            tick.readers->slow_tick_dozes = false;
        if (was_woken)
            due_ns = now_ns();
    }
    run_tick(true);
    return unused;
}

void slow_tick_start(struct cpu_readers *readers, uint32_t root_tid) {
    tick.readers = readers;
    tick.root_tid = root_tid;
    tick.credit_ns = MAX_CREDIT_NS;
    worker_init(&tick.worker);
    tick.thread = start_thread(run, NULL);
}

void slow_tick_stop(void) {
    tick.stopping = true;
    ring_bell(&tick.readers->slow_tick_bell);
    pthread_join(tick.thread, NULL);
}
