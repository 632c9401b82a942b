#include "sources/perf/convert.h"

// A callchain is the kernel's addresses and then the user's, each part behind a PERF_CONTEXT_* mark.
static void split_callchain(const struct perf_record *record, struct raw_sample *raw) {
    const struct perf_sample *sample = &record->sample;
    bool in_kernel = (record->misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_KERNEL;
    struct address_list chain = {sample->callchain, sample->callchain_length};
    struct address_list *interrupted = in_kernel ? &raw->kernel_frames : &raw->user_frames, *part = interrupted;
    for (size_t index = 0; index < chain.count; index++) {
        uint64_t address = address_at(chain, index);
        if (address >= (uint64_t)PERF_CONTEXT_MAX) {
            part = address == (uint64_t)PERF_CONTEXT_KERNEL ? &raw->kernel_frames
                   : address == (uint64_t)PERF_CONTEXT_USER ? &raw->user_frames
                                                            : NULL;
            if (part && part->count) // Only a damaged record has a part twice.
                part = NULL;
        } else if (part && part->count++ == 0) {
            part->words = sample->callchain + index * sizeof address;
        }
    }
    if (!interrupted->count)
        *interrupted = (struct address_list){&sample->ip, 1};
}

struct raw_sample perf_raw_sample(const struct perf_record *record) {
    const struct perf_sample *sample = &record->sample;
    struct raw_sample raw = {
        .time_ns = record->time_ns,
        .tid = record->tid,
        .process = tasks_find_process(record->pid, record->time_ns),
        .is_on_cpu = true,
        .stack = sample->stack,
        .stack_size = sample->stack_size,
    };
    raw.has_registers =
        sample->registers && arch_decode_registers(sample->registers_mask, sample->registers, &raw.registers);
    split_callchain(record, &raw);
    return raw;
}

bool perf_apply_task_record(const struct perf_record *record) {
    uint32_t pid = record->pid, tid = record->tid;
    switch (record->type) {
    case PERF_RECORD_FORK:
        tasks_add(&(struct task_record){record->time_ns, pid, tid, record->parent.tid, TASK_FORK, ""},
                  record->parent.pid);
        break;
    case PERF_RECORD_EXIT:
        tasks_exit(tid, record->time_ns);
        break;
    case PERF_RECORD_COMM:
        if (record->misc & PERF_RECORD_MISC_COMM_EXEC)
            return tasks_exec(pid, record->time_ns, record->name);
        tasks_rename(pid, tid, record->time_ns, record->name);
        break;
    case PERF_RECORD_MMAP:
    case PERF_RECORD_MMAP2:
        tasks_map(pid, &record->mapping, record->time_ns);
        break;
    }
    return false;
}
