#include "sources/perf/task_records.h"

#include "base/totals.h"
#include "output/writer.h"
#include "sources/perf/convert.h"
#include "sources/perf/rates.h"
#include "target/tasks.h"

struct source {
    struct ring *ring;
    int cpu;
    struct perf_record oldest;
};

static struct perf_events *events;
static struct source *sources;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic uint64_t first_exec_ns;
static _Atomic bool has_lost;

void task_records_start(struct perf_events *opened) {
    events = opened;
    sources = allocate(events->cpu_count * sizeof *sources);
}

// A set-user-ID exec gives an exit record, though the process goes on.
static bool has_escaped(uint32_t pid) {
    const struct process *process = tasks_find_process(pid, NEVER_NS);
    struct task_stat stat;
    return !(process && process->thread_count) && proc_task_stat(pid, pid, &stat) && !stat.exiting;
}

static void apply(struct source *source) {
    const struct perf_record *record = &source->oldest;
    if (record->type == PERF_RECORD_LOST) {
        source->ring->lost_count += record->lost_count;
        has_lost = true;
    } else if (perf_apply_task_record(record)) {
        // It was on this CPU before it had events, or under another id, so the kernel gives no switch-in.
        writer_add(TABLE_SWITCHES, &(struct switch_record){record->time_ns, record->tid, source->cpu, SWITCH_IN, 0});
    }
    const struct thread *ended = record->type == PERF_RECORD_EXIT ? tasks_find_thread(record->tid) : NULL;
    if (ended)
        rates_note_exit(task_age_ns(&ended->link, record->time_ns));
    if (record->type == PERF_RECORD_EXIT && record->tid == record->pid && has_escaped(record->pid))
        totals.escaped_processes++;
    if (!first_exec_ns && record->type == PERF_RECORD_COMM)
        first_exec_ns = record->time_ns;
}

static bool peek_until(struct source *source, uint64_t until_ns) {
    return ring_peek(source->ring, &source->oldest) && source->oldest.time_ns <= until_ns;
}

static void merge_rings(void) {
    // The cause of a record from before this instant, such as its thread's fork, is in some ring already.
    uint64_t until_ns = now_ns();
    size_t count = 0;
    for (size_t index = 0; index < events->cpu_count; index++) {
        sources[count].ring = &events->cpus[index].rings[STREAM_TASKS];
        sources[count].cpu = events->cpus[index].cpu;
        count += peek_until(&sources[count], until_ns);
    }
    while (count) {
        struct source *earliest = sources;
        for (struct source *source = sources + 1; source < sources + count; source++)
            if (source->oldest.time_ns < earliest->oldest.time_ns)
                earliest = source;
        apply(earliest);
        ring_pop(earliest->ring);
        if (!peek_until(earliest, until_ns))
            *earliest = sources[--count];
    }
}

bool task_records_apply(void) {
    for (size_t index = 0; index < events->cpu_count; index++) {
        if (ring_has_records(&events->cpus[index].rings[STREAM_TASKS])) {
            pthread_mutex_lock(&lock);
            merge_rings();
            pthread_mutex_unlock(&lock);
            return true;
        }
    }
    return false;
}

uint64_t task_records_first_exec_ns(void) { return first_exec_ns; }

bool task_records_take_loss(void) { return atomic_exchange(&has_lost, false); }
