// Records by a library inside the target, which samples running threads, and by scans, which read waits.
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "sources/timer/preloading.h"
#include "sources/timer/probe.h"
#include "sources/timer/segments.h"
#include "sources/timer/shared.h"

#define LIBRARY_NAME "perflat-timer.so"
#define PLAIN_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._-+@"
#define MAX_TOLD_PATH_BYTES 200 // It goes to the front end as a word of a short line.
#define SHORTEST_PERIOD_NS (4 * MILLISECOND_NS) // A faster tick would only raise the cost.
#define ROUTINE_INTERVAL_NS (20 * MILLISECOND_NS) // At the full rate.
#define CONTROL_INTERVAL_NS (40 * MILLISECOND_NS)
#define CALM_AFTER_NS (200 * MILLISECOND_NS)
// A polled thread's stack stands for the time to the next scan, so that time must not depend on what it does.
#define STEADY_SCANS 8

static struct preload preload;
static struct sampler *sampler;
static _Atomic uint64_t routine_interval_ns;
static uint64_t tick_ns;
static pthread_t scanner;
static struct wakeup stop_request;

static uint32_t ticks_in(uint64_t period_ns) {
    return (uint32_t)MAX((MAX(period_ns, SHORTEST_PERIOD_NS) + tick_ns / 2) / tick_ns, 1);
}

static void set_period(uint64_t wanted_ns) {
    uint64_t period_ns = ticks_in(wanted_ns) * tick_ns;
    routine_interval_ns = MIN(MAX(ROUTINE_INTERVAL_NS, 2 * period_ns), CONTROL_INTERVAL_NS);
    scan_set_period(wanted_ns);
    segments_set_ticks_per_sample(ticks_in(wanted_ns));
    writer_add(TABLE_RATES, &(struct rate_record){now_ns(), period_ns, routine_interval_ns});
}

// Scans follow each other closely while they find a CPU idle, where they displace nothing. While all are busy they
// come at the routine interval, and once no thread has waited for a while, only those for the controls are left. The
// samples and the threads' CPU clocks still place a wait that began between two scans.
static void *run(void *unused) {
    request_short_slice();
    size_t cpu_count = usable_cpu_count(), steady_scans = 0;
    uint64_t due_ns = now_ns(), control_due_ns = due_ns, waited_ns = 0;
    while (!wakeup_wait_until(&stop_request, due_ns)) {
        bool is_control = due_ns == control_due_ns;
        bool has_waited = segments_drain(sampler);
        struct scan_result found = scan_run(now_ns(), is_control);
        if (is_control)
            control_due_ns = next_scan_ns(due_ns, CONTROL_INTERVAL_NS);
        waited_ns = has_waited ? due_ns : waited_ns;
        steady_scans = found.polled_count ? STEADY_SCANS : steady_scans - MIN(steady_scans, 1);
        uint64_t next_ns = steady_scans || found.ready_count < cpu_count ? scan_next_ns(due_ns)
                           : due_ns < waited_ns + CALM_AFTER_NS          ? next_scan_ns(due_ns, routine_interval_ns)
                                                                         : NEVER_NS;
        due_ns = MIN(control_due_ns, next_ns);
    }
    return unused;
}

// The loader splits LD_PRELOAD at spaces and colons, and a folder on the way may be closed to the target.
static bool find_library(void) {
    char *path = preload.library;
    if (readlink("/proc/self/exe", path, sizeof preload.library - sizeof LIBRARY_NAME) <= 0)
        return false;
    strcpy(strrchr(path, '/') + 1, LIBRARY_NAME);
    bool is_plain = strlen(path) < MAX_TOLD_PATH_BYTES && !path[strspn(path, PLAIN_CHARACTERS)];
    if (is_plain && access(path, R_OK) == 0)
        return true;
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    snprintf(path, sizeof preload.library, "/proc/%d/fd/%d", getpid(), fd);
    return fd >= 0;
}

static const char *prepare(struct recording_plan *plan) {
    if (!plan->launched && plan->pids[0] != (uint32_t)getppid()) {
        errno = EINVAL;
        return "attach";
    }
    const char *failed_step = find_library() ? timer_probe() : "library";
    if (failed_step)
        return failed_step;
    tick_ns = timer_tick_ns();
    int fd = segments_create(tick_ns, ticks_in(plan->period_ns));
    if (fd < 0)
        return "memory";
    snprintf(preload.shared_file, sizeof preload.shared_file, "/proc/%d/fd/%d", getpid(), fd);
    plan->preload = &preload;
    plan->granted_period_ns = ticks_in(plan->period_ns) * tick_ns;
    sampler = scan_prepare(plan, &segments_partner);
    set_period(plan->period_ns);
    return NULL;
}

static uint64_t start(void) {
    uint64_t start_ns = scan_start();
    writer_write_meta("{\"tick_ns\":%" PRIu64 "}", tick_ns);
    scan_run(start_ns, false);
    scanner = start_thread(run, NULL);
    return start_ns;
}

static void stop(void) {
    wakeup_send(&stop_request);
    pthread_join(scanner, NULL);
    segments_set_ticks_per_sample(0);
    segments_drain(sampler);
    scan_run(now_ns(), false);
    scan_finish();
}

static unsigned capabilities(void) { return CAPABILITY_THREAD_STATES | CAPABILITY_INSTRUCTION_ADDRESSES; }

const struct backend timer_backend = {
    "timer", prepare, start, scan_start_sampling, tasks_expire, stop, capabilities, set_period};
