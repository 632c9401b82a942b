#include "sources/perf/switch_log.h"

#include "output/writer.h"
#include "sources/perf/task_records.h"
#include "sources/perf/task_state.h"
#include "target/discover.h"

// What waking the helper and switching back may add to its own work, if nobody else ran in between.
#define SWITCHING_NS (100 * MICROSECOND_NS)
#define HANDOVER_NS (10 * MICROSECOND_NS)
#define LONGEST_DISPLACEMENT_NS (20 * MILLISECOND_NS)

struct switch_log {
    pthread_mutex_t lock;
    struct ring *ring;
    struct batch *batch;
    uint16_t cpu;
    struct occupant occupant;
    bool holds_switch_out; // The occupant's preemption has no row yet: it may turn out to be a displacement.
    uint64_t last_record_ns;
    struct cpu_turns turns;
    struct {
        uint64_t start_ns, end_ns;
    } work[8];
    size_t work_count;
    struct buffer rows, blocked_tids;
    _Atomic bool has_blocked;
};

struct switch_log *switch_log_new(struct ring *ring, int cpu) {
    struct switch_log *log = allocate(sizeof *log);
    pthread_mutex_init(&log->lock, NULL);
    log->ring = ring;
    log->batch = batch_new();
    log->cpu = (uint16_t)cpu;
    log->last_record_ns = now_ns();
    return log;
}

static void add_row(struct switch_log *log, enum switch_kind event, uint32_t tid, uint64_t time_ns) {
    buffer_append(&log->rows, &(struct switch_record){time_ns, tid, log->cpu, event, 0}, sizeof(struct switch_record));
}

static void submit_rows(struct switch_log *log) {
    if (log->rows.size)
        batch_add(log->batch, TABLE_SWITCHES, log->rows.bytes, log->rows.size / sizeof(struct switch_record));
    log->rows.size = 0;
}

static void release_switch_out(struct switch_log *log) {
    if (log->holds_switch_out)
        add_row(log, SWITCH_OUT_PREEMPTED, log->occupant.tid, log->occupant.out_ns);
    log->holds_switch_out = false;
}

static bool helper_filled(const struct switch_log *log, uint64_t from_ns, uint64_t to_ns) {
    uint64_t work_ns = 0;
    for (size_t index = 0; index < COUNT_OF(log->work); index++)
        if (log->work[index].start_ns >= from_ns && log->work[index].end_ns <= to_ns)
            work_ns += log->work[index].end_ns - log->work[index].start_ns;
    return work_ns && to_ns - from_ns <= MIN(work_ns + SWITCHING_NS, LONGEST_DISPLACEMENT_NS);
}

static struct thread *thread_of(const struct perf_record *record) {
    struct thread *thread = tasks_find_thread(record->tid);
    if (thread && !thread->exited)
        return thread;
    task_records_apply();
    thread = tasks_find_thread(record->tid);
    return thread ? thread : discover_thread((struct task_id){record->pid, record->tid}, TASK_PRESENT, record->time_ns);
}

static void raise_to(_Atomic uint64_t *latest_ns, uint64_t time_ns) {
    for (uint64_t seen_ns = *latest_ns; seen_ns < time_ns;)
        if (atomic_compare_exchange_weak(latest_ns, &seen_ns, time_ns))
            return;
}

static void occupy(struct switch_log *log, const struct perf_record *record, uint64_t in_ns) {
    uint64_t counted_ns = log->occupant.tid == record->tid ? occupant_run_ns(&log->occupant, in_ns) : 0;
    log->occupant = (struct occupant){record->pid, record->tid, false, in_ns, 0, counted_ns, in_ns};
}

static void switch_in(struct switch_log *log, const struct perf_record *record) {
    const struct occupant *last = &log->occupant;
    log->turns.handovers += last->tid != record->tid && record->time_ns < last->out_ns + HANDOVER_NS;
    if (log->holds_switch_out && last->tid == record->tid && helper_filled(log, last->out_ns, record->time_ns)) {
        struct displacement_record row = {last->out_ns, record->tid, (uint32_t)(record->time_ns - last->out_ns)};
        batch_add(log->batch, TABLE_DISPLACEMENTS, &row, 1);
        log->holds_switch_out = false;
    } else {
        release_switch_out(log);
        add_row(log, SWITCH_IN, record->tid, record->time_ns);
    }
    occupy(log, record, record->time_ns);

    struct thread *thread = thread_of(record);
    if (!thread)
        return;
    struct perf_thread *state = perf_thread(thread);
    if (state->attached_ns)
        state->attached_ns = 0;
    raise_to(&state->switched_in_ns, record->time_ns);
    if (record->time_ns > state->read_block_ns && record->time_ns < state->resumed_ns)
        state->resumed_ns = record->time_ns;
}

static void switch_out(struct switch_log *log, const struct perf_record *record) {
    struct thread *thread = thread_of(record);
    release_switch_out(log);
    if (log->occupant.tid != record->tid || log->occupant.out_ns) { // We did not see it arrive.
        uint64_t attached_ns = thread ? atomic_exchange(&perf_thread(thread)->attached_ns, 0) : 0;
        uint64_t in_ns = MAX(attached_ns, log->last_record_ns);
        if (attached_ns && in_ns < record->time_ns)
            add_row(log, SWITCH_IN, record->tid, in_ns);
        occupy(log, record, record->time_ns);
    }
    if (thread)
        raise_to(&perf_thread(thread)->switched_out_ns, record->time_ns);
    log->occupant.out_ns = record->time_ns;
    log->turns.run_ns += record->time_ns - MIN(record->time_ns, log->occupant.in_ns);
    log->occupant.preempted = log->holds_switch_out = record->misc & PERF_RECORD_MISC_SWITCH_OUT_PREEMPT;
    if (log->occupant.preempted)
        return;
    add_row(log, SWITCH_OUT_BLOCKED, record->tid, record->time_ns);
    if (!thread)
        return;
    raise_to(&perf_thread(thread)->blocked_ns, record->time_ns);
    if (!perf_thread(thread)->queued && !atomic_exchange(&perf_thread(thread)->queued, true)) {
        buffer_append(&log->blocked_tids, &record->tid, sizeof record->tid);
        log->has_blocked = true;
    }
}

static void note_loss(struct switch_log *log) {
    release_switch_out(log);
    add_row(log, SWITCH_LOST, 0, log->last_record_ns + 1);
    log->occupant = (struct occupant){0};
}

static void apply(struct switch_log *log, const struct perf_record *record) {
    if (record->type == PERF_RECORD_LOST) {
        log->ring->lost_count += record->lost_count;
        note_loss(log);
    }
    if (record->type != PERF_RECORD_SWITCH)
        return;
    bool is_out = record->misc & PERF_RECORD_MISC_SWITCH_OUT, was_out = log->occupant.out_ns;
    if (log->occupant.tid == record->tid && is_out == was_out && record->time_ns - log->last_record_ns < SWITCHING_NS)
        return; // A thread that was born during the attach can have two sets of events.
    (is_out ? switch_out : switch_in)(log, record);
    log->last_record_ns = record->time_ns;
}

struct occupant switch_log_drain(struct switch_log *log) {
    struct perf_record record;
    pthread_mutex_lock(&log->lock);
    // A bound, for in a storm the ring may never be empty.
    for (uint64_t end = log->ring->tail + log->ring->data_bytes; log->ring->tail < end && ring_peek(log->ring, &record);
         ring_pop(log->ring))
        apply(log, &record);
    submit_rows(log);
    struct occupant occupant = log->occupant;
    pthread_mutex_unlock(&log->lock);
    return occupant;
}

struct occupant switch_log_note_expiry(struct switch_log *log, uint32_t tid, uint64_t time_ns) {
    pthread_mutex_lock(&log->lock);
    if (log->occupant.tid == tid) {
        log->occupant.counted_ns = 0;
        log->occupant.counted_until_ns = MAX(time_ns, log->occupant.in_ns);
    }
    struct occupant occupant = log->occupant;
    pthread_mutex_unlock(&log->lock);
    return occupant;
}

void switch_log_note_work(struct switch_log *log, uint64_t start_ns, uint64_t end_ns) {
    pthread_mutex_lock(&log->lock);
    size_t slot = log->work_count++ % COUNT_OF(log->work);
    log->work[slot].start_ns = start_ns;
    log->work[slot].end_ns = end_ns;
    pthread_mutex_unlock(&log->lock);
}

void switch_log_take_turns(struct switch_log *log, struct cpu_turns *turns) {
    pthread_mutex_lock(&log->lock);
    turns->handovers += log->turns.handovers;
    turns->run_ns += log->turns.run_ns;
    log->turns = (struct cpu_turns){0};
    pthread_mutex_unlock(&log->lock);
}

bool switch_log_has_blocked(const struct switch_log *log) { return log->has_blocked; }

void switch_log_take_blocked(struct switch_log *log, struct buffer *tids) {
    pthread_mutex_lock(&log->lock);
    buffer_append(tids, log->blocked_tids.bytes, log->blocked_tids.size);
    log->blocked_tids.size = 0;
    log->has_blocked = false;
    if (log->holds_switch_out && now_ns() - log->occupant.out_ns > LONGEST_DISPLACEMENT_NS) {
        release_switch_out(log);
        submit_rows(log);
    }
    pthread_mutex_unlock(&log->lock);
}

void switch_log_finish(struct switch_log *log, bool lost_tail) {
    pthread_mutex_lock(&log->lock);
    (lost_tail ? note_loss : release_switch_out)(log);
    submit_rows(log);
    pthread_mutex_unlock(&log->lock);
}
