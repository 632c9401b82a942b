// What a process in other namespaces than the helper's takes the time and its ids to be.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define OWN_PROCESS 0

struct clock_offsets {
    int64_t monotonic_ns, boottime_ns;
};

// The number of the process's namespace of that kind, or 0 if it cannot be seen. Ours is 0 too where such numbers
// mean nothing: older gVisor makes one up for each link.
uint64_t proc_namespace(uint32_t pid, const char *kind);
// How far the process's clocks are ahead of the kernel's, which stamps perf records.
struct clock_offsets proc_clock_offsets(uint32_t pid);
// The id that the thread knows itself by, or 0 if it has gone.
uint32_t proc_inner_tid(uint32_t tid);
