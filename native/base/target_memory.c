#include "base/target_memory.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/uio.h>
#include <unistd.h>

#define MAX_MEMORY_FILES 1024

static struct {
    pid_t pid;
    int fd;
} memory_files[MAX_MEMORY_FILES];
static size_t memory_file_count;

void target_add_memory_file(pid_t pid, int fd) {
    if (memory_file_count < MAX_MEMORY_FILES) {
        memory_files[memory_file_count].pid = pid;
        memory_files[memory_file_count++].fd = fd;
    }
}

// -1 if the file has no more to say: it stands for the program that the process ran when it was opened.
static ssize_t read_memory_file(int fd, const struct target_span *spans, size_t count) {
    ssize_t total = 0;
    for (const struct target_span *span = spans; span < spans + count; span++) {
        ssize_t size = span->size ? pread(fd, span->buffer, span->size, (off_t)span->address) : 0;
        if (size == 0 && span->size)
            return -1;
        total += size > 0 ? size : 0;
        if (size != (ssize_t)span->size)
            break;
    }
    return total;
}

// For older gVisor, which has no process_vm_readv.
static ssize_t read_through_proc(pid_t pid, const struct target_span *spans, size_t count) {
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/mem", pid);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) {
        errno = errno == EACCES ? EPERM : ESRCH;
        return -1;
    }
    ssize_t size = read_memory_file(fd, spans, count);
    close(fd);
    return size < 0 ? 0 : size;
}

// Returns the number of bytes, or -1.
static ssize_t read_spans(pid_t pid, const struct target_span *spans, size_t count) {
    for (size_t index = 0; index < memory_file_count; index++) {
        ssize_t size = memory_files[index].pid == pid ? read_memory_file(memory_files[index].fd, spans, count) : -1;
        if (size >= 0)
            return size;
    }
    struct iovec local[TARGET_MAX_SPANS], remote[TARGET_MAX_SPANS];
    for (size_t i = 0; i < count; i++) {
        local[i] = (struct iovec){spans[i].buffer, spans[i].size};
        remote[i] = (struct iovec){(void *)(uintptr_t)spans[i].address, spans[i].size};
    }
    ssize_t size = process_vm_readv(pid, local, count, remote, count, 0);
    return size < 0 && errno == ENOSYS ? read_through_proc(pid, spans, count) : size;
}

size_t target_read_spans(pid_t pid, const struct target_span *spans, size_t count) {
    if (count > TARGET_MAX_SPANS)
        count = TARGET_MAX_SPANS;
    if (count == 0)
        return 0;
    ssize_t left = read_spans(pid, spans, count);
    if (left < 0)
        return 0;
    size_t whole = 0;
    while (whole < count && (size_t)left >= spans[whole].size)
        left -= (ssize_t)spans[whole++].size;
    if (whole < count)
        errno = EFAULT;
    return whole;
}

size_t target_read_prefix(pid_t tid, uint64_t address, void *buffer, size_t size) {
    ssize_t read_bytes = read_spans(tid, &(struct target_span){address, buffer, size}, 1);
    return read_bytes < 0 ? 0 : (size_t)read_bytes;
}
