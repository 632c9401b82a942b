#include "sources/timer/probe.h"

#include <errno.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/target_memory.h"
#include "sources/timer/shared.h"

#define TRIED_TICKS 2
#define MAX_WAITED_TICKS 250 // On a busy CPU, a thread can have many turns that all lie between ticks.
#define SHORTEST_TICK_NS (MILLISECOND_NS / 2)

static volatile sig_atomic_t has_fired;

uint64_t timer_tick_ns(void) {
    struct timespec resolution = {0};
    clock_getres(CLOCK_MONOTONIC_COARSE, &resolution);
    return timespec_ns(resolution);
}

static void note_signal(int number) { has_fired = number; }

// A kernel with CONFIG_POSIX_CPU_TIMERS_TASK_WORK sends the signal on the way back to user space. Any other sends it
// from the tick, so that epoll_wait may fail with EINTR. A long read of /dev/zero shows which: it ends at a signal.
static int try_ticks(int timer) {
    static char zeros[64 << 10];
    struct iovec parts[256];
    for (size_t index = 0; index < COUNT_OF(parts); index++)
        parts[index] = (struct iovec){zeros, sizeof zeros};
    int fd = open("/dev/zero", O_RDONLY);
    uint64_t patience_ns = MAX_WAITED_TICKS * timer_tick_ns(), check_due_ns = now_ns() + patience_ns;
    uint64_t deadline_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID) + patience_ns;
    for (int tick = 0; tick < TRIED_TICKS; tick++) {
        struct itimerspec once = {.it_value = ns_timespec(avoid_new_kernel_features() ? MILLISECOND_NS : 1)};
        has_fired = 0;
        if (fd < 0 || syscall(SYS_timer_settime, timer, 0, &once, NULL) != 0)
            return errno;
        while (!has_fired) {
            if (readv(fd, parts, COUNT_OF(parts)) != COUNT_OF(parts) * sizeof zeros)
                return EINTR;
            // A look at the CPU clock lets the scheduler end our turn early, and so before the tick.
            if (now_ns() < check_due_ns)
                continue;
            if (clock_ns(CLOCK_THREAD_CPUTIME_ID) > deadline_ns && !has_fired)
                return ETIME;
            check_due_ns = now_ns() + patience_ns;
        }
    }
    return 0;
}

// Returns an errno. A seccomp filter may kill the process instead.
static int try_calls(void) {
    sigset_t ours;
    sigemptyset(&ours);
    sigaddset(&ours, TIMER_SIGNAL);
    sigaction(TIMER_SIGNAL, &(struct sigaction){.sa_handler = note_signal}, NULL);
    sigprocmask(SIG_UNBLOCK, &ours, NULL);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    char name[16];
    syscall(SYS_getxattr, "/", "security.capability", NULL, 0);
    if (sigaltstack(NULL, &(stack_t){0}) != 0 || getrusage(RUSAGE_THREAD, &(struct rusage){0}) != 0 ||
        prctl(PR_GET_NAME, name) != 0 || !target_read(getpid(), (uintptr_t)&ours, name, sizeof name))
        return errno;
    // A timer on the wall clock interrupts, as one on a CPU clock does in an older kernel.
    clockid_t clock = avoid_new_kernel_features() ? CLOCK_MONOTONIC : TIMER_CLOCK_OF(getpid());
    int timer = timer_create_for(clock, (uint32_t)getpid(), NULL);
    if (timer < 0)
        return -timer;
    int error = try_ticks(timer);
    return syscall(SYS_timer_delete, timer) == 0 ? error : errno;
}

const char *timer_probe(void) {
    int status = 0;
    if (timer_tick_ns() < SHORTEST_TICK_NS) { // A sandbox's kernel, such as gVisor, whose timers run on the wall clock.
        errno = EINTR;
        return "interrupts";
    }
    void (*child_handling)(int) = signal(SIGCHLD, SIG_DFL);
    pid_t child = fork();
    if (child == 0)
        _exit(try_calls());
    int error = child < 0 || waitpid(child, &status, 0) < 0 ? errno : WIFEXITED(status) ? WEXITSTATUS(status) : EPERM;
    signal(SIGCHLD, child_handling);
    errno = error;
    return error == EINTR ? "interrupts" : error ? "calls" : NULL;
}
