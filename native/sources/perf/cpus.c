#include "sources/perf/cpus.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "base/procfs.h"

#define MAX_CPUS 8192 // The most that Linux can be built for.
typedef cpu_set_t all_cpus[MAX_CPUS / CPU_SETSIZE];

// The kernel cuts an affinity down to the CPUs that it will ever give us.
static void find_attainable(all_cpus set) {
    all_cpus before;
    if (sched_getaffinity(0, sizeof before, before) != 0)
        return;
    memset(set, 0xFF, sizeof before);
    sched_setaffinity(0, sizeof before, set);
    sched_getaffinity(0, sizeof before, set);
    sched_setaffinity(0, sizeof before, before);
}

static void add_online(all_cpus set) {
    char text[8192], *next = text;
    if (!proc_read(text, sizeof text, "/sys/devices/system/cpu/online"))
        return;
    do {
        long first = strtol(next, &next, 10), last = *next == '-' ? strtol(next + 1, &next, 10) : first;
        for (long cpu = first; cpu <= last && cpu < MAX_CPUS; cpu++)
            CPU_SET_S((size_t)cpu, sizeof(all_cpus), set);
    } while (*next++ == ',');
}

// Neither list is enough alone. LXCFS shortens the online CPUs to a container's quota, though its threads run on
// any. And an attached process may be in another cpuset than ours.
void list_cpus(struct buffer *cpus) {
    all_cpus set = {0};
    find_attainable(set);
    add_online(set);
    for (int cpu = 0; cpu < MAX_CPUS; cpu++)
        if (CPU_ISSET_S((size_t)cpu, sizeof set, set))
            buffer_append(cpus, &cpu, sizeof cpu);
}
