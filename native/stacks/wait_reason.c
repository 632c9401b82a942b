#include "stacks/wait_reason.h"

#include <linux/futex.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/target_memory.h"

#define MAX_WATCHED 8 // Of the descriptors in one poll, select or epoll.
#define LINK_BYTES 64

// System calls from Linux 5.1 on have one number everywhere, and old headers lack them.
enum { IO_URING_ENTER = 426, CLONE3 = 435, OPENAT2 = 437, EPOLL_PWAIT2 = 441, FUTEX_WAITV = 449, FUTEX2_WAIT = 455 };
enum { WAIT_FOR_PIDFD = 3 };

static const struct {
    const char *prefix;
    enum reason_kind reason;
} DESCRIPTOR_KINDS[] = {
    {"socket:", REASON_SOCKET},
    {"pipe:", REASON_PIPE},
    {"anon_inode:[pidfd]", REASON_CHILD},
    {"pidfd:", REASON_CHILD},
    {"anon_inode:[timerfd]", REASON_SLEEP},
    {"anon_inode:[eventfd]", REASON_LOCK},
    {"anon_inode:sync_file", REASON_GPU},
    {"/dev/nvidia", REASON_GPU},
    {"/dev/nvhost", REASON_GPU},
    {"/dev/dri/", REASON_GPU},
    {"/dev/accel", REASON_GPU},
    {"/dev/kfd", REASON_GPU},
    {"/dev/dxg", REASON_GPU},
    {"/", REASON_FILE},
};

static struct wait because(enum reason_kind reason) { return (struct wait){reason, 0}; }

static bool read_descriptor_link(uint32_t tid, int fd, char link[LINK_BYTES]) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%u/fd/%d", tid, fd);
    ssize_t size = readlink(path, link, LINK_BYTES - 1);
    link[MAX(size, 0)] = '\0';
    return size > 0;
}

// The poll backend cannot tell which thread forked, and credits the main thread.
static uint32_t live_child(const struct thread *thread) {
    const struct thread *leader = tasks_find_thread(thread->pid);
    uint32_t pid = thread->last_child || !leader ? thread->last_child : leader->last_child;
    const struct process *child = pid ? tasks_find_process(pid, NEVER_NS) : NULL;
    return child && child->thread_count ? pid : 0;
}

// Waiting for a child's output, or for it to take its input, is waiting for that child.
static struct wait classify_pipe(const struct thread *thread, const char *link) {
    char child_link[LINK_BYTES];
    uint32_t child = live_child(thread);
    for (int fd = STDIN_FILENO; child && fd <= STDERR_FILENO; fd++) {
        if (!read_descriptor_link(child, fd, child_link) || strcmp(child_link, link) != 0)
            continue;
        bool is_inherited = read_descriptor_link(thread->link.id, fd, child_link) && strcmp(child_link, link) == 0;
        if (!is_inherited)
            return (struct wait){REASON_CHILD, child};
    }
    return because(REASON_PIPE);
}

static struct wait classify_pidfd(const struct thread *thread, int fd) {
    char text[256];
    bool was_read = proc_read(text, sizeof text, "/proc/%u/fdinfo/%d", thread->link.id, fd);
    const char *line = was_read ? strstr(text, "Pid:") : NULL;
    long pid = line ? strtol(line + strlen("Pid:"), NULL, 10) : 0;
    return (struct wait){REASON_CHILD, (uint32_t)MAX(pid, 0)};
}

static struct wait classify_descriptor(const struct thread *thread, int fd) {
    char link[LINK_BYTES];
    read_descriptor_link(thread->link.id, fd, link);
    for (size_t index = 0; index < COUNT_OF(DESCRIPTOR_KINDS); index++) {
        if (strncmp(link, DESCRIPTOR_KINDS[index].prefix, strlen(DESCRIPTOR_KINDS[index].prefix)) != 0)
            continue;
        enum reason_kind reason = DESCRIPTOR_KINDS[index].reason;
        if (reason == REASON_PIPE)
            return classify_pipe(thread, link);
        return reason == REASON_CHILD ? classify_pidfd(thread, fd) : because(reason);
    }
    return because(REASON_OTHER);
}

// Of several descriptors, the most telling one names the wait: loops add timers and pipes for their own use.
static struct wait classify_watched(const struct thread *thread, const int *fds, size_t count) {
    static const uint8_t RANKS[] = {
        [REASON_SLEEP] = 0, [REASON_OTHER] = 1, [REASON_LOCK] = 2,  [REASON_PIPE] = 3,
        [REASON_FILE] = 4,  [REASON_SOCKET] = 5, [REASON_CHILD] = 6, [REASON_GPU] = 7,
    };
    struct wait best = because(REASON_SLEEP);
    for (size_t index = 0; index < count; index++) {
        struct wait wait = fds[index] < 0 ? best : classify_descriptor(thread, fds[index]);
        if (RANKS[wait.reason] > RANKS[best.reason])
            best = wait;
    }
    return best;
}

static struct wait classify_poll(const struct thread *thread, const uint64_t *arguments) {
    struct pollfd watched[MAX_WATCHED];
    int fds[MAX_WATCHED];
    size_t count = MIN((uint32_t)arguments[1], MAX_WATCHED);
    if (count && !target_read((pid_t)thread->link.id, arguments[0], watched, count * sizeof *watched))
        return because(REASON_OTHER);
    for (size_t index = 0; index < count; index++)
        fds[index] = watched[index].fd;
    return classify_watched(thread, fds, count);
}

static struct wait classify_select(const struct thread *thread, const uint64_t *arguments) {
    uint8_t bits[FD_SETSIZE / 8];
    int fds[MAX_WATCHED];
    size_t count = 0, limit = MIN((uint32_t)arguments[0], FD_SETSIZE);
    for (int set = 1; limit && set <= 3; set++) {
        if (!arguments[set])
            continue;
        if (!target_read((pid_t)thread->link.id, arguments[set], bits, (limit + 7) / 8))
            return because(REASON_OTHER);
        for (size_t fd = 0; fd < limit && count < MAX_WATCHED; fd++)
            if (bits[fd / 8] >> fd % 8 & 1)
                fds[count++] = (int)fd;
    }
    return classify_watched(thread, fds, count);
}

// The kernel lists every descriptor, under a lock that the target needs. So where that is slow, it is rare.
static struct wait classify_epoll(struct thread *thread, int fd) {
    uint64_t start_ns = now_ns();
    if (thread->last_epoll.fd == fd && start_ns < thread->last_epoll.until_ns)
        return (struct wait){thread->last_epoll.reason, thread->last_epoll.subject};
    char text[128 * MAX_WATCHED + 128];
    int fds[MAX_WATCHED];
    size_t count = 0;
    if (!proc_read(text, sizeof text, "/proc/%u/fdinfo/%d", thread->link.id, fd))
        return because(REASON_OTHER);
    for (char *line = text; count < MAX_WATCHED && (line = strstr(line, "tfd:"));)
        fds[count++] = (int)strtol(line + strlen("tfd:"), &line, 10);
    struct wait wait = classify_watched(thread, fds, count);
    thread->last_epoll.fd = fd;
    thread->last_epoll.until_ns = count == MAX_WATCHED ? start_ns + 1000 * (now_ns() - start_ns) : 0;
    thread->last_epoll.reason = wait.reason;
    thread->last_epoll.subject = wait.subject;
    return wait;
}

static struct wait classify_futex(const struct thread *thread, struct process *process, const uint64_t *arguments) {
    if (process && process->space.python && python_is_gil_futex(process->space.python, arguments[0]))
        return because(REASON_GIL);
    // A join waits while a word holds the other thread's id. The kernel clears it, so the futex is not private.
    const struct thread *other = arguments[1] & FUTEX_PRIVATE_FLAG ? NULL : tasks_find_thread((uint32_t)arguments[2]);
    return (struct wait){REASON_LOCK, other && other != thread && other->pid == thread->pid ? other->link.id : 0};
}

static struct wait classify_waitid(const struct thread *thread, const uint64_t *arguments) {
    if (arguments[0] == WAIT_FOR_PIDFD)
        return classify_pidfd(thread, (int)arguments[1]);
    return (struct wait){REASON_CHILD, arguments[0] == P_PID ? (uint32_t)arguments[1] : 0};
}

// clang-format off
struct wait classify_wait(struct thread *thread, struct process *process, const struct blocked_call *call) {
    const uint64_t *arguments = call->arguments;
    switch (call->number) {
    case SYS_nanosleep: case SYS_clock_nanosleep:
        return because(REASON_SLEEP);
    case SYS_futex:
        return classify_futex(thread, process, arguments);
    case FUTEX_WAITV: case FUTEX2_WAIT: case SYS_flock: case SYS_fcntl: case SYS_semop: case SYS_semtimedop:
        return because(REASON_LOCK);
    case SYS_wait4:
        return (struct wait){REASON_CHILD, (uint32_t)MAX((int)arguments[0], 0)};
    case SYS_waitid:
        return classify_waitid(thread, arguments);
    case SYS_clone: case CLONE3:
#ifdef SYS_vfork
    case SYS_vfork:
#endif
        return (struct wait){REASON_CHILD, live_child(thread)};
    case SYS_rt_sigsuspend: case SYS_rt_sigtimedwait: // How shells and `timeout` wait for SIGCHLD.
#ifdef SYS_pause
    case SYS_pause:
#endif
        return because(live_child(thread) ? REASON_CHILD : REASON_SLEEP);
    case SYS_accept: case SYS_accept4: case SYS_connect: case SYS_recvfrom: case SYS_recvmsg: case SYS_recvmmsg:
    case SYS_sendto: case SYS_sendmsg: case SYS_sendmmsg:
        return because(REASON_SOCKET);
    case SYS_read: case SYS_readv: case SYS_pread64: case SYS_preadv: case SYS_preadv2: case SYS_write:
    case SYS_writev: case SYS_pwrite64: case SYS_pwritev: case SYS_pwritev2: case SYS_ioctl: case SYS_sendfile:
    case SYS_splice:
        return classify_descriptor(thread, (int)arguments[0]);
    case NO_SYSCALL: case SYS_openat: case OPENAT2: case SYS_close: case SYS_fsync: case SYS_fdatasync:
    case SYS_sync: case SYS_syncfs: case SYS_sync_file_range: case SYS_msync: case SYS_fallocate:
    case SYS_ftruncate: case SYS_getdents64: case SYS_fstat: case SYS_newfstatat: case SYS_statx:
    case SYS_faccessat: case SYS_readlinkat: case SYS_unlinkat: case SYS_mkdirat: case SYS_renameat2:
    case SYS_copy_file_range: case SYS_readahead: case SYS_io_getevents: case IO_URING_ENTER: case SYS_execve:
#ifdef SYS_open
    case SYS_open: case SYS_stat: case SYS_lstat: case SYS_access: case SYS_readlink: case SYS_unlink:
    case SYS_mkdir: case SYS_rmdir: case SYS_rename:
#endif
        return because(REASON_FILE);
    case SYS_ppoll:
#ifdef SYS_poll
    case SYS_poll:
#endif
        return classify_poll(thread, arguments);
    case SYS_pselect6:
#ifdef SYS_select
    case SYS_select:
#endif
        return classify_select(thread, arguments);
    case SYS_epoll_pwait: case EPOLL_PWAIT2:
#ifdef SYS_epoll_wait
    case SYS_epoll_wait:
#endif
        return classify_epoll(thread, (int)arguments[0]);
    default:
        return because(REASON_OTHER);
    }
}
// clang-format on
