#include "sources/perf/cpu_reader.h"

#include <errno.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/totals.h"
#include "sources/perf/convert.h"
#include "sources/perf/task_records.h"
#include "sources/perf/task_state.h"
#include "sources/perf/timer_renewal.h"

// A thread that leaves the CPU this soon after its sample has done little but return from the interrupt.
#define STILL_RUN_NS (80 * MICROSECOND_NS)
// A thread that left the CPU this recently has not been taken by another one yet.
#define STILL_WAIT_NS (60 * MICROSECOND_NS)
// The kernel runs a timer in any timer interrupt between its deadline and the end of its slack. With the
// deadline just before the sampling timer's next expiry, that interrupt wakes us, whether or not it gives a sample.
// The lead must outlast a wake-up, by which we date a missed sample too late.
#define EXPIRY_LEAD_NS (60 * MICROSECOND_NS)
#define EXPIRY_SLACK_NS (150 * MICROSECOND_NS)
#define MAX_BATCH 64 // Samples to take before looking at the other rings again.
#define EPOLL_PWAIT2 441

// Whether the thread left the CPU just after `time_ns`, and has had none since.
static bool has_stood_still(struct cpu_reader *reader, const struct thread *thread, uint64_t time_ns) {
    if (!thread)
        return false;
    uint64_t out_ns = perf_thread(thread)->switched_out_ns;
    if (out_ns < time_ns || out_ns > time_ns + STILL_RUN_NS)
        return false;
    if (now_ns() > out_ns + STILL_WAIT_NS)
        EACH_READER(other, reader->all)
            if (ring_has_records(&other->rings->rings[STREAM_SWITCHES]))
                switch_log_drain(other->log);
    return perf_thread(thread)->switched_in_ns <= time_ns;
}

static struct sample_record new_sample(const struct cpu_reader *reader, enum source_kind source, uint32_t tid,
                                       uint64_t time_ns) {
    return (struct sample_record){
        .time_ns = time_ns,
        .tid = tid,
        .cpu = (uint16_t)reader->rings->cpu,
        .delay_us = delay_us_since(time_ns),
        .source = source,
    };
}

// Whether the thread looks like a member of a native pool, and its process's last sample was of another.
static bool is_in_pool(const struct raw_sample *raw, bool is_at_pause) {
    struct process *process = raw->process;
    if (!process)
        return false;
    uint32_t last_tid = atomic_exchange(&perf_process(process)->last_sampled_tid, raw->tid);
    bool may_serve_python = process->space.python && raw->python.result == PYTHON_NO_FRAMES;
    return last_tid && last_tid != raw->tid && (may_serve_python || is_at_pause);
}

// A thread whose block has been read already keeps that stack until it wakes.
static bool may_have_moved(uint32_t tid) {
    const struct thread *thread = tasks_find_thread(tid);
    if (!thread)
        return false;
    const struct perf_thread *state = perf_thread(thread);
    return state->blocked_ns <= state->switched_in_ns || state->read_block_ns != state->blocked_ns;
}

static struct built_stack read_stack(struct sampler *sampler, const struct perf_record *record, struct raw_sample *raw,
                                     uint8_t *flags) {
    raw->process = tasks_find_process(record->pid, record->time_ns);
    raw->python.result = PYTHON_NO_FRAMES;
    bool is_current = raw->process == tasks_find_process(record->pid, NEVER_NS); // An exec wipes its memory.
    *flags = is_current ? sampler_read_python(sampler, raw) : 0;
    return build_stack(sampler->builder, raw);
}

static void take_sample(struct cpu_reader *reader, const struct perf_record *record, const struct thread *thread) {
    struct sampler *sampler = &reader->sampler;
    struct sample_timers *timers = &reader->rings->timers;
    struct raw_sample raw = perf_raw_sample(record);
    raw.stands_still = has_stood_still(reader, thread, record->time_ns);
    struct sample_record sample = new_sample(reader, SOURCE_TIMER, record->tid, record->time_ns);
    struct built_stack stack = read_stack(sampler, record, &raw, &sample.flags);
    if (stack.met_unmapped && task_records_apply()) // It was mapped on another CPU a moment ago.
        stack = read_stack(sampler, record, &raw, &sample.flags);
    sample.flags |= raw.stands_still ? 0 : SAMPLE_LATE;
    sample.stack = stack.node;
    bool is_at_pause = leaf_code_follows_spin_hint(stack.leaf);
    uint64_t period_ns = sample_timers_note(timers, record, is_in_pool(&raw, is_at_pause));
    sample.stretch = sample_timers_stretch(timers, period_ns);
    batch_add(sampler->batch, TABLE_SAMPLES, &sample, 1);
    if (raw.python.result == PYTHON_NO_FRAMES && !is_at_pause)
        sampler_add_callers(sampler, raw.process, &sample, may_have_moved);
    if (raw.stands_still)
        sample_timers_draw(timers, record, perf_thread(thread)->switched_out_ns - record->time_ns);
}

static void take_samples(struct cpu_reader *reader, struct occupant *occupant) {
    struct ring *ring = &reader->rings->rings[STREAM_SAMPLES];
    struct perf_record record;
    for (int taken = 0; taken < MAX_BATCH && ring_peek(ring, &record); taken++, ring_pop(ring)) {
        if (record.type == PERF_RECORD_LOST)
            ring->lost_count += record.lost_count;
        if (record.type == PERF_RECORD_THROTTLE)
            totals.throttles++;
        if (record.type != PERF_RECORD_SAMPLE)
            continue;
        const struct thread *thread = tasks_find_thread(record.tid);
        uint64_t soon_ns = sample_timers_period_ns(&reader->rings->timers, record.tid) * 3 / 4;
        bool is_soon_after_last = occupant->tid == record.tid && occupant_run_ns(occupant, now_ns()) < soon_ns;
        if (is_soon_after_last && reader->missed_sample.tid == record.tid)
            reader->missed_sample.time_ns = 0; // Another interrupt had woken us a moment before this one.
        else if (is_soon_after_last && reader->last_sampled_tid == record.tid && thread &&
                 perf_thread(thread)->maybe_doubled)
            continue;
        take_sample(reader, &record, thread);
        *occupant = switch_log_note_expiry(reader->log, record.tid, record.time_ns);
        reader->last_sampled_tid = record.tid;
    }
}

// The kernel will not say what it did for an ordinary user's thread, but it does count the thread's page faults.
static void count_page_faults(struct cpu_reader *reader) {
    const struct sample_record *missed = &reader->missed_sample;
    struct thread *thread = tasks_find_thread(missed->tid);
    struct task_stat stat;
    if (!thread || !proc_task_stat(thread->pid, missed->tid, &stat))
        return;
    uint64_t before = atomic_exchange(&thread->page_faults, stat.page_faults);
    sampler_add_faults(&reader->sampler, missed->tid, missed->time_ns, stat.page_faults - MIN(before, stat.page_faults),
                       sample_timers_period_ns(&reader->rings->timers, missed->tid));
}

static void release_missed_sample(struct cpu_reader *reader) {
    if (reader->missed_sample.time_ns)
        batch_add(reader->sampler.batch, TABLE_SAMPLES, &reader->missed_sample, 1);
    reader->missed_sample = (struct sample_record){0};
}

// An ordinary user gets no sample for an expiry that lands in the kernel. Reading the Python stack at that
// moment gives an unbiased sample of the lines that are there.
static void take_missed_sample(struct cpu_reader *reader, const struct occupant *occupant, uint64_t time_ns) {
    struct process *process = tasks_find_process(occupant->pid, NEVER_NS);
    struct sample_timers *timers = &reader->rings->timers;
    reader->missed_sample = new_sample(reader, SOURCE_MISSED, occupant->tid, time_ns);
    reader->missed_sample.stretch = sample_timers_stretch(timers, sample_timers_note_missed(timers, occupant->tid));
    if (!sampler_read_python_sample(&reader->sampler, process, &reader->missed_sample))
        sampler_add_callers(&reader->sampler, process, &reader->missed_sample, may_have_moved);
    count_page_faults(reader);
}

// The occupant, if it runs on this CPU or waits for it. Otherwise NULL.
static const struct thread *ready_thread_of(const struct occupant *occupant) {
    const struct thread *thread = tasks_find_thread(occupant->tid);
    if (!thread || thread->exited) // An exit gives no switch record.
        return NULL;
    bool is_waiting = occupant->preempted && perf_thread(thread)->switched_in_ns <= occupant->out_ns;
    return !occupant->out_ns || is_waiting ? thread : NULL;
}

// The run time after its last expiry from which the thread's next one is awaited.
static uint64_t expiry_due_ns(const struct cpu_reader *reader, uint32_t tid) {
    uint64_t period_ns = sample_timers_period_ns(&reader->rings->timers, tid);
    return period_ns - MIN(EXPIRY_LEAD_NS, period_ns / 3);
}

// Returns how long to sleep, or NEVER_NS if no thread is likely to run here.
static uint64_t watch_timer(struct cpu_reader *reader, const struct occupant *occupant, uint64_t woke_ns) {
    const struct perf_events *events = reader->all->events;
    const struct thread *thread = ready_thread_of(occupant);
    if (!reader->all->sampling || !thread)
        return NEVER_NS;
    uint64_t period_ns = sample_timers_period_ns(&reader->rings->timers, occupant->tid);
    if (events->kernel_samples) // No sample is dropped. Waking if the samples stop lets the scan pause.
        return MAX(period_ns + period_ns / 4, FIRST_SCAN_INTERVAL_NS);
    bool has_run = !occupant->out_ns || occupant->out_ns != reader->last_out_ns;
    reader->last_out_ns = occupant->out_ns;
    if (!has_run) // It waits for this CPU, and may come back into the kernel, which gives no sample to wake us.
        return period_ns;

    uint64_t run_ns = occupant_run_ns(occupant, woke_ns);
    uint64_t due_ns = expiry_due_ns(reader, occupant->tid);
    if (run_ns >= due_ns && !ring_has_records(&reader->rings->rings[STREAM_SAMPLES])) {
        uint64_t last_ran_ns = occupant->out_ns ? occupant->out_ns - 1 : woke_ns;
        if (!occupant->out_ns || has_stood_still(reader, thread, last_ran_ns))
            take_missed_sample(reader, occupant, last_ran_ns);
        // If the slack ran out, the expiry came before our deadline. Looking earlier each time finds it again.
        run_ns = run_ns > due_ns + EXPIRY_SLACK_NS ? MIN(2 * EXPIRY_SLACK_NS - EXPIRY_LEAD_NS, due_ns / 2) : 0;
        switch_log_note_expiry(reader->log, occupant->tid, last_ran_ns - run_ns);
        due_ns = expiry_due_ns(reader, occupant->tid);
    }
    return due_ns - MIN(run_ns, due_ns - 1);
}

static uint64_t read_rings(struct cpu_reader *reader) {
    uint64_t woke_ns = now_ns();
    epoch_enter(reader->sampler.guard);
    struct occupant occupant = switch_log_drain(reader->log);
    if (ring_has_records(&reader->rings->rings[STREAM_TASKS]))
        task_records_apply();
    take_samples(reader, &occupant);
    release_missed_sample(reader);
    uint64_t sleep_ns = watch_timer(reader, &occupant, woke_ns);
    wake_log_drain(reader->wake_ups);
    epoch_leave(reader->sampler.guard);
    uint32_t biased_count = sample_timers_take_biased(&reader->rings->timers);
    if (biased_count)
        timer_renewal_vary(biased_count);

    reader->watching = sleep_ns != NEVER_NS;
    if (reader->all->scan_is_paused && (!reader->watching || switch_log_has_blocked(reader->log)))
        wakeup_send(&reader->all->scan_wakeup);
    switch_log_note_work(reader->log, woke_ns, now_ns());
    return ring_has_records(&reader->rings->rings[STREAM_SAMPLES]) ? 0 : sleep_ns;
}

// Unlike ppoll, epoll does not sign up with every ring anew each time. Before Linux 5.11 it counts only
// milliseconds, so there ppoll serves.
static void sleep_until_woken(struct cpu_reader *reader, uint64_t sleep_ns, bool *has_fine_epoll) {
    struct timespec timeout = ns_timespec(sleep_ns), *limit = sleep_ns == NEVER_NS ? NULL : &timeout;
    struct epoll_event ready[STREAM_COUNT + 1];
    if (*has_fine_epoll) {
        long count = syscall(EPOLL_PWAIT2, reader->epoll_fd, ready, COUNT_OF(ready), limit, NULL, 0);
        *has_fine_epoll = count >= 0 || errno == EINTR;
        return;
    }
    struct pollfd sources[STREAM_COUNT + 1] = {{.fd = reader->wake_fd, .events = POLLIN}};
    int stream_count = reader->all->events->stream_count;
    for (int stream = 0; stream < stream_count; stream++)
        sources[stream + 1] = (struct pollfd){.fd = reader->rings->rings[stream].fd, .events = POLLIN};
    if (ppoll(sources, (nfds_t)stream_count + 1, limit, NULL) > 0 && sources[0].revents)
        eventfd_read(reader->wake_fd, &(eventfd_t){0});
}

static void *run(void *argument) {
    struct cpu_reader *reader = argument;
    bool has_fine_epoll = !avoid_new_kernel_features();
    pin_to_cpu((uint32_t)reader->rings->cpu); // If a cpuset forbids it, samples there are late.
    // A real-time thread's timers have no slack, and watching for missed samples relies on it.
    if (!reader->all->events->kernel_samples || !request_real_time())
        request_short_slice();
    prctl(PR_SET_TIMERSLACK, EXPIRY_SLACK_NS);
    sem_post(&reader->all->pinned);
    for (;;) {
        bool is_last_round = reader->all->stopping;
        uint64_t sleep_ns = read_rings(reader);
        if (is_last_round && sleep_ns)
            break;
        sleep_until_woken(reader, sleep_ns, &has_fine_epoll);
    }
    release_missed_sample(reader);
    return NULL;
}

static void listen_to(const struct cpu_reader *reader, int fd) {
    if (epoll_ctl(reader->epoll_fd, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN | EPOLLET}) != 0)
        die("open a descriptor");
}

void cpu_readers_start(struct cpu_readers *readers, const struct perf_events *events) {
    readers->events = events;
    readers->count = events->cpu_count;
    readers->each = allocate(readers->count * sizeof *readers->each);
    sem_init(&readers->pinned, 0, 0);
    EACH_READER(reader, readers) {
        reader->all = readers;
        reader->rings = &events->cpus[reader - readers->each];
        reader->log = switch_log_new(&reader->rings->rings[STREAM_SWITCHES], reader->rings->cpu);
        if (events->follows_wake_ups)
            reader->wake_ups = wake_log_new(&reader->rings->rings[STREAM_WAKE_UPS], &events->waking);
        sampler_init(&reader->sampler);
        reader->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
        reader->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
        listen_to(reader, reader->wake_fd);
        for (int stream = 0; stream < events->stream_count; stream++)
            listen_to(reader, reader->rings->rings[stream].fd);
    }
    EACH_READER(reader, readers)
        reader->thread = start_thread(run, reader);
    EACH_READER(reader, readers)
        sem_wait(&readers->pinned);
}

void cpu_readers_stop(struct cpu_readers *readers) {
    readers->stopping = true;
    EACH_READER(reader, readers)
        cpu_reader_wake(reader);
    EACH_READER(reader, readers) {
        pthread_join(reader->thread, NULL);
        close(reader->wake_fd);
        close(reader->epoll_fd);
    }
}

void cpu_reader_wake(struct cpu_reader *reader) { eventfd_write(reader->wake_fd, 1); }

void cpu_reader_check(struct cpu_reader *reader, const struct occupant *occupant, uint64_t time_ns) {
    const struct perf_events *events = reader->all->events;
    // On a busy machine the scan that asks has often displaced that very thread.
    if (!events->kernel_samples && reader->all->sampling && !reader->watching && ready_thread_of(occupant) &&
        occupant_run_ns(occupant, time_ns) > events->period_ns + EXPIRY_SLACK_NS)
        cpu_reader_wake(reader);
}
