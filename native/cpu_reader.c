#include "cpu_reader.h"

#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "task_records.h"
#include "totals.h"

// A thread that leaves the CPU this soon after its sample has done little but return from the interrupt.
#define STILL_RUN_NS (60 * MICROSECOND_NS)
// A thread that was preempted this recently was preempted by us, and no other CPU has taken it yet.
#define STILL_WAIT_NS (150 * MICROSECOND_NS)
// How long after a tick is due its sample is sure to be in the ring.
#define TICK_MARGIN_NS (20 * MICROSECOND_NS)
// Samples to take before looking at the other rings again.
#define MAX_BATCH 64

static bool is_displaced(const struct occupant *occupant, uint64_t woke_ns) {
    return occupant->preempted && woke_ns < occupant->out_ns + STILL_WAIT_NS;
}

static bool is_duplicate(const struct cpu_reader *reader, const struct occupant *occupant, uint32_t tid) {
    const struct thread *thread = tasks_find_thread(tid);
    return thread && thread->maybe_doubled && occupant->tid == tid && reader->last_sampled_tid == tid &&
           occupant_run_ns(occupant, now_ns()) < reader->events->period_ns * 3 / 4;
}

static void take_sample(struct cpu_reader *reader, const struct perf_record *record, const struct occupant *occupant,
                        uint64_t woke_ns) {
    struct worker *worker = &reader->worker;
    uint64_t time_ns = record->time_ns;
    bool in_kernel = (record->misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_KERNEL;
    // The kernel may finish what it was doing before it lets us in, and the user stack waits for that too.
    uint64_t allowed_run_ns = in_kernel ? 2 * STILL_RUN_NS : STILL_RUN_NS;
    struct stack_subject subject = {
        .process = tasks_find_process(record->pid, time_ns),
        .tid = record->tid,
        .stands_still = occupant->tid == record->tid && occupant->in_ns <= time_ns &&
                        occupant->out_ns <= time_ns + allowed_run_ns && is_displaced(occupant, woke_ns),
    };
    struct sample_record sample = {
        .time_ns = time_ns,
        .tid = record->tid,
        .cpu = (uint16_t)reader->rings->cpu,
        .delay_us = delay_us_since(time_ns),
        .source = SOURCE_TIMER,
        .flags = subject.stands_still ? 0 : SAMPLE_LATE,
    };
    if (subject.process == tasks_find_process(record->pid, NEVER_NS)) // Otherwise an exec has wiped its memory.
        sample.flags |= worker_read_python(worker, &subject);
    sample.stack = build_sampled_stack(worker->builder, &subject, record);
    batch_add(worker->batch, TABLE_SAMPLES, &sample, 1);
    if (subject.python.result == PYTHON_NO_FRAMES && !stack_builder_saw_pause(worker->builder))
        worker_add_callers(worker, subject.process, &sample);
}

// An ordinary user gets no sample for a tick that lands in the kernel. Reading the Python stack at the moment
// when the tick was due gives an unbiased sample of the lines that are there.
static void take_missed_tick(struct cpu_reader *reader, const struct occupant *occupant, uint64_t time_ns) {
    struct process *process = tasks_find_process(occupant->pid, NEVER_NS);
    struct sample_record sample = {
        .time_ns = time_ns,
        .tid = occupant->tid,
        .cpu = (uint16_t)reader->rings->cpu,
        .delay_us = delay_us_since(time_ns),
        .source = SOURCE_MISSED_TICK,
    };
    bool has_python = worker_read_python_sample(&reader->worker, process, &sample);
    batch_add(reader->worker.batch, TABLE_SAMPLES, &sample, 1);
    if (!has_python)
        worker_add_callers(&reader->worker, process, &sample);
}

static bool is_alive(const struct occupant *occupant) {
    const struct thread *thread = tasks_find_thread(occupant->tid);
    return thread && !thread->exited; // An exit gives no switch record.
}

// Returns how long to sleep for the next tick, or NEVER_NS if none is to be watched for.
static uint64_t watch_ticks(struct cpu_reader *reader, struct occupant occupant, uint64_t woke_ns) {
    uint64_t period_ns = reader->events->period_ns;
    if (reader->events->kernel_samples || !reader->sampling || !is_alive(&occupant) ||
        (occupant.out_ns && !is_displaced(&occupant, woke_ns)))
        return NEVER_NS;
    uint64_t run_ns = occupant_run_ns(&occupant, woke_ns);
    if (run_ns >= period_ns + TICK_MARGIN_NS / 2 && !ring_has_records(&reader->rings->rings[STREAM_SAMPLES])) {
        uint64_t last_ran_ns = occupant.out_ns ? occupant.out_ns - 1 : woke_ns;
        take_missed_tick(reader, &occupant, last_ran_ns);
        // Keep to the timer's phase if we know it. If we came late, the next tick is at most a period away.
        run_ns = run_ns - period_ns < 4 * TICK_MARGIN_NS ? run_ns - period_ns : 0;
        switch_log_note_tick(reader->log, occupant.tid, last_ran_ns - run_ns);
    }
    return period_ns + TICK_MARGIN_NS - MIN(run_ns, period_ns);
}

static uint64_t read_rings(struct cpu_reader *reader) {
    struct ring *samples = &reader->rings->rings[STREAM_SAMPLES];
    struct perf_record record;
    uint64_t woke_ns = now_ns();
    epoch_enter(reader->worker.guard);
    struct occupant occupant = switch_log_drain(reader->log);
    task_records_apply();
    for (int taken = 0; taken < MAX_BATCH && ring_peek(samples, &record); taken++, ring_pop(samples)) {
        if (record.type == PERF_RECORD_SAMPLE && !is_duplicate(reader, &occupant, record.tid)) {
            take_sample(reader, &record, &occupant, woke_ns);
            occupant = switch_log_note_tick(reader->log, record.tid, record.time_ns);
            reader->last_sampled_tid = record.tid;
        } else if (record.type == PERF_RECORD_LOST) {
            samples->lost_count += record.lost_count;
        } else if (record.type == PERF_RECORD_THROTTLE) {
            totals.throttles++;
        }
    }
    uint64_t sleep_ns = watch_ticks(reader, occupant, woke_ns);
    epoch_leave(reader->worker.guard);
    switch_log_note_work(reader->log, woke_ns, now_ns());
    return ring_has_records(samples) ? 0 : sleep_ns;
}

static void pin_to_cpu(int cpu) {
    cpu_set_t *set = allocate(CPU_ALLOC_SIZE(cpu + 1));
    CPU_SET_S(cpu, CPU_ALLOC_SIZE(cpu + 1), set);
    sched_setaffinity(0, CPU_ALLOC_SIZE(cpu + 1), set); // If a cpuset forbids it, samples there are late.
    free(set);
}

static void *run(void *argument) {
    struct cpu_reader *reader = argument;
    struct ring *rings = reader->rings->rings;
    struct pollfd sources[] = {
        {.fd = reader->wake_fd, .events = POLLIN},
        {.fd = rings[STREAM_SAMPLES].fd, .events = POLLIN},
        {.fd = rings[STREAM_SWITCHES].fd, .events = POLLIN},
        {.fd = rings[STREAM_TASKS].fd, .events = POLLIN},
    };
    pin_to_cpu(reader->rings->cpu);
    request_prompt_wakeups();
    sem_post(&reader->ready);
    for (;;) {
        bool is_last_round = reader->stopping;
        uint64_t sleep_ns = read_rings(reader);
        if (is_last_round && sleep_ns)
            return NULL;
        struct timespec timeout = ns_timespec(sleep_ns);
        eventfd_t wake_count;
        atomic_store_explicit(&reader->watching, sleep_ns != NEVER_NS, memory_order_relaxed);
        if (ppoll(sources, COUNT_OF(sources), sleep_ns == NEVER_NS ? NULL : &timeout, NULL) > 0 && sources[0].revents)
            eventfd_read(reader->wake_fd, &wake_count);
    }
}

void cpu_reader_start(struct cpu_reader *reader, const struct perf_events *events, struct cpu_rings *rings) {
    reader->events = events;
    reader->rings = rings;
    reader->log = switch_log_new(&rings->rings[STREAM_SWITCHES], rings->cpu);
    worker_init(&reader->worker);
    sem_init(&reader->ready, 0, 0);
    if ((reader->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0)
        die("open a descriptor");
    reader->thread = start_thread(run, reader);
}

void cpu_reader_wake(struct cpu_reader *reader) { eventfd_write(reader->wake_fd, 1); }

void cpu_reader_check(struct cpu_reader *reader, const struct occupant *occupant, uint64_t time_ns) {
    const struct perf_events *events = reader->events;
    if (!events->kernel_samples && reader->sampling && !reader->watching && !occupant->out_ns && is_alive(occupant) &&
        occupant_run_ns(occupant, time_ns) > events->period_ns + STILL_WAIT_NS)
        cpu_reader_wake(reader);
}
