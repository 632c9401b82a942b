// Reads another process's memory without stopping it. Tests link their own target_read_spans.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#define TARGET_MAX_SPANS 256

struct target_span {
    uint64_t address;
    void *buffer;
    size_t size;
};

// Has the process read through its /proc/PID/mem, which one with more right to it has opened. Call it before any read.
void target_add_memory_file(pid_t pid, int fd);

// Reads up to TARGET_MAX_SPANS spans, in order, with one system call. Returns how many leading spans were
// read whole. If that is fewer than `count`, errno says why: EFAULT, ESRCH, EPERM or ENOSYS.
size_t target_read_spans(pid_t pid, const struct target_span *spans, size_t count);

static inline bool target_read(pid_t pid, uint64_t address, void *buffer, size_t size) {
    return target_read_spans(pid, &(struct target_span){address, buffer, size}, 1) == 1;
}

// Reads up to the first page that is not mapped, and returns how far that was.
size_t target_read_prefix(pid_t tid, uint64_t address, void *buffer, size_t size);
