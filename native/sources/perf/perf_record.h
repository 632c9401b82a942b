// Decodes one of the kernel's perf records, from a live ring or from a file. The bytes may be garbage.
#pragma once

#include <linux/perf_event.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/mapped_file.h"

#define READ_FORMAT_LOST (1u << 4) // PERF_FORMAT_LOST, which headers before Linux 6.0 lack.

// The fields of perf_event_attr that decide what a record holds.
struct perf_layout {
    uint64_t sample_type, read_format, sample_regs_user, branch_sample_type;
    bool sample_id_all;
};

struct perf_sample {
    uint64_t ip, period;
    const uint8_t *callchain; // 64-bit words at any alignment, innermost first, with PERF_CONTEXT_* marks.
    uint64_t callchain_length;
    const uint8_t *raw; // A tracepoint's own fields.
    uint64_t raw_size;
    const uint8_t *branches; // Of struct perf_branch_entry, at any alignment, the latest first.
    uint64_t branch_count;
    const uint8_t *registers; // NULL without a 64-bit user context.
    uint64_t registers_mask;
    const uint8_t *stack; // The part of the user stack's copy that is valid.
    uint64_t stack_size;
};

// Pointers point into the record's bytes. A field that the layout lacks is 0, and `cpu` is then NO_CPU.
struct perf_record {
    uint32_t type; // PERF_RECORD_*
    uint16_t misc;
    uint32_t pid, tid, cpu;
    uint64_t time_ns, id, stream_id;
    union {
        struct perf_sample sample;
        struct mapped_file mapping; // MMAP and MMAP2.
        const char *name;           // COMM.
        struct {
            uint32_t pid, tid;
        } parent;            // FORK and EXIT.
        uint64_t lost_count; // LOST and LOST_SAMPLES.
    };
};

// False if the record is malformed. A type not named above gets only the common fields.
bool perf_record_parse(const struct perf_layout *layout, const void *bytes, size_t size,
                       struct perf_record *record);
