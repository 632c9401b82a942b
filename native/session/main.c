// perflat's helper: what has to happen while the target runs. The `perflat` command starts it.
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/target_memory.h"
#include "session/dump.h"
#include "session/record.h"
#include "session/sweep.h"
#include "sources/perf/perf_events.h"
#include "sources/replay/replay.h"
#include "sources/timer/probe.h"

// The errno of reading a child's memory, or 0.
static int try_reading_child(void) {
    int hold[2], marker = 0;
    if (pipe(hold) != 0)
        return errno;
    pid_t child = fork();
    if (child == 0) {
        close(hold[1]);
        _exit((int)read(hold[0], &marker, 1));
    }
    int error = child > 0 && target_read(child, (uintptr_t)&marker, &marker, sizeof marker) ? 0 : errno;
    close(hold[1]);
    wait(NULL);
    return error;
}

// Tries what recording needs, for `perflat doctor`, and prints the results as JSON.
static int probe_main(void) {
    struct perf_events events;
    int memory_error = try_reading_child();
    const char *timer_step = timer_probe();
    int timer_error = errno;
    const char *failed_step = perf_events_init(&events, MILLISECOND_NS);
    int perf_error = failed_step ? errno : 0;
    printf("{\"perf_step\":\"%s\",\"perf_errno\":%d,\"kernel_samples\":%d,\"sample_ring_bytes\":%zu,"
           "\"memory_errno\":%d,\"prompt_wakeups\":%d,\"timer_step\":\"%s\",\"timer_errno\":%d}\n",
           failed_step ? failed_step : "", perf_error, events.kernel_samples,
           failed_step ? 0 : (size_t)events.cpus[0].rings[STREAM_SAMPLES].data_bytes, memory_error,
           request_short_slice() || request_real_time(), timer_step ? timer_step : "", timer_error);
    perf_events_deinit(&events);
    return 0;
}

int main(int argc, char **argv) {
    const char *command = argc > 1 ? argv[1] : "";
    if (strcmp(command, "record") == 0)
        return record_main(argc - 1, argv + 1);
    if (strcmp(command, "dump") == 0)
        return dump_main(argc - 1, argv + 1);
    if (strcmp(command, "probe") == 0)
        return probe_main();
    if (strcmp(command, "replay") == 0)
        return replay_main(argc - 1, argv + 1);
    if (strcmp(command, "sweep") == 0)
        return sweep_main(argc - 1, argv + 1);
    fputs("perflat-helper is a part of perflat. Use the perflat command.\n", stderr);
    return 2;
}
