#include "base/target_memory.h"

#include <errno.h>
#include <sys/uio.h>

size_t target_read_spans(pid_t pid, const struct target_span *spans, size_t count) {
    struct iovec local[TARGET_MAX_SPANS], remote[TARGET_MAX_SPANS];
    if (count > TARGET_MAX_SPANS)
        count = TARGET_MAX_SPANS;
    if (count == 0)
        return 0;
    for (size_t i = 0; i < count; i++) {
        local[i] = (struct iovec){spans[i].buffer, spans[i].size};
        remote[i] = (struct iovec){(void *)(uintptr_t)spans[i].address, spans[i].size};
    }
    ssize_t left = process_vm_readv(pid, local, count, remote, count, 0);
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
    struct iovec local = {buffer, size}, remote = {(void *)(uintptr_t)address, size};
    ssize_t read_bytes = process_vm_readv(tid, &local, 1, &remote, 1, 0);
    return read_bytes < 0 ? 0 : (size_t)read_bytes;
}
