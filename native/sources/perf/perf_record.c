#include "sources/perf/perf_record.h"

#include <string.h>
#include <sys/mman.h>

#include "output/format.h"

// Newer than the oldest headers that we build with.
#define MISC_MMAP_BUILD_ID (1u << 14)
#define BRANCH_HW_INDEX (1u << 17)
#define BRANCH_COUNTERS (1u << 19)
#define MAX_BUILD_ID_BYTES 20

#define SAMPLE_ID_FIELDS \
    (PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU | \
     PERF_SAMPLE_IDENTIFIER)

struct cursor {
    const uint8_t *next;
    size_t left;
    bool overrun;
};

static inline const uint8_t *take(struct cursor *cursor, uint64_t count, size_t item_bytes) {
    if (count > cursor->left / item_bytes) {
        cursor->overrun = true;
        return NULL;
    }
    const uint8_t *start = cursor->next;
    cursor->next += count * item_bytes;
    cursor->left -= count * item_bytes;
    return start;
}

static inline uint64_t take_integer(struct cursor *cursor, size_t size) {
    uint64_t value = 0;
    const uint8_t *bytes = take(cursor, 1, size);
    if (bytes)
        memcpy(&value, bytes, size);
    return value;
}

static inline uint64_t take_word_if(struct cursor *cursor, uint64_t present) {
    return present ? take_integer(cursor, 8) : 0;
}

static const char *take_string(struct cursor *cursor) {
    cursor->overrun |= !memchr(cursor->next, 0, cursor->left);
    return (const char *)cursor->next;
}

static inline void take_ids(struct cursor *cursor, struct perf_record *record) {
    record->pid = take_integer(cursor, 4);
    record->tid = take_integer(cursor, 4);
}

// Samples and the trailers of other records share these fields, in this order.
static inline void take_common(struct cursor *cursor, uint64_t fields, struct perf_record *record) {
    if (fields & PERF_SAMPLE_TID)
        take_ids(cursor, record);
    record->time_ns = take_word_if(cursor, fields & PERF_SAMPLE_TIME);
    take_word_if(cursor, fields & PERF_SAMPLE_ADDR);
    if (fields & PERF_SAMPLE_ID)
        record->id = take_integer(cursor, 8);
    record->stream_id = take_word_if(cursor, fields & PERF_SAMPLE_STREAM_ID);
    if (fields & PERF_SAMPLE_CPU)
        record->cpu = (uint32_t)take_integer(cursor, 8);
}

static void skip_counts(struct cursor *cursor, uint64_t format) {
    uint64_t events = format & PERF_FORMAT_GROUP ? take_integer(cursor, 8) : 1;
    take_word_if(cursor, format & PERF_FORMAT_TOTAL_TIME_ENABLED);
    take_word_if(cursor, format & PERF_FORMAT_TOTAL_TIME_RUNNING);
    take(cursor, events, 8 * (1 + !!(format & PERF_FORMAT_ID) + !!(format & READ_FORMAT_LOST)));
}

static void take_branches(struct cursor *cursor, uint64_t branch_type, struct perf_sample *sample) {
    sample->branch_count = take_integer(cursor, 8);
    take_word_if(cursor, branch_type & BRANCH_HW_INDEX);
    sample->branches = take(cursor, sample->branch_count, sizeof(struct perf_branch_entry));
    take(cursor, branch_type & BRANCH_COUNTERS ? sample->branch_count : 0, 8);
}

static void parse_sample(struct cursor *cursor, const struct perf_layout *layout, struct perf_record *record) {
    uint64_t fields = layout->sample_type;
    struct perf_sample *sample = &record->sample;
    *sample = (struct perf_sample){.registers_mask = layout->sample_regs_user};
    record->id = take_word_if(cursor, fields & PERF_SAMPLE_IDENTIFIER);
    sample->ip = take_word_if(cursor, fields & PERF_SAMPLE_IP);
    take_common(cursor, fields, record);
    sample->period = take_word_if(cursor, fields & PERF_SAMPLE_PERIOD);
    if (fields & PERF_SAMPLE_READ)
        skip_counts(cursor, layout->read_format);
    sample->callchain_length = take_word_if(cursor, fields & PERF_SAMPLE_CALLCHAIN);
    sample->callchain = take(cursor, sample->callchain_length, 8);
    sample->raw_size = fields & PERF_SAMPLE_RAW ? take_integer(cursor, 4) : 0;
    sample->raw = take(cursor, sample->raw_size, 1);
    if (fields & PERF_SAMPLE_BRANCH_STACK)
        take_branches(cursor, layout->branch_sample_type, sample);

    uint64_t abi = take_word_if(cursor, fields & PERF_SAMPLE_REGS_USER);
    if (abi != PERF_SAMPLE_REGS_ABI_NONE) {
        const uint8_t *registers = take(cursor, __builtin_popcountll(layout->sample_regs_user), 8);
        sample->registers = abi == PERF_SAMPLE_REGS_ABI_64 ? registers : NULL;
    }
    uint64_t reserved_bytes = take_word_if(cursor, fields & PERF_SAMPLE_STACK_USER);
    sample->stack = take(cursor, reserved_bytes, 1);
    sample->stack_size = take_word_if(cursor, reserved_bytes); // The copy stops at an untouched page.
    cursor->overrun |= sample->stack_size > reserved_bytes;
}

static void parse_mapping(struct cursor *cursor, struct perf_record *record) {
    struct mapped_file *mapping = &record->mapping;
    *mapping = (struct mapped_file){.executable = !(record->misc & PERF_RECORD_MISC_MMAP_DATA)};
    take_ids(cursor, record);
    mapping->start = take_integer(cursor, 8);
    mapping->size = take_integer(cursor, 8);
    mapping->file_offset = take_integer(cursor, 8);
    if (record->type == PERF_RECORD_MMAP2) {
        if (record->misc & MISC_MMAP_BUILD_ID) {
            mapping->build_id_size = (uint8_t)take_integer(cursor, 4);
            mapping->build_id = take(cursor, MAX_BUILD_ID_BYTES, 1);
            cursor->overrun |= mapping->build_id_size > MAX_BUILD_ID_BYTES;
        } else {
            take(cursor, 2, 4); // The device, which stat() spells differently on overlayfs and btrfs.
            mapping->inode = take_integer(cursor, 8);
            take(cursor, 1, 8);
        }
        mapping->executable = take_integer(cursor, 8) & PROT_EXEC;
    }
    mapping->path = take_string(cursor);
}

static void parse_trailer(struct cursor *cursor, uint64_t fields, struct perf_record *record) {
    size_t size = 0;
    for (uint64_t rest = fields; rest; rest &= rest - 1)
        size += 8;
    if (size > cursor->left) {
        cursor->overrun = true;
        return;
    }
    cursor->left -= size;
    struct cursor trailer = {cursor->next + cursor->left, size, false};
    take_common(&trailer, fields, record);
    if (fields & PERF_SAMPLE_IDENTIFIER)
        record->id = take_integer(&trailer, 8);
}

bool perf_record_parse(const struct perf_layout *layout, const void *bytes, size_t size,
                       struct perf_record *record) {
    struct perf_event_header header;
    if (size < sizeof header)
        return false;
    memcpy(&header, bytes, sizeof header);
    if (header.size < sizeof header || header.size > size)
        return false;
    struct cursor cursor = {(const uint8_t *)bytes + sizeof header, header.size - sizeof header, false};
    record->type = header.type;
    record->misc = header.misc;
    record->time_ns = record->id = record->stream_id = record->pid = record->tid = 0;
    record->cpu = NO_CPU;
    if (header.type != PERF_RECORD_SAMPLE && layout->sample_id_all)
        parse_trailer(&cursor, layout->sample_type & SAMPLE_ID_FIELDS, record);

    switch (header.type) {
    case PERF_RECORD_SAMPLE:
        parse_sample(&cursor, layout, record);
        break;
    case PERF_RECORD_MMAP:
    case PERF_RECORD_MMAP2:
        parse_mapping(&cursor, record);
        break;
    case PERF_RECORD_COMM:
        take_ids(&cursor, record);
        record->name = take_string(&cursor);
        break;
    case PERF_RECORD_FORK:
    case PERF_RECORD_EXIT:
        record->pid = take_integer(&cursor, 4);
        record->parent.pid = take_integer(&cursor, 4);
        record->tid = take_integer(&cursor, 4);
        record->parent.tid = take_integer(&cursor, 4);
        record->time_ns = take_integer(&cursor, 8);
        break;
    case PERF_RECORD_LOST:
    case PERF_RECORD_LOST_SAMPLES:
        take_word_if(&cursor, header.type == PERF_RECORD_LOST);
        record->lost_count = take_integer(&cursor, 8);
        break;
    }
    return !cursor.overrun;
}
