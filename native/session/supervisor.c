#include "session/supervisor.h"

#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/procfs.h"

#define STOP_RECORDING 255
#define PIDFD_OPEN 434
#define EXIT_CHECK_NS (10 * MILLISECOND_NS) // Without a pidfd.
// The front end reports a signal that went to our whole group within this time of our getting it too.
#define SAME_SIGNAL_NS SECOND_NS
#define SIGNAL_SPREAD_US 10000
#define DEATH_WAIT_NS SECOND_NS // A dying process closes its descriptors before it gives up its children.

void tell_front_end(int control_fd, const char *format, ...) {
    char line[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line - 1, format, arguments);
    va_end(arguments);
    strcat(line, "\n");
    send(control_fd, line, strlen(line), MSG_NOSIGNAL);
}

void send_file_to_front_end(int control_fd, uint32_t module, int fd) {
    char line[32];
    _Alignas(struct cmsghdr) char rights[CMSG_SPACE(sizeof fd)] = {0};
    struct iovec text = {line, (size_t)snprintf(line, sizeof line, "file %u\n", module)};
    struct msghdr message = {.msg_iov = &text, .msg_iovlen = 1, .msg_control = rights, .msg_controllen = sizeof rights};
    struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    *header = (struct cmsghdr){.cmsg_len = CMSG_LEN(sizeof fd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(header), &fd, sizeof fd);
    sendmsg(control_fd, &message, MSG_NOSIGNAL);
}

void supervisor_init(struct supervisor *supervisor, int control_fd, const struct recording_plan *plan) {
    sigset_t all;
    sigfillset(&all);
    *supervisor = (struct supervisor){
        .control_fd = control_fd,
        .signal_fd = signalfd(-1, &all, SFD_CLOEXEC | SFD_NONBLOCK),
        .front_end_pid = getppid(),
        .plan = plan,
        .pid_fds = allocate(plan->pid_count * sizeof(int)),
    };
    if (supervisor->signal_fd < 0)
        die("open a descriptor");
    for (size_t index = 0; index < plan->pid_count; index++)
        supervisor->pid_fds[index] =
            plan->launched || avoid_new_kernel_features() ? -1 : (int)syscall(PIDFD_OPEN, plan->pids[index], 0);
}

static void take_signals(struct supervisor *supervisor) {
    struct signalfd_siginfo signal;
    while (read(supervisor->signal_fd, &signal, sizeof signal) == sizeof signal)
        supervisor->signal_seen_ns[signal.ssi_signo % NSIG] = now_ns();
}

// A shell watches only its own child, the front end. So that stops and continues whenever the command does.
static void mirror_job_state(struct supervisor *supervisor) {
    siginfo_t change = {0};
    waitid(P_PID, supervisor->plan->pids[0], &change, WSTOPPED | WCONTINUED | WNOHANG);
    bool ended_while_stopped = supervisor->target_ended && supervisor->command_is_stopped;
    if (!change.si_pid && !ended_while_stopped)
        return;
    supervisor->command_is_stopped = change.si_code == CLD_STOPPED;
    if (getppid() == supervisor->front_end_pid && getsid(0) != getpid()) // A detached command is no part of its job.
        kill(supervisor->front_end_pid, supervisor->command_is_stopped ? change.si_status : SIGCONT);
}

// The front end also reports the SIGCONTs that we send it, which must not undo a later stop.
static void continue_command(struct supervisor *supervisor) {
    uint32_t front_end_pid = (uint32_t)supervisor->front_end_pid;
    struct task_stat front_end;
    mirror_job_state(supervisor);
    usleep(SIGNAL_SPREAD_US);
    if (supervisor->command_is_stopped && proc_task_stat(front_end_pid, front_end_pid, &front_end) &&
        front_end.state != 'T')
        kill((pid_t)supervisor->plan->pids[0], SIGCONT);
}

// We share the front end's process group. So if the signal reached us too, it was sent to the whole group,
// and the command has it already.
static void forward_signal(struct supervisor *supervisor, int number) {
    pid_t pid = (pid_t)supervisor->plan->pids[0];
    usleep(SIGNAL_SPREAD_US);
    take_signals(supervisor);
    bool went_to_group = now_ns() - supervisor->signal_seen_ns[number] < SAME_SIGNAL_NS;
    if (!went_to_group || getpgid(pid) != getpgrp())
        kill(pid, number);
    supervisor->signal_seen_ns[number] = 0;
}

static void read_control(struct supervisor *supervisor) {
    uint8_t number;
    if (read(supervisor->control_fd, &number, 1) != 1)
        supervisor->front_end_left = true;
    else if (number == STOP_RECORDING)
        supervisor->asked_to_stop = true;
    else if (supervisor->plan->launched && number == SIGCONT)
        continue_command(supervisor);
    else if (supervisor->plan->launched && number > 0 && number < NSIG)
        forward_signal(supervisor, number);
}

// Orphans are reaped. The command is not, so that its status outlives us and passes to the front end.
static void check_children(struct supervisor *supervisor) {
    for (;;) {
        siginfo_t child = {0};
        if (waitid(P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT | __WALL) != 0 || !child.si_pid)
            return;
        if (child.si_pid == (pid_t)supervisor->plan->pids[0]) {
            supervisor->target_ended = true;
            supervisor->exit_code = child.si_code == CLD_EXITED ? child.si_status : -child.si_status;
            return;
        }
        waitpid(child.si_pid, NULL, __WALL);
    }
}

static bool has_ended(uint32_t pid, int pid_fd) {
    if (pid_fd >= 0)
        return poll(&(struct pollfd){.fd = pid_fd, .events = POLLIN}, 1, 0) > 0;
    struct task_stat stat;
    if (!proc_task_stat(pid, pid, &stat))
        return true;
    struct buffer tids = {0};
    if (stat.state == 'Z') // The main thread may have left others behind.
        proc_list_threads(pid, &tids);
    bool is_alone = tids.size <= sizeof pid;
    buffer_free(&tids);
    return stat.state == 'Z' && is_alone;
}

// Attached processes are waited for one after another.
static void check_attached(struct supervisor *supervisor) {
    const struct recording_plan *plan = supervisor->plan;
    size_t *next = &supervisor->ended_count;
    while (*next < plan->pid_count && has_ended(plan->pids[*next], supervisor->pid_fds[*next]))
        ++*next;
    supervisor->target_ended = *next == plan->pid_count;
}

void supervisor_wait(struct supervisor *supervisor, uint64_t deadline_ns) {
    struct pollfd sources[] = {
        {.fd = supervisor->control_fd, .events = POLLIN},
        {.fd = supervisor->signal_fd, .events = POLLIN},
        {.fd = supervisor->pid_fds[supervisor->ended_count], .events = POLLIN},
    };
    uint64_t time_ns = now_ns(), wait_ns = deadline_ns - MIN(deadline_ns, time_ns);
    if (!supervisor->plan->launched && sources[2].fd < 0)
        wait_ns = MIN(wait_ns, EXIT_CHECK_NS);
    struct timespec timeout = ns_timespec(wait_ns);
    ppoll(sources, COUNT_OF(sources), deadline_ns == NEVER_NS ? NULL : &timeout, NULL);
    if (sources[1].revents)
        take_signals(supervisor);
    if (sources[0].revents)
        read_control(supervisor);
    if (supervisor->plan->launched) {
        check_children(supervisor);
        mirror_job_state(supervisor);
    } else {
        check_attached(supervisor);
    }
}

bool supervisor_front_end_died(const struct supervisor *supervisor) {
    uint64_t deadline_ns = now_ns() + DEATH_WAIT_NS;
    while (supervisor->front_end_left && getppid() == supervisor->front_end_pid && now_ns() < deadline_ns)
        usleep(EXIT_CHECK_NS / 1000);
    return getppid() != supervisor->front_end_pid;
}
