#include "sources/perf/perf_events.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "sources/perf/cpus.h"
#include "unwind/arch.h"

#define KIB 1024
// Enough for most stacks when the reader comes late. When it is on time, it reads the rest from the thread.
#define STACK_COPY_BYTES (8 * KIB)
#define MAX_HALVINGS 7

static const struct {
    size_t wanted_bytes, least_bytes;
} RING_SIZES[STREAM_COUNT] = {
    [STREAM_SAMPLES] = {512 * KIB, 16 * KIB},
    [STREAM_SWITCHES] = {1024 * KIB, 8 * KIB},
    [STREAM_TASKS] = {256 * KIB, 8 * KIB},
    [STREAM_WAKE_UPS] = {1024 * KIB, 8 * KIB},
};

static uint64_t most_locked_bytes;

void perf_events_limit_locked_bytes(uint64_t most_bytes) { most_locked_bytes = most_bytes; }

struct followed_event {
    int fd;
    enum stream stream;
    struct cpu_rings *cpu;
};

static int open_event(struct perf_event_attr attributes, uint32_t tid, int cpu) {
    return (int)syscall(SYS_perf_event_open, &attributes, tid, cpu, -1, PERF_FLAG_FD_CLOEXEC);
}

static struct perf_event_attr dummy_attributes(void) {
    return (struct perf_event_attr){
        .size = PERF_ATTR_SIZE_VER5,
        .type = PERF_TYPE_SOFTWARE,
        .config = PERF_COUNT_SW_DUMMY,
        .sample_type = PERF_SAMPLE_TID | PERF_SAMPLE_TIME,
        .disabled = 1,
        .exclude_kernel = 1,
        .exclude_hv = 1,
        .sample_id_all = 1,
        .use_clockid = 1,
        .clockid = CLOCK_MONOTONIC,
    };
}

static struct perf_event_attr stream_attributes(const struct perf_events *events, enum stream stream) {
    struct perf_event_attr attributes = dummy_attributes();
    attributes.inherit = 1;
    attributes.read_format = events->counts_losses ? READ_FORMAT_LOST : 0;
    if (stream == STREAM_SAMPLES) {
        attributes.config = PERF_COUNT_SW_CPU_CLOCK;
        attributes.sample_period = events->period_ns;
        attributes.sample_type |= PERF_SAMPLE_IP | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
        attributes.sample_type |= PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_PERIOD;
        attributes.sample_type |= events->kernel_samples ? PERF_SAMPLE_CALLCHAIN : 0;
        attributes.sample_regs_user = arch_sample_registers_mask;
        attributes.sample_stack_user = events->stack_copy_bytes;
        attributes.exclude_kernel = !events->kernel_samples;
        attributes.exclude_callchain_user = 1;
        attributes.wakeup_events = 1;
    }
    if (stream == STREAM_WAKE_UPS) {
        attributes.type = PERF_TYPE_TRACEPOINT;
        attributes.config = events->waking.id;
        attributes.sample_period = 1;
        attributes.sample_type |= PERF_SAMPLE_RAW;
        attributes.exclude_kernel = 0;
    }
    attributes.context_switch = stream == STREAM_SWITCHES;
    attributes.mmap = attributes.mmap2 = attributes.comm = attributes.comm_exec = attributes.task =
        stream == STREAM_TASKS;
    return attributes;
}

static bool can_sample(const struct perf_events *events) {
    int fd = open_event(stream_attributes(events, STREAM_SAMPLES), 0, -1);
    return fd >= 0 && close(fd) == 0;
}

// The trial event stays open: closing a tracepoint's last event takes tens of milliseconds.
static void probe_wake_ups(struct perf_events *events) {
    if (events->kernel_samples)
        events->waking = wake_tracepoint_find();
    struct perf_event_attr attributes = stream_attributes(events, STREAM_WAKE_UPS);
    attributes.inherit = 0;
    events->waking_fd = events->waking.id ? open_event(attributes, 0, -1) : -1;
    events->follows_wake_ups = events->waking_fd >= 0;
    events->stream_count = events->follows_wake_ups ? STREAM_COUNT : STREAM_WAKE_UPS;
}

static bool probe_features(struct perf_events *events) {
    if (!can_sample(events))
        return false;
    events->kernel_samples = true;
    events->kernel_samples = can_sample(events);
    events->counts_losses = true;
    events->counts_losses = !avoid_new_kernel_features() && can_sample(events);
    probe_wake_ups(events);
    for (int stream = 0; stream < STREAM_COUNT; stream++) {
        struct perf_event_attr attributes = stream_attributes(events, stream);
        events->layouts[stream] = (struct perf_layout){
            .sample_type = attributes.sample_type,
            .sample_regs_user = attributes.sample_regs_user,
            .sample_id_all = true,
        };
    }
    return true;
}

static void add_cpus(struct perf_events *events) {
    struct buffer numbers = {0};
    list_cpus(&numbers);
    events->cpus = allocate(numbers.size / sizeof(int) * sizeof *events->cpus);
    BUFFER_EACH(int, cpu, &numbers)
        events->cpus[events->cpu_count++] = (struct cpu_rings){
            .cpu = *cpu,
            .timers = {.usual_period_ns = events->period_ns, .lock = PTHREAD_MUTEX_INITIALIZER},
        };
    buffer_free(&numbers);
}

static void unmap_rings(struct perf_events *events) {
    int error = errno;
    for (size_t index = 0; index < events->cpu_count; index++)
        for (int stream = 0; stream < STREAM_COUNT; stream++)
            ring_deinit(&events->cpus[index].rings[stream]);
    errno = error;
}

static size_t ring_bytes(enum stream stream, int halvings) {
    size_t least_bytes = MAX(RING_SIZES[stream].least_bytes, (size_t)getpagesize());
    return MAX(RING_SIZES[stream].wanted_bytes >> halvings, least_bytes);
}

static uint64_t locked_bytes(const struct perf_events *events, int halvings) {
    uint64_t bytes_per_cpu = 0;
    for (int stream = 0; stream < events->stream_count; stream++)
        bytes_per_cpu += (size_t)getpagesize() + ring_bytes(stream, halvings);
    return bytes_per_cpu * events->cpu_count;
}

// The rings belong to idle events of our own. One that belonged to a target thread would hang up on its exit.
static const char *map_rings(struct perf_events *events, int halvings) {
    for (size_t index = 0; index < events->cpu_count; index++) {
        for (int stream = 0; stream < events->stream_count; stream++) {
            struct cpu_rings *cpu = &events->cpus[index];
            struct perf_event_attr attributes = dummy_attributes();
            attributes.watermark = 1;
            attributes.wakeup_watermark = (uint32_t)ring_bytes(stream, halvings) / (stream == STREAM_SAMPLES ? 1 : 4);
            int fd = open_event(attributes, 0, cpu->cpu);
            if (fd < 0)
                return "open";
            if (!ring_init(&cpu->rings[stream], fd, ring_bytes(stream, halvings), &events->layouts[stream])) {
                close(fd);
                return "rings";
            }
        }
    }
    return NULL;
}

const char *perf_events_init(struct perf_events *events, uint64_t period_ns) {
    *events = (struct perf_events){.period_ns = period_ns, .stack_copy_bytes = STACK_COPY_BYTES, .waking_fd = -1};
    if (!probe_features(events))
        return "open";
    add_cpus(events);
    // Other recordings by this user draw on the same allowance of locked memory, so only trying tells.
    // Many CPUs start smaller, which keeps the total moderate.
    const char *failed_step = "rings";
    errno = EPERM;
    for (int halvings = (events->cpu_count > 8) + (events->cpu_count > 32); halvings <= MAX_HALVINGS; halvings++) {
        if (most_locked_bytes && locked_bytes(events, halvings) > most_locked_bytes)
            continue;
        events->stack_copy_bytes = (uint32_t)MIN(STACK_COPY_BYTES, ring_bytes(STREAM_SAMPLES, halvings) / 8);
        if (!(failed_step = map_rings(events, halvings)))
            break;
        unmap_rings(events);
    }
    return failed_step;
}

static void close_events(struct buffer *opened, size_t kept_bytes) {
    int error = errno;
    for (; opened->size > kept_bytes; opened->size -= sizeof(struct followed_event))
        close(((struct followed_event *)((char *)opened->bytes + opened->size))[-1].fd);
    errno = error;
}

void perf_events_drop_prepared(struct perf_events *events) {
    close_events(&events->prepared, 0);
    buffer_free(&events->prepared);
}

void perf_events_deinit(struct perf_events *events) {
    perf_events_drop_prepared(events);
    close_events(&events->followed, 0);
    buffer_free(&events->followed);
    unmap_rings(events);
    for (size_t index = 0; index < events->cpu_count; index++)
        sample_timers_reset(&events->cpus[index].timers, events->period_ns);
    if (events->waking_fd >= 0)
        close(events->waking_fd);
    free(events->cpus);
    *events = (struct perf_events){0};
}

// Appends to `opened` the thread's events of one stream, one for each CPU.
static bool follow_stream(const struct perf_events *events, struct buffer *opened, uint32_t tid, enum stream stream,
                          unsigned flags, uint64_t period_ns) {
    bool wanted = stream != STREAM_SAMPLES || flags & FOLLOW_WITH_SAMPLES;
    struct perf_event_attr attributes = stream_attributes(events, stream);
    if (stream == STREAM_SAMPLES)
        attributes.sample_period = period_ns;
    attributes.enable_on_exec = wanted && flags & FOLLOW_FROM_EXEC;
    for (struct cpu_rings *cpu = events->cpus; cpu < events->cpus + events->cpu_count; cpu++) {
        struct followed_event event = {open_event(attributes, tid, cpu->cpu), stream, cpu};
        if (event.fd < 0)
            return false;
        buffer_append(opened, &event, sizeof event);
        if (ioctl(event.fd, PERF_EVENT_IOC_SET_OUTPUT, cpu->rings[stream].fd) != 0 ||
            (wanted && !attributes.enable_on_exec && ioctl(event.fd, PERF_EVENT_IOC_ENABLE, 0) != 0))
            return false;
    }
    return true;
}

static bool follow_streams(struct perf_events *events, uint32_t tid, unsigned flags) {
    size_t kept_bytes = events->followed.size;
    // Samples last: the others explain them.
    for (int stream = events->follows_wake_ups ? STREAM_WAKE_UPS : STREAM_TASKS; stream >= 0; stream--) {
        if (!follow_stream(events, &events->followed, tid, stream, flags, events->period_ns)) {
            close_events(&events->followed, kept_bytes);
            return false;
        }
    }
    return true;
}

static void drop_wake_ups(struct perf_events *events) {
    struct buffer kept = {0};
    BUFFER_EACH(struct followed_event, event, &events->followed) {
        if (event->stream == STREAM_WAKE_UPS)
            close(event->fd);
        else
            buffer_append(&kept, event, sizeof *event);
    }
    buffer_free(&events->followed);
    events->followed = kept;
    events->follows_wake_ups = false;
}

bool perf_events_follow(struct perf_events *events, uint32_t tid, unsigned flags) {
    if (follow_streams(events, tid, flags))
        return true;
    if (errno != EMFILE || !events->follows_wake_ups)
        return false;
    drop_wake_ups(events); // They can be inferred, and the other streams need their descriptors.
    return follow_streams(events, tid, flags);
}

void perf_events_switch(struct perf_events *events, enum stream stream, bool on) {
    BUFFER_EACH(struct followed_event, event, &events->followed)
        if (event->stream == stream)
            ioctl(event->fd, on ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE, 0);
}

bool perf_events_prepare_timers(struct perf_events *events, uint32_t tid, uint64_t period_ns) {
    return follow_stream(events, &events->prepared, tid, STREAM_SAMPLES, 0, period_ns);
}

static uint64_t read_lost(const struct perf_events *events, int fd) {
    struct {
        uint64_t value, lost;
    } counts;
    return events->counts_losses && read(fd, &counts, sizeof counts) == sizeof counts ? counts.lost : 0;
}

void perf_events_replace_timers(struct perf_events *events, uint64_t period_ns, bool varies) {
    events->period_ns = period_ns;
    for (size_t index = 0; index < events->cpu_count; index++)
        sample_timers_reset(&events->cpus[index].timers, period_ns);
    struct buffer old = events->followed;
    events->followed = events->prepared;
    events->prepared = (struct buffer){0};
    BUFFER_EACH(struct followed_event, event, &events->followed)
        if (varies)
            sample_timers_add(&event->cpu->timers, event->fd);
    perf_events_switch(events, STREAM_SAMPLES, true);
    BUFFER_EACH(struct followed_event, event, &old) {
        if (event->stream != STREAM_SAMPLES) {
            buffer_append(&events->followed, event, sizeof *event);
            continue;
        }
        event->cpu->lost_by_closed_timers += read_lost(events, event->fd);
        close(event->fd);
    }
    buffer_free(&old);
    perf_events_switch(events, STREAM_SAMPLES, true); // A thread that was being made just then is still off.
}

void perf_events_count_losses(struct perf_events *events) {
    if (!events->counts_losses)
        return;
    for (struct cpu_rings *cpu = events->cpus; cpu < events->cpus + events->cpu_count; cpu++)
        for (int stream = 0; stream < STREAM_COUNT; stream++)
            cpu->rings[stream].lost_count = stream == STREAM_SAMPLES ? cpu->lost_by_closed_timers : 0;
    BUFFER_EACH(struct followed_event, event, &events->followed)
        event->cpu->rings[event->stream].lost_count += read_lost(events, event->fd);
}

uint64_t perf_events_lost(const struct perf_events *events, enum stream stream) {
    uint64_t lost_count = 0;
    for (size_t index = 0; index < events->cpu_count; index++)
        lost_count += events->cpus[index].rings[stream].lost_count;
    return lost_count;
}
