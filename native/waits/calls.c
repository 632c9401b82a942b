#include <linux/futex.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>

#include "base/target_memory.h"
#include "target/nesting.h"
#include "waits/descriptors.h"
#include "waits/peers.h"
#include "waits/wait.h"

// System calls from Linux 5.1 on have one number everywhere, and old headers lack them.
enum { IO_URING_ENTER = 426, CLONE3 = 435, OPENAT2 = 437, EPOLL_PWAIT2 = 441, FUTEX_WAITV = 449, FUTEX2_WAIT = 455 };
enum { WAIT_FOR_PIDFD = 3 };

// How a call's timeout counts: as a duration, or as a time on some clock, whose id is at least 0.
#define DURATION (-1)

static struct wait because(enum reason_kind reason, uint8_t flags) {
    return (struct wait){.reason = reason, .flags = flags};
}

static struct wait for_child(uint32_t pid) {
    return (struct wait){.reason = REASON_CHILD, .subject = pid, .flags = pid ? 0 : WAIT_UNLISTED};
}

static struct wait lasting(struct wait wait, uint64_t duration_ns) {
    // A timer among its descriptors may come first.
    if (wait.flags & WAIT_UNTIL_DEADLINE && wait.timeout_ns < now_ns() + duration_ns)
        return wait;
    wait.flags = (wait.flags & ~WAIT_UNTIL_DEADLINE) | WAIT_FOR_DURATION;
    wait.timeout_ns = duration_ns;
    return wait;
}

static struct wait with_milliseconds(struct wait wait, uint64_t argument) {
    return (int)argument < 0 ? wait : lasting(wait, (uint32_t)argument * MILLISECOND_NS);
}

// `address` is that of a timespec or a timeval, whose second field counts in `unit_ns`, or 0.
static struct wait with_time(struct wait wait, const struct thread *thread, uint64_t address, uint64_t unit_ns,
                             clockid_t clock) {
    uint64_t fields[2];
    if (!address)
        return wait;
    bool is_wall_clock = clock == DURATION || clock == CLOCK_MONOTONIC || clock == CLOCK_REALTIME ||
                         clock == CLOCK_BOOTTIME || clock == CLOCK_TAI;
    if (!is_wall_clock || !target_read((pid_t)thread->link.id, address, fields, sizeof fields)) {
        wait.flags |= WAIT_OUTSIDE;
        return wait;
    }
    if (fields[0] > UINT32_MAX) // It means never.
        return wait;
    uint64_t time_ns = fields[0] * SECOND_NS + fields[1] * unit_ns;
    if (clock == DURATION)
        return lasting(wait, time_ns);
    uint64_t monotonic_ns = now_ns(), ahead_ns = clock == CLOCK_MONOTONIC ? 0 : clock_ns(clock) - monotonic_ns;
    ahead_ns += (uint64_t)nesting_clock_lead_ns(thread, clock);
    wait.flags |= WAIT_UNTIL_DEADLINE;
    wait.timeout_ns = (uint64_t)MAX((int64_t)(time_ns - ahead_ns), 0);
    return wait;
}

static struct wait with_duration(struct wait wait, const struct thread *thread, uint64_t address) {
    return with_time(wait, thread, address, 1, DURATION);
}

// The poll backend cannot tell which thread forked, and credits the main thread.
static uint32_t live_child(const struct thread *thread) {
    const struct thread *leader = tasks_find_thread(thread->pid);
    uint32_t pid = thread->last_child || !leader ? thread->last_child : leader->last_child;
    const struct process *child = pid ? tasks_find_process(pid, NEVER_NS) : NULL;
    return child && child->thread_count ? pid : 0;
}

static struct wait classify_futex(const struct thread *thread, struct process *process, const uint64_t *arguments) {
    struct wait wait = {.reason = REASON_LOCK, .flags = WAIT_UNLISTED, .futex = arguments[0]};
    // A join waits while a word holds the other thread's id. The kernel clears it, so the futex is not private.
    const struct thread *joined = tasks_find_thread(nesting_outer_id(thread, (uint32_t)arguments[2]));
    if (arguments[1] & FUTEX_PRIVATE_FLAG) {
        wait.flags = WAIT_PRIVATE_FUTEX;
        wait.peers = peers_intern(&(uint32_t){thread->pid}, 1);
    } else if (joined && joined != thread && joined->pid == thread->pid) {
        wait.subject = joined->link.id;
    }
    if (process && process->space.python && python_is_gil_futex(process->space.python, arguments[0]))
        wait.reason = REASON_GIL;
    int command = (int)arguments[1] & FUTEX_CMD_MASK;
    bool is_real_time = arguments[1] & FUTEX_CLOCK_REALTIME || command == FUTEX_LOCK_PI;
    clockid_t clock = command == FUTEX_WAIT ? DURATION : is_real_time ? CLOCK_REALTIME : CLOCK_MONOTONIC;
    return with_time(wait, thread, arguments[3], 1, clock);
}

// The call says that it is a socket, even if we may not look at the descriptor.
static struct wait on_socket(const struct thread *thread, int fd) {
    struct wait wait = wait_on_descriptor(thread, fd);
    wait.reason = REASON_SOCKET;
    return wait;
}

// How shells and `timeout` wait for SIGCHLD.
static struct wait for_signal(const struct thread *thread) {
    return because(live_child(thread) ? REASON_CHILD : REASON_SLEEP, WAIT_FOR_ANYTHING);
}

// clang-format off
struct wait classify_wait(const struct thread *thread, struct process *process, const struct blocked_call *call) {
    const uint64_t *arguments = call->arguments;
    switch (call->number) {
    case SYS_nanosleep:
        return with_duration(because(REASON_SLEEP, 0), thread, arguments[0]);
    case SYS_clock_nanosleep:
        return with_time(because(REASON_SLEEP, 0), thread, arguments[2], 1,
                         arguments[1] & TIMER_ABSTIME ? (clockid_t)arguments[0] : DURATION);
    case SYS_futex:
        return classify_futex(thread, process, arguments);
    case FUTEX_WAITV:
        return with_time(because(REASON_LOCK, WAIT_UNLISTED), thread, arguments[3], 1, (clockid_t)arguments[4]);
    case FUTEX2_WAIT:
        return with_time(because(REASON_LOCK, WAIT_UNLISTED), thread, arguments[4], 1, (clockid_t)arguments[5]);
    case SYS_flock: case SYS_fcntl: case SYS_semop:
        return because(REASON_LOCK, WAIT_FOR_ANYTHING);
    case SYS_semtimedop:
        return with_duration(because(REASON_LOCK, WAIT_FOR_ANYTHING), thread, arguments[3]);
    case SYS_wait4:
        return for_child(nesting_outer_id(thread, (uint32_t)MAX((int)arguments[0], 0)));
    case SYS_waitid:
        if (arguments[0] == WAIT_FOR_PIDFD)
            return wait_on_descriptor(thread, (int)arguments[1]);
        return for_child(arguments[0] == P_PID ? nesting_outer_id(thread, (uint32_t)arguments[1]) : 0);
    case SYS_clone: case CLONE3:
#ifdef SYS_vfork
    case SYS_vfork:
#endif
        return for_child(live_child(thread));
    case SYS_rt_sigtimedwait:
        return with_duration(for_signal(thread), thread, arguments[2]);
    case SYS_rt_sigsuspend:
#ifdef SYS_pause
    case SYS_pause:
#endif
        return for_signal(thread);
    case SYS_accept: case SYS_accept4: case SYS_connect:
        return because(REASON_SOCKET, WAIT_FOR_ANYTHING);
    case SYS_recvfrom: case SYS_recvmsg: case SYS_recvmmsg: case SYS_sendto: case SYS_sendmsg: case SYS_sendmmsg:
        return on_socket(thread, (int)arguments[0]);
    case SYS_read: case SYS_readv: case SYS_pread64: case SYS_preadv: case SYS_preadv2: case SYS_write:
    case SYS_writev: case SYS_pwrite64: case SYS_pwritev: case SYS_pwritev2: case SYS_ioctl: case SYS_sendfile:
    case SYS_splice:
        return wait_on_descriptor(thread, (int)arguments[0]);
    case NO_SYSCALL: case SYS_openat: case OPENAT2: case SYS_close: case SYS_fsync: case SYS_fdatasync:
    case SYS_sync: case SYS_syncfs: case SYS_sync_file_range: case SYS_msync: case SYS_fallocate:
    case SYS_ftruncate: case SYS_getdents64: case SYS_fstat: case SYS_newfstatat: case SYS_statx:
    case SYS_faccessat: case SYS_readlinkat: case SYS_unlinkat: case SYS_mkdirat: case SYS_renameat2:
    case SYS_copy_file_range: case SYS_readahead: case SYS_io_getevents: case IO_URING_ENTER: case SYS_execve:
#ifdef SYS_open
    case SYS_open: case SYS_stat: case SYS_lstat: case SYS_access: case SYS_readlink: case SYS_unlink:
    case SYS_mkdir: case SYS_rmdir: case SYS_rename:
#endif
        return because(REASON_FILE, WAIT_OUTSIDE);
    case SYS_ppoll:
        return with_duration(wait_in_poll(thread, arguments), thread, arguments[2]);
#ifdef SYS_poll
    case SYS_poll:
        return with_milliseconds(wait_in_poll(thread, arguments), arguments[2]);
#endif
    case SYS_pselect6:
        return with_duration(wait_in_select(thread, arguments), thread, arguments[4]);
#ifdef SYS_select
    case SYS_select:
        return with_time(wait_in_select(thread, arguments), thread, arguments[4], MICROSECOND_NS, DURATION);
#endif
    case EPOLL_PWAIT2:
        return with_duration(wait_in_epoll(thread, arguments), thread, arguments[3]);
    case SYS_epoll_pwait:
#ifdef SYS_epoll_wait
    case SYS_epoll_wait:
#endif
        return with_milliseconds(wait_in_epoll(thread, arguments), arguments[3]);
    default:
        return because(REASON_OTHER, WAIT_FOR_ANYTHING);
    }
}
// clang-format on
