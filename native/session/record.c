#include "session/record.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/target_memory.h"
#include "base/totals.h"
#include "output/intern.h"
#include "output/writer.h"
#include "session/falling_rate.h"
#include "session/launch.h"
#include "session/steal.h"
#include "session/supervisor.h"
#include "session/sweep.h"
#include "sources/perf/perf_events.h"
#include "target/held_files.h"

#define FLUSH_INTERVAL_NS (300 * MILLISECOND_NS)

enum argument {
    CONTROL_FD = 1, OUTPUT_FD, BACKEND, PERIOD_NS, FULL_RATE_NS, DELAY_NS, DURATION_NS,
    MOST_LOCKED_BYTES,
    MEMORY_FILES, // PID:FD,PID:FD,...
    MODE, FIRST_TARGET,
};

static struct {
    int control_fd;
    uint64_t delay_ns, duration_ns, start_ns;
    uint64_t full_rate_ns, wanted_period_ns;
    struct recording_plan plan;
    const struct backend *backend;
    struct supervisor supervisor;
} session;

static uint64_t number(const char *text) { return strtoull(text, NULL, 10); }

static void flush(uint64_t end_ns) {
    steal_note(end_ns);
    writer_flush();
    writer_write_meta("{\"start_ns\":%" PRIu64 ",\"end_ns\":%" PRIu64 ",\"lost_samples\":%" PRIu64
                      ",\"lost_switches\":%" PRIu64 ",\"scans\":%" PRIu64 ",\"scan_reads\":%" PRIu64
                      ",\"helper_cpu_ns\":%" PRIu64 "}",
                      MIN(session.start_ns, end_ns), end_ns, totals.lost_samples, totals.lost_switches, totals.scans,
                      totals.scan_reads, clock_ns(CLOCK_PROCESS_CPUTIME_ID));
}

// `auto` takes the first that works.
static bool choose_backend(const char *wanted) {
    const struct backend *backends[] = {&perf_backend, &timer_backend, &poll_backend};
    for (size_t index = 0; index < COUNT_OF(backends); index++) {
        session.backend = backends[index];
        if (strcmp(wanted, "auto") != 0 && strcmp(wanted, session.backend->name) != 0)
            continue;
        const char *failed_step = session.backend->prepare(&session.plan);
        if (!failed_step)
            return true;
        tell_front_end(session.control_fd, "no-%s %s %d", session.backend->name, failed_step, errno);
    }
    return false;
}

static void write_source_meta(void) {
    // By the bits of enum capability.
    static const char *const names[] = {
        "switches", "instruction_addresses", "kernel_frames", "wakers", "thread_states", "missed_samples"};
    unsigned capabilities = session.backend->capabilities();
    char list[256] = "";
    for (size_t bit = 0, size = 0; bit < COUNT_OF(names); bit++)
        if (capabilities >> bit & 1)
            size += (size_t)snprintf(list + size, sizeof list - size, "%s\"%s\"", size ? "," : "", names[bit]);
    writer_write_meta("{\"backend\":\"%s\",\"capabilities\":[%s],\"period_ns\":%" PRIu64
                      ",\"kernel_samples\":%s,\"root_pid\":%u}",
                      session.backend->name, list, session.plan.granted_period_ns,
                      capabilities & CAPABILITY_KERNEL_FRAMES ? "true" : "false", session.plan.pids[0]);
}

static void begin(void) {
    session.start_ns = session.backend->start() + session.delay_ns;
    write_source_meta();
    flush(now_ns());
}

static void lower_rate(uint64_t time_ns) {
    uint64_t age_ns = time_ns - MIN(time_ns, session.start_ns);
    uint64_t period_ns = due_period_ns(session.plan.period_ns, session.full_rate_ns, age_ns);
    if (period_ns > MAX(session.wanted_period_ns, session.plan.period_ns) && session.backend->set_period)
        session.backend->set_period(session.wanted_period_ns = period_ns);
}

// Returns the time at which recording ended.
static uint64_t record_until_end(void) {
    struct supervisor *supervisor = &session.supervisor;
    uint64_t sampling_due_ns = session.plan.delayed ? session.start_ns : NEVER_NS;
    uint64_t end_due_ns = session.duration_ns ? session.start_ns + session.duration_ns : NEVER_NS;
    uint64_t flush_due_ns = now_ns() + FLUSH_INTERVAL_NS;
    for (;;) {
        supervisor_wait(supervisor, MIN(MIN(sampling_due_ns, end_due_ns), flush_due_ns));
        uint64_t time_ns = now_ns();
        if (supervisor->target_ended || supervisor->asked_to_stop || supervisor->front_end_left ||
            time_ns >= end_due_ns || writer_error())
            return time_ns;
        if (time_ns >= sampling_due_ns) {
            session.backend->start_sampling();
            sampling_due_ns = NEVER_NS;
        }
        if (time_ns >= flush_due_ns) {
            lower_rate(time_ns);
            session.backend->tidy();
            held_files_read_ahead();
            flush(time_ns);
            flush_due_ns = time_ns + FLUSH_INTERVAL_NS;
        }
    }
}

static void finish(uint64_t end_ns) {
    session.backend->stop();
    flush(end_ns);
    writer_write_meta("{\"lost_task_records\":%" PRIu64 ",\"throttles\":%" PRIu64 ",\"awaits_over_limit\":%" PRIu64
                      ",\"escaped_processes\":%" PRIu64 ",\"complete\":%s}",
                      totals.lost_task_records, totals.throttles, totals.awaits_over_limit, totals.escaped_processes,
                      session.supervisor.front_end_left ? "false" : "true");
}

static void send_held_file(uint32_t module, int fd) { send_file_to_front_end(session.control_fd, module, fd); }

static void adopt_memory_files(char *list) {
    for (char *entry; (entry = strsep(&list, ","));)
        if (strchr(entry, ':'))
            target_add_memory_file((pid_t)number(entry), (int)number(strchr(entry, ':') + 1));
}

int record_main(int argc, char **argv) {
    if (argc <= FIRST_TARGET) {
        fputs("perflat-helper: too few arguments. Use the perflat command.\n", stderr);
        return 2;
    }
    sigset_t all_signals, inherited_mask;
    sigfillset(&all_signals);
    sigprocmask(SIG_BLOCK, &all_signals, &inherited_mask);
    int control_fd = session.control_fd = (int)number(argv[CONTROL_FD]), output_fd = (int)number(argv[OUTPUT_FD]);
    fcntl(control_fd, F_SETFD, FD_CLOEXEC);
    fcntl(output_fd, F_SETFD, FD_CLOEXEC);
    char go;
    if (read(control_fd, &go, 1) != 1)
        return 1;

    session.full_rate_ns = number(argv[FULL_RATE_NS]);
    session.delay_ns = number(argv[DELAY_NS]);
    session.duration_ns = number(argv[DURATION_NS]);
    perf_events_limit_locked_bytes(number(argv[MOST_LOCKED_BYTES]));
    adopt_memory_files(argv[MEMORY_FILES]);
    bool launched = strcmp(argv[MODE], "launch") == 0;
    int pids_end = FIRST_TARGET + 1;
    while (!launched && pids_end < argc && strcmp(argv[pids_end], "--") != 0)
        pids_end++;
    size_t pid_count = (size_t)(pids_end - FIRST_TARGET);
    uint32_t *pids = allocate(pid_count * sizeof *pids);
    struct launch launch = {0};
    if (launched) {
        // Orphans stay our descendants, which is what Yama asks of whoever reads their memory.
        prctl(PR_SET_CHILD_SUBREAPER, 1);
        launch = launch_prepare(argv + FIRST_TARGET, &inherited_mask);
    }
    for (size_t index = 0; index < pid_count; index++)
        pids[index] = launched ? (uint32_t)launch.pid : (uint32_t)number(argv[FIRST_TARGET + index]);
    session.plan = (struct recording_plan){
        .period_ns = number(argv[PERIOD_NS]),
        .pids = pids,
        .pid_count = pid_count,
        .launched = launched,
        .delayed = session.delay_ns > 0,
        .granted_period_ns = number(argv[PERIOD_NS]),
    };

    // The ELF reader handles the fault of a file that is truncated under it. Blocked, that would kill us.
    sigset_t faults;
    sigemptyset(&faults);
    sigaddset(&faults, SIGBUS);
    sigaddset(&faults, SIGSEGV);
    sigprocmask(SIG_UNBLOCK, &faults, NULL);
    raise_descriptor_limit();
    writer_start(output_fd);
    intern_start();
    supervisor_init(&session.supervisor, control_fd, &session.plan);
    if (!choose_backend(argv[BACKEND])) {
        if (launched)
            launch_cancel(&launch);
        return 1;
    }
    tell_front_end(control_fd, "root %u", pids[0]);
    if (session.plan.preload && !launched)
        tell_front_end(control_fd, "preload %s %s", session.plan.preload->shared_file,
                       session.plan.preload->library);
    int exec_error = launched ? launch_release(&launch, session.plan.preload) : 0;
    if (exec_error) {
        tell_front_end(control_fd, "no-exec %d", exec_error);
        return 1;
    }
    begin();
    tell_front_end(control_fd, "started %s", session.backend->name);
    finish(record_until_end());

    struct supervisor *supervisor = &session.supervisor;
    if (!supervisor->front_end_left)
        held_files_hand_over(send_held_file);
    tell_front_end(control_fd, "finished %d %d", writer_error(), supervisor->target_ended);
    // A command that outlives the recording still needs its signals.
    while (launched && !supervisor->target_ended && !supervisor->front_end_left)
        supervisor_wait(supervisor, NEVER_NS);
    if (launched && supervisor->target_ended)
        tell_front_end(control_fd, "exited %d", supervisor->exit_code);
    if (!launched && supervisor_front_end_died(supervisor))
        for (int index = pids_end + 1; index < argc; index++)
            sweep_folder(argv[index]);
    return 0;
}
