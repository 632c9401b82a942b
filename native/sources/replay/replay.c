#include "sources/replay/replay.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/epoch.h"
#include "output/intern.h"
#include "output/writer.h"
#include "sources/perf/convert.h"
#include "sources/replay/plan.h"
#include "stacks/builder.h"
#include "target/modules.h"

// The records that perf itself adds to the kernel's.
enum {
    RECORD_FIRST_OF_PERF = 64,
    RECORD_AUXTRACE = 71,
    RECORD_THREAD_MAP = 73,
    RECORD_COMPRESSED = 81,
    RECORD_COMPRESSED2 = 83,
};
enum { RECORDS_PER_FLUSH = 4096 };
#define MAX_TIME_NS (UINT64_C(1) << 62)

struct indexed_record {
    uint64_t time_ns, offset;
};

// Static because the module locator takes no context.
static struct {
    struct replay_plan plan;
    const uint8_t *data;
    struct buffer index; // Of struct indexed_record.
    const char *unsupported;
    uint64_t intact_size, malformed_count, ring_losses, event_losses, kernel_text_address;
    uint64_t start_ns, end_ns, now_ns;
    uint32_t root_pid;
    bool has_kernel_samples;
    struct stack_builder *builder;
    struct batch *batch;
    uint64_t last_record_ns[NO_CPU]; // By CPU.
} replay;

static const char *unsupported_variant(struct perf_event_header header, const uint8_t *bytes) {
    struct PACKED {
        struct perf_event_header header;
        uint64_t count;
        int32_t first_tid;
    } thread_map = {0};
    if (header.type == RECORD_THREAD_MAP)
        memcpy(&thread_map, bytes, MIN(header.size, sizeof thread_map));
    if (thread_map.first_tid == -1 || header.type == PERF_RECORD_SWITCH_CPU_WIDE)
        return "system-wide";
    if (header.type == RECORD_COMPRESSED || header.type == RECORD_COMPRESSED2)
        return "compressed";
    return header.type == RECORD_AUXTRACE ? "hardware trace" : NULL;
}

static void index_record(uint64_t offset, size_t size) {
    struct perf_record record;
    if (!replay_plan_parse(&replay.plan, replay.data + offset, size, &record) || record.time_ns >= MAX_TIME_NS) {
        replay.malformed_count++;
        return;
    }
    buffer_append(&replay.index, &(struct indexed_record){record.time_ns, offset}, sizeof(struct indexed_record));
    // perf describes what existed before it started in records of time 0.
    if (record.time_ns && record.type != PERF_RECORD_LOST_SAMPLES) {
        replay.start_ns = replay.start_ns ? MIN(replay.start_ns, record.time_ns) : record.time_ns;
        replay.end_ns = MAX(replay.end_ns, record.time_ns);
    }
}

static int compare_records(const void *left, const void *right) {
    const struct indexed_record *a = left, *b = right;
    if (a->time_ns != b->time_ns)
        return a->time_ns < b->time_ns ? -1 : 1;
    return a->offset < b->offset ? -1 : 1;
}

// perf writes each CPU's ring in turn, so the file is not in time order.
static void index_records(void) {
    struct perf_event_header header;
    uint64_t offset = 0, size = replay.plan.header.data_size;
    for (; size - offset >= sizeof header && !replay.unsupported; offset += header.size) {
        memcpy(&header, replay.data + offset, sizeof header);
        if (header.type == 0 || header.size < sizeof header || header.size > size - offset)
            break;
        replay.unsupported = unsupported_variant(header, replay.data + offset);
        if (header.type < RECORD_FIRST_OF_PERF)
            index_record(offset, header.size);
    }
    replay.intact_size = offset;
    if (replay.index.size)
        qsort(replay.index.bytes, replay.index.size / sizeof(struct indexed_record), sizeof(struct indexed_record),
              compare_records);
}

static const char *locate_file(const struct mapped_file *mapping) {
    static char cached_path[PATH_MAX];
    uint64_t written_ns = replay.plan.header.written_realtime_ns;
    uint64_t age_ns = replay.end_ns - MIN(replay.end_ns, MAX(replay.now_ns, replay.start_ns));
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

static void apply(const struct perf_record *record, const struct replay_event *event) {
    bool has_thread = (int32_t)record->tid > 0 && (int32_t)record->pid > 0;
    bool is_mapping = record->type == PERF_RECORD_MMAP || record->type == PERF_RECORD_MMAP2;
    if (record->type == PERF_RECORD_LOST) {
        add_loss(record);
    } else if (record->type == PERF_RECORD_LOST_SAMPLES) {
        replay.event_losses += record->lost_count;
    } else if (!has_thread) {
        if (is_mapping)
            note_kernel_mapping(&record->mapping);
    } else if (record->type == PERF_RECORD_SAMPLE) {
        if (event->is_wanted)
            add_sample(record, event);
    } else if (record->type == PERF_RECORD_SWITCH) {
        add_switch(record);
    } else if (record->type == PERF_RECORD_FORK && record->time_ns == 0) {
        introduce_thread(record, record->parent.tid);
    } else {
        if (is_mapping || record->type == PERF_RECORD_EXIT)
            introduce_thread(record, 0);
        perf_apply_task_record(record);
    }
    if (has_thread && !replay.root_pid)
        replay.root_pid = record->pid;
}

// One thread does everything, so what is retired can be freed at once.
static void replay_records(void) {
    uint64_t count = 0, expired_ns = replay.start_ns;
    BUFFER_EACH(struct indexed_record, entry, &replay.index) {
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

static void write_totals(void) {
    writer_write_meta("{\"start_ns\":%" PRIu64 ",\"end_ns\":%" PRIu64 ",\"root_pid\":%" PRIu32
                      ",\"kernel_samples\":%s,\"replay\":{\"unsupported\":\"%s\",\"intact_bytes\":%" PRIu64
                      ",\"malformed_records\":%" PRIu64 ",\"lost_records\":%" PRIu64
                      ",\"kernel_text_address\":%" PRIu64 "}}",
                      replay.start_ns, replay.end_ns, replay.root_pid, replay.has_kernel_samples ? "true" : "false",
                      replay.unsupported ? replay.unsupported : "", replay.intact_size, replay.malformed_count,
                      MAX(replay.ring_losses, replay.event_losses), // Newer perf reports one loss both ways.
                      replay.kernel_text_address);
}

int replay_main(int argc, char **argv) {
    replay_plan_read(&replay.plan);
    uint64_t data_offset = replay.plan.header.data_offset;
    const uint8_t *file =
        mmap(NULL, data_offset + replay.plan.header.data_size, PROT_READ, MAP_PRIVATE, atoi(argv[argc - 1]), 0);
    if (file == MAP_FAILED)
        die("map the file");
    replay.data = file + data_offset;

    writer_start(STDOUT_FILENO);
    intern_start();
    modules_set_locator(locate_file);
    replay.builder = stack_builder_new();
    replay.batch = batch_new();
    index_records();
    if (!replay.unsupported)
        replay_records();
    write_totals();
    if ((errno = writer_error()))
        die("write the converted records");
    return 0;
}
