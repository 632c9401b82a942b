#include "sources/perf/wake_log.h"

#include <sys/stat.h>

#include "output/writer.h"
#include "sources/perf/task_records.h"
#include "target/tasks.h"

#define FIRST_PID_NAMESPACE_INODE 0xEFFFFFFCu
#define MAX_TIDS (1u << 22) // The kernel's PID_MAX_LIMIT.

struct wake_log {
    pthread_mutex_t lock;
    struct ring *ring;
    const struct wake_tracepoint *tracepoint;
    struct batch *batch;
    struct buffer rows;
    struct wake_up_record last;
    uint32_t stranger; // The last thread that turned out not to be recorded. Mostly it is this CPU's reader.
};

// In a container the tracepoint gives the host's ids, and perf gives ours, for the running thread only. So a thread's
// wake-ups can be named once it has woken another or been sampled. NULL outside a container.
static _Atomic uint32_t *our_tids;

struct wake_log *wake_log_new(struct ring *ring, const struct wake_tracepoint *tracepoint) {
    struct stat namespace;
    if (!our_tids && stat("/proc/self/ns/pid", &namespace) == 0 && namespace.st_ino != FIRST_PID_NAMESPACE_INODE)
        our_tids = allocate(MAX_TIDS * sizeof *our_tids); // Only the pages that are touched take memory.
    struct wake_log *log = allocate(sizeof *log);
    pthread_mutex_init(&log->lock, NULL);
    log->ring = ring;
    log->tracepoint = tracepoint;
    log->batch = batch_new();
    return log;
}

static void translate_ids(const struct perf_record *record, struct wake_up_record *row) {
    _Atomic uint32_t *waker = &our_tids[row->waker % MAX_TIDS];
    if (record->tid != UINT32_MAX && *waker != record->tid) // A thread loses its id late in its exit.
        *waker = record->tid;
    row->waker = *waker;
    row->tid = our_tids[row->tid % MAX_TIDS];
}

static bool is_recorded(struct wake_log *log, uint32_t tid) {
    if (tid && tid != log->stranger && !tasks_find_thread(tid))
        task_records_apply();
    if (tasks_find_thread(tid))
        return true;
    log->stranger = tid ? tid : log->stranger;
    return false;
}

static void apply(struct wake_log *log, const struct perf_record *record) {
    struct wake_up_record row;
    if (record->type == PERF_RECORD_LOST) {
        struct wake_up_record loss[] = {{.time_ns = log->last.time_ns, .context = WAKE_LOSS_BEGINS},
                                        {.time_ns = record->time_ns, .context = WAKE_LOSS_ENDS}};
        buffer_append(&log->rows, loss, sizeof loss);
    }
    if (record->type != PERF_RECORD_SAMPLE || !wake_tracepoint_decode(log->tracepoint, record, &row))
        return;
    if (our_tids)
        translate_ids(record, &row);
    // Some kernels report it to the woken thread's event too. Nobody falls asleep again this soon.
    bool is_repeat = row.tid == log->last.tid && row.waker == log->last.waker &&
                     row.time_ns - log->last.time_ns < MICROSECOND_NS;
    log->last = row;
    if (is_repeat || !is_recorded(log, row.tid))
        return;
    if (row.context == WAKE_INTERRUPT || !is_recorded(log, row.waker))
        row.waker = 0;
    buffer_append(&log->rows, &row, sizeof row);
}

void wake_log_drain(struct wake_log *log) {
    if (!log || !ring_has_records(log->ring))
        return;
    struct perf_record record;
    pthread_mutex_lock(&log->lock);
    // A bound, for in a storm the ring may never be empty.
    for (uint64_t end = log->ring->tail + log->ring->data_bytes; log->ring->tail < end && ring_peek(log->ring, &record);
         ring_pop(log->ring))
        apply(log, &record);
    if (log->rows.size)
        batch_add(log->batch, TABLE_WAKE_UPS, log->rows.bytes, log->rows.size / sizeof(struct wake_up_record));
    log->rows.size = 0;
    pthread_mutex_unlock(&log->lock);
}
