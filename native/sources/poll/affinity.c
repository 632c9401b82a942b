#include "sources/poll/affinity.h"

#include <sched.h>

// After this long the scheduler may choose again, since a CPU may have become idle.
#define STAY_NS (200 * MILLISECOND_NS)
#define ANY UINT32_MAX

static cpu_set_t allowed_cpus[MAX_CPUS / CPU_SETSIZE];
static uint32_t served_pid; // Whose caller we follow, or 0.
static uint64_t stay_until_ns;

static const struct running_thread *find_running(const struct buffer *running_threads, uint32_t pid, bool is_python,
                                                 uint32_t cpu) {
    BUFFER_EACH(const struct running_thread, running, running_threads)
        if ((pid == ANY || running->pid == pid) && running->is_python == is_python &&
            (cpu == ANY || running->cpu == cpu))
            return running;
    return NULL;
}

void poll_choose_cpu(const struct buffer *running_threads, uint64_t time_ns) {
    if (served_pid && time_ns >= stay_until_ns) {
        sched_setaffinity(0, sizeof allowed_cpus, allowed_cpus);
        served_pid = 0;
    }
    uint32_t here = (uint32_t)sched_getcpu();
    const struct running_thread *displaced = find_running(running_threads, ANY, false, here);
    uint32_t pid = displaced ? displaced->pid : served_pid;
    if (!pid || find_running(running_threads, pid, true, here))
        return;
    const struct running_thread *caller = find_running(running_threads, pid, true, ANY);
    if (!caller || (!served_pid && sched_getaffinity(0, sizeof allowed_cpus, allowed_cpus) != 0))
        return;
    if (CPU_ISSET_S(caller->cpu, sizeof allowed_cpus, allowed_cpus) && pin_to_cpu(caller->cpu)) {
        stay_until_ns = served_pid ? stay_until_ns : time_ns + STAY_NS;
        served_pid = pid;
    }
}
