#include "session/last_run.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/procfs.h"

// On the clock of the CPU that it ran on. 0 where the kernel has no such file.
static uint64_t last_run_ns(uint32_t pid, uint32_t tid) {
    char text[512];
    const char *line = proc_read(text, sizeof text, "/proc/%u/task/%u/sched", pid, tid)
                           ? strstr(text, "-\nse.exec_start ")
                           : NULL;
    const char *colon = line ? strchr(line, ':') : NULL;
    return colon ? (uint64_t)(MAX(strtod(colon + 1, NULL), 0) * (double)MILLISECOND_NS) : 0;
}

// Each CPU has a clock of its own, and only a thread that runs there can read it.
static uint64_t scheduler_clock_ns(uint32_t cpu, uint64_t deadline_ns) {
    static struct {
        uint64_t scheduler_ns, read_ns;
    } clocks[CPU_SETSIZE];
    if (cpu >= CPU_SETSIZE)
        return 0;
    if (!clocks[cpu].read_ns && now_ns() < deadline_ns && pin_to_cpu(cpu)) {
        clock_ns(CLOCK_THREAD_CPUTIME_ID); // It brings our own note up to date.
        clocks[cpu].scheduler_ns = last_run_ns((uint32_t)getpid(), (uint32_t)getpid());
        clocks[cpu].read_ns = now_ns();
    }
    return clocks[cpu].scheduler_ns;
}

uint64_t time_since_last_run_ns(uint32_t pid, uint32_t tid, uint32_t cpu, uint64_t deadline_ns) {
    uint64_t clock = scheduler_clock_ns(cpu, deadline_ns), last_ns = last_run_ns(pid, tid);
    return last_ns && clock > last_ns ? clock - last_ns : 0;
}
