#include "slow_tick.h"

#include <sched.h>
#include <string.h>

#include "blocked.h"
#include "discover.h"
#include "task_records.h"
#include "totals.h"

#define TICK_NS 4236068 // The golden ratio cubed, so that it locks on to no round-numbered loop.
// Reading blocks may take this share of each CPU, and of half a CPU in all, plus what quiet times have saved.
#define PERCENT_PER_CPU 2
#define MAX_PERCENT 50
#define MAX_CREDIT_NS (20 * (int64_t)MILLISECOND_NS)
#define MAX_READ_NS MILLISECOND_NS // In one tick, since it keeps a target thread off its CPU.
#define RECOVERY_INTERVAL_NS (200 * MILLISECOND_NS)

static struct {
    struct cpu_reader *readers;
    size_t reader_count;
    uint32_t root_tid;
    struct worker worker;
    pthread_t thread;
    struct stop_flag stop;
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
    for (struct cpu_reader *reader = tick.readers; reader < tick.readers + tick.reader_count; reader++) {
        struct occupant occupant = switch_log_drain(reader->log);
        switch_log_take_blocked(reader->log, &tick.queue);
        cpu_reader_check(reader, &occupant, time_ns);
    }
}

// Only a reading's own block may end it, so this comes before the thread's next block is read.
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

static void visit_queue(uint64_t deadline_ns) {
    struct buffer again = {0};
    visit_queued(tick.root_tid, &again);
    size_t count = tick.queue.size / sizeof(uint32_t), done = 0;
    uint32_t *tids = tick.queue.bytes;
    while (done < count && (tids[done] == tick.root_tid || now_ns() < deadline_ns))
        visit_queued(tids[done++], &again);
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

static void run_tick(bool is_last) {
    uint64_t start_ns = now_ns();
    int cpu = sched_getcpu();
    epoch_enter(tick.worker.guard);
    task_records_apply();
    drain_switches(start_ns);
    finish_awaits(false);

    int64_t earned_ns = TICK_NS * (int64_t)MIN(PERCENT_PER_CPU * tick.reader_count, MAX_PERCENT) / 100;
    tick.credit_ns = MIN(tick.credit_ns + earned_ns, MAX_CREDIT_NS);
    uint64_t reads_start_ns = now_ns();
    visit_queue(reads_start_ns + MIN((uint64_t)MAX(tick.credit_ns, 0), MAX_READ_NS));
    tick.credit_ns -= (int64_t)MIN(now_ns() - reads_start_ns, 2 * MAX_READ_NS); // More is time without a CPU.
    tick.credit_ns = MAX(tick.credit_ns, -MAX_CREDIT_NS);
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
    for (size_t index = 0; index < tick.reader_count; index++)
        if (tick.readers[index].rings->cpu == cpu)
            switch_log_note_work(tick.readers[index].log, start_ns, now_ns());
}

static void *run(void *unused) {
    request_prompt_wakeups();
    for (uint64_t due_ns = now_ns(); !wait_until(&tick.stop, due_ns);) {
        run_tick(false);
        due_ns = next_tick_ns(due_ns, TICK_NS);
    }
    run_tick(true);
    return unused;
}

void slow_tick_start(struct cpu_reader *readers, size_t reader_count, uint32_t root_tid) {
    tick.readers = readers;
    tick.reader_count = reader_count;
    tick.root_tid = root_tid;
    tick.credit_ns = MAX_CREDIT_NS;
    worker_init(&tick.worker);
    tick.thread = start_thread(run, NULL);
}

void slow_tick_stop(void) {
    raise_stop_flag(&tick.stop);
    pthread_join(tick.thread, NULL);
}
