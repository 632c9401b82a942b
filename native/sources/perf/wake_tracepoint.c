#include "sources/perf/wake_tracepoint.h"

#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/procfs.h"

#define FORMAT_PATH "events/sched/sched_waking/format"

// The mount API of Linux 5.2, which old headers lack.
enum { FSOPEN = 430, FSCONFIG = 431, FSMOUNT = 432, CLOSE_ON_EXEC = 1, CREATE_SUPERBLOCK = 6, READ_ONLY = 1 };
// Every tracepoint's record begins with these.
enum { FLAGS_OFFSET = 2, CURRENT_TID_OFFSET = 4, IN_HARD_INTERRUPT = 0x08, IN_SOFT_INTERRUPT = 0x10, IN_NMI = 0x40 };

// The mount is attached to no folder, so nobody else sees it, and it goes with its descriptor.
static bool read_format_unmounted(char *text, size_t capacity) {
    int context = (int)syscall(FSOPEN, "tracefs", CLOSE_ON_EXEC);
    if (context < 0)
        return false;
    bool is_created = syscall(FSCONFIG, context, CREATE_SUPERBLOCK, NULL, NULL, 0) == 0;
    int root = is_created ? (int)syscall(FSMOUNT, context, CLOSE_ON_EXEC, READ_ONLY) : -1;
    close(context);
    if (root < 0)
        return false;
    bool was_read = proc_read(text, capacity, "/proc/self/fd/%d/" FORMAT_PATH, root);
    close(root);
    return was_read;
}

static uint64_t number_after(const char *text, const char *label) {
    const char *found = text ? strstr(text, label) : NULL;
    return found ? strtoull(found + strlen(label), NULL, 10) : 0;
}

struct wake_tracepoint wake_tracepoint_find(void) {
    char text[2048];
    if (!proc_read(text, sizeof text, "/sys/kernel/tracing/" FORMAT_PATH) && !read_format_unmounted(text, sizeof text))
        return (struct wake_tracepoint){0};
    size_t woken_offset = number_after(strstr(text, " pid;"), "offset:");
    return (struct wake_tracepoint){woken_offset ? number_after(text, "\nID:") : 0, woken_offset};
}

bool wake_tracepoint_decode(const struct wake_tracepoint *tracepoint, const struct perf_record *record,
                            struct wake_up_record *row) {
    const uint8_t *raw = record->sample.raw;
    uint32_t woken, waker;
    if (record->sample.raw_size < tracepoint->woken_offset + sizeof woken)
        return false;
    memcpy(&woken, raw + tracepoint->woken_offset, sizeof woken);
    memcpy(&waker, raw + CURRENT_TID_OFFSET, sizeof waker);
    enum wake_context context = raw[FLAGS_OFFSET] & (IN_HARD_INTERRUPT | IN_NMI) ? WAKE_INTERRUPT
                                : raw[FLAGS_OFFSET] & IN_SOFT_INTERRUPT          ? WAKE_SOFT_INTERRUPT
                                                                                 : WAKE_THREAD;
    *row = (struct wake_up_record){.time_ns = record->time_ns, .tid = woken, .waker = waker, .context = context};
    return true;
}
