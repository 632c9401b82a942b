#include "sources/perf/single_sample.h"

#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "unwind/arch.h"

#define PERIOD_NS (200 * MICROSECOND_NS)
#define STACK_COPY_BYTES (60 * 1024) // The thread runs on, so the copy is all that there is to unwind.
#define RING_BYTES (64 * 1024)

static struct perf_layout layout = {
    .sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER,
};

static int open_timer(uint32_t tid, bool also_in_kernel) {
    struct perf_event_attr attributes = {
        .size = PERF_ATTR_SIZE_VER5,
        .type = PERF_TYPE_SOFTWARE,
        .config = PERF_COUNT_SW_CPU_CLOCK,
        .sample_period = PERIOD_NS,
        .sample_type = layout.sample_type,
        .sample_regs_user = layout.sample_regs_user = arch_sample_registers_mask,
        .sample_stack_user = STACK_COPY_BYTES,
        .wakeup_events = 1,
        .disabled = 1,
        .exclude_kernel = !also_in_kernel,
        .exclude_hv = 1,
        .use_clockid = 1,
        .clockid = CLOCK_MONOTONIC,
    };
    return (int)syscall(SYS_perf_event_open, &attributes, tid, -1, -1, PERF_FLAG_FD_CLOEXEC);
}

bool single_sample_init(struct ring *ring, uint32_t tid) {
    int fd = open_timer(tid, true);
    if (fd < 0 && (fd = open_timer(tid, false)) < 0)
        return false;
    if (ring_init(ring, fd, RING_BYTES, &layout))
        return true;
    close(fd);
    return false;
}

void single_sample_request(struct ring *ring) { ioctl(ring->fd, PERF_EVENT_IOC_REFRESH, 1); }
