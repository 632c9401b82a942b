#include "sources/replay/index.h"

#include <stdlib.h>
#include <string.h>

// The records that perf itself adds to the kernel's.
enum {
    RECORD_FIRST_OF_PERF = 64,
    RECORD_AUXTRACE = 71,
    RECORD_THREAD_MAP = 73,
    RECORD_COMPRESSED = 81,
    RECORD_COMPRESSED2 = 83,
};
enum { KTHREADD_PID = 2 };
#define MAX_TIME_NS (UINT64_C(1) << 62)

static void note_perfs_record(struct replay_index *index, struct perf_event_header header, const uint8_t *bytes) {
    struct PACKED {
        struct perf_event_header header;
        uint64_t count;
        int32_t first_tid;
    } thread_map = {0};
    if (header.type == RECORD_THREAD_MAP)
        memcpy(&thread_map, bytes, MIN(header.size, sizeof thread_map));
    index->is_system_wide |= thread_map.first_tid == -1; // Any thread.
    index->has_hardware_trace |= header.type == RECORD_AUXTRACE;
    // The front end has unpacked these, unless damage to the header hid them.
    index->malformed_records += header.type == RECORD_COMPRESSED || header.type == RECORD_COMPRESSED2;
}

// An old perf writes no list of threads. But only a CPU's events see it idle, and only for those does perf
// describe the kernel's own threads.
static bool is_of_whole_cpus(const struct perf_record *record) {
    return record->type == PERF_RECORD_SWITCH_CPU_WIDE || (record->type == PERF_RECORD_SAMPLE && is_idle(record)) ||
           (record->type == PERF_RECORD_COMM && record->pid == KTHREADD_PID && strcmp(record->name, "kthreadd") == 0);
}

static void add_record(struct replay_index *index, const struct replay_plan *plan, const uint8_t *data,
                       uint64_t offset, struct perf_event_header header) {
    struct perf_record record;
    bool is_sample = header.type == PERF_RECORD_SAMPLE;
    if (!replay_plan_parse(plan, data + offset, header.size, &record) || record.time_ns >= MAX_TIME_NS ||
        (is_sample && !record.time_ns)) {
        ++*(is_sample ? &index->malformed_samples : &index->malformed_records);
        return;
    }
    buffer_append(&index->records, &(struct indexed_record){record.time_ns, offset}, sizeof(struct indexed_record));
    index->is_system_wide |= is_of_whole_cpus(&record);
    // perf describes what existed before it started in records of time 0.
    if (record.time_ns && record.type != PERF_RECORD_LOST_SAMPLES) {
        index->start_ns = index->start_ns ? MIN(index->start_ns, record.time_ns) : record.time_ns;
        index->end_ns = MAX(index->end_ns, record.time_ns);
    }
}

static int compare_records(const void *left, const void *right) {
    const struct indexed_record *a = left, *b = right;
    if (a->time_ns != b->time_ns)
        return a->time_ns < b->time_ns ? -1 : 1;
    return a->offset < b->offset ? -1 : 1;
}

struct replay_index replay_index_build(const struct replay_plan *plan, const uint8_t *data) {
    struct replay_index index = {0};
    struct perf_event_header header;
    uint64_t offset = 0, size = plan->header.data_size;
    for (; size - offset >= sizeof header && !index.has_hardware_trace; offset += header.size) {
        memcpy(&header, data + offset, sizeof header);
        if (header.type == 0 || header.size < sizeof header || header.size > size - offset)
            break;
        if (header.type < RECORD_FIRST_OF_PERF)
            add_record(&index, plan, data, offset, header);
        else
            note_perfs_record(&index, header, data + offset);
    }
    index.intact_size = offset;
    // perf writes each CPU's ring in turn, so the file is not in time order.
    if (index.records.size)
        qsort(index.records.bytes, index.records.size / sizeof(struct indexed_record), sizeof(struct indexed_record),
              compare_records);
    return index;
}
