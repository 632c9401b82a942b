#include "sources/replay/replay.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/epoch.h"
#include "output/intern.h"
#include "output/writer.h"
#include "sources/perf/convert.h"
#include "sources/replay/index.h"
#include "sources/replay/lbr.h"
#include "stacks/builder.h"
#include "target/modules.h"

enum { RECORDS_PER_FLUSH = 4096 };
// The idle task's own id, 0, means "no thread" in a recording. Linux gives out none as high as this.
enum { SWAPPER_ID = 1 << 22 };

// Static because the module locator takes no context.
static struct {
    struct replay_plan plan;
    const uint8_t *data;
    struct replay_index index;
    uint64_t *event_samples; // By event.
    uint64_t idle_samples, threadless_samples, ring_losses, event_losses, kernel_text_address;
    uint64_t now_ns;
    uint32_t root_pid;
    bool has_kernel_samples;
    struct stack_builder *builder;
    struct batch *batch;
    uint64_t last_record_ns[NO_CPU]; // By CPU.
} replay;

static const char *locate_file(const struct mapped_file *mapping) {
    static char cached_path[PATH_MAX];
    uint64_t written_ns = replay.plan.header.written_realtime_ns;
    uint64_t age_ns = replay.index.end_ns - MIN(replay.index.end_ns, MAX(replay.now_ns, replay.index.start_ns));
    return replay_plan_locate(&replay.plan, mapping, written_ns - MIN(age_ns, written_ns), cached_path);
}

// For a thread that was there before perf, or whose fork record was lost.
static void introduce_thread(const struct perf_record *record, uint32_t parent_tid) {
    if (!tasks_find_thread(record->tid))
        tasks_add(&(struct task_record){record->time_ns, record->pid, record->tid, parent_tid, TASK_PRESENT, ""}, 0);
}

static void add_sample(const struct perf_record *record, const struct replay_event *event) {
    introduce_thread(record, 0);
    struct raw_sample raw = perf_raw_sample(record);
    raw.has_registers &= replay.plan.header.can_unwind;
    if (event->branch_sample_type & PERF_SAMPLE_BRANCH_CALL_STACK)
        take_lbr_frames(&raw, &record->sample);
    struct sample_record row = {
        .time_ns = record->time_ns,
        .tid = record->tid,
        .stack = build_stack(replay.builder, &raw).node,
        .cpu = record->cpu,
        .source = SOURCE_TIMER,
    };
    uint64_t period = event->sample_type & PERF_SAMPLE_PERIOD ? record->sample.period : event->default_period;
    batch_add(replay.batch, TABLE_SAMPLES, &row, 1);
    batch_add(replay.batch, TABLE_PERIODS, &period, 1);
    replay.has_kernel_samples |= (record->misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_KERNEL;
}

// An exiting thread gives up its ids a little before it leaves the CPU.
static bool has_thread(const struct perf_record *record) {
    return (int32_t)record->tid > 0 && (int32_t)record->pid > 0;
}

// Every sample is either added or counted under the reason why not.
static void apply_sample(struct perf_record *record, const struct replay_event *event) {
    replay.event_samples[event - replay.plan.events]++;
    if (!event->is_wanted)
        return;
    if (is_idle(record) && replay.plan.header.is_like_perf)
        record->pid = record->tid = SWAPPER_ID;
    if (has_thread(record))
        add_sample(record, event);
    else
        ++*(is_idle(record) ? &replay.idle_samples : &replay.threadless_samples);
}

static void add_switch(const struct perf_record *record) {
    introduce_thread(record, 0);
    struct switch_record row = {.time_ns = record->time_ns, .tid = record->tid, .cpu = record->cpu};
    if (record->misc & PERF_RECORD_MISC_SWITCH_OUT)
        row.event = record->misc & PERF_RECORD_MISC_SWITCH_OUT_PREEMPT ? SWITCH_OUT_PREEMPTED : SWITCH_OUT_BLOCKED;
    batch_add(replay.batch, TABLE_SWITCHES, &row, 1);
}

static void add_loss(const struct perf_record *record) {
    replay.ring_losses += record->lost_count;
    if (record->cpu == NO_CPU)
        return;
    struct switch_record row = {replay.last_record_ns[record->cpu], .cpu = record->cpu, .event = SWITCH_LOST};
    batch_add(replay.batch, TABLE_SWITCHES, &row, 1);
}

static void note_kernel_mapping(const struct mapped_file *mapping) {
    if (strcmp(mapping->path, "[kernel.kallsyms]_text") == 0)
        replay.kernel_text_address = mapping->file_offset;
}

static void apply(struct perf_record *record, const struct replay_event *event) {
    bool is_mapping = record->type == PERF_RECORD_MMAP || record->type == PERF_RECORD_MMAP2;
    if (record->type == PERF_RECORD_LOST) {
        add_loss(record);
    } else if (record->type == PERF_RECORD_LOST_SAMPLES) {
        replay.event_losses += record->lost_count;
    } else if (record->type == PERF_RECORD_SAMPLE) {
        apply_sample(record, event);
    } else if (!has_thread(record)) {
        if (is_mapping)
            note_kernel_mapping(&record->mapping);
    } else if (record->type == PERF_RECORD_SWITCH) {
        add_switch(record);
    } else if (record->type == PERF_RECORD_SWITCH_CPU_WIDE) {
        if (!replay.plan.header.is_like_perf)
            add_switch(record);
    } else if (record->type == PERF_RECORD_FORK && record->time_ns == 0) {
        introduce_thread(record, record->parent.tid);
    } else {
        if (is_mapping || record->type == PERF_RECORD_EXIT)
            introduce_thread(record, 0);
        perf_apply_task_record(record);
    }
    if (has_thread(record) && !replay.root_pid)
        replay.root_pid = record->pid;
}

// One thread does everything, so what is retired can be freed at once.
static void replay_records(void) {
    uint64_t count = 0, expired_ns = replay.index.start_ns;
    if (replay.index.is_system_wide) { // No program is the main one, so time without work goes to the idle task.
        replay.root_pid = SWAPPER_ID;
        tasks_add(&(struct task_record){0, SWAPPER_ID, SWAPPER_ID, 0, TASK_PRESENT, "swapper"}, 0);
    }
    BUFFER_EACH(struct indexed_record, entry, &replay.index.records) {
        struct perf_event_header header;
        struct perf_record record;
        memcpy(&header, replay.data + entry->offset, sizeof header);
        const struct replay_event *event =
            replay_plan_parse(&replay.plan, replay.data + entry->offset, header.size, &record);
        if (!event)
            continue;
        replay.now_ns = record.time_ns;
        record.cpu = MIN(record.cpu, NO_CPU);
        apply(&record, event);
        if (record.cpu != NO_CPU)
            replay.last_record_ns[record.cpu] = record.time_ns;
        if (record.time_ns > expired_ns + SECOND_NS) {
            tasks_expire();
            expired_ns = record.time_ns;
        }
        if (record.type != PERF_RECORD_SAMPLE && record.type != PERF_RECORD_SWITCH)
            epoch_reclaim();
        if (++count % RECORDS_PER_FLUSH == 0)
            writer_flush();
    }
    writer_flush();
}

static void write_meta(void) {
    writer_write_meta("{\"start_ns\":%" PRIu64 ",\"end_ns\":%" PRIu64 ",\"root_pid\":%" PRIu32 ",\"kernel_samples\":%s}",
                      replay.index.start_ns, replay.index.end_ns, replay.root_pid,
                      replay.has_kernel_samples ? "true" : "false");
}

// The fields of Totals in perflat/record/perf_data/replay.py.
static void write_totals(int fd) {
    const struct {
        const char *name;
        uint64_t value;
    } totals[] = {
        {"idle_samples", replay.idle_samples},
        {"threadless_samples", replay.threadless_samples},
        {"malformed_samples", replay.index.malformed_samples},
        {"malformed_records", replay.index.malformed_records},
        {"lost_records", MAX(replay.ring_losses, replay.event_losses)}, // Newer perf reports one loss both ways.
        {"intact_bytes", replay.index.intact_size},
        {"kernel_text_address", replay.kernel_text_address},
        {"is_system_wide", replay.index.is_system_wide},
        {"has_hardware_trace", replay.index.has_hardware_trace},
    };
    dprintf(fd, "{");
    for (size_t index = 0; index < COUNT_OF(totals); index++)
        dprintf(fd, "\"%s\":%" PRIu64 ",", totals[index].name, totals[index].value);
    dprintf(fd, "\"event_samples\":[");
    for (size_t index = 0; index < replay.plan.header.event_count; index++)
        dprintf(fd, "%s%" PRIu64, index ? "," : "", replay.event_samples[index]);
    if (dprintf(fd, "]}") < 0)
        die("write its totals");
}

int replay_main(int argc, char **argv) {
    if (argc != 3)
        return 2;
    replay_plan_read(&replay.plan);
    uint64_t data_offset = replay.plan.header.data_offset, size = data_offset + replay.plan.header.data_size;
    const uint8_t *file = mmap(NULL, MAX(size, 1), PROT_READ, MAP_PRIVATE, atoi(argv[1]), 0);
    if (file == MAP_FAILED)
        die("map the file");
    replay.data = file + data_offset;

    writer_start(STDOUT_FILENO);
    intern_start();
    modules_set_locator(locate_file);
    replay.builder = stack_builder_new();
    replay.batch = batch_new();
    replay.event_samples = allocate(replay.plan.header.event_count * sizeof *replay.event_samples);
    replay.index = replay_index_build(&replay.plan, replay.data);
    if (!replay.index.has_hardware_trace)
        replay_records();
    write_meta();
    write_totals(atoi(argv[2]));
    if ((errno = writer_error()))
        die("write the converted records");
    return 0;
}
