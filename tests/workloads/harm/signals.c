// Each case does something that a profiler's signal could disturb, and prints what it saw. Usage: signals CASE
#define _GNU_SOURCE
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/select.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <ucontext.h>

#include "cases.h"

static volatile sig_atomic_t caught;
static void count(int number) { caught += number != 0; }

// Each call has many descriptors to look at, so most ticks land inside one that is about to sleep.
static void *wait_in_every_way(void *interruptions) {
    int ends[2], epoll = epoll_create1(0);
    struct pollfd many[500];
    CHECK(pipe(ends) == 0 && epoll_ctl(epoll, EPOLL_CTL_ADD, ends[0], &(struct epoll_event){.events = EPOLLIN}) == 0);
    for (int index = 0; index < 500; index++)
        many[index] = (struct pollfd){.fd = ends[0], .events = POLLIN};
    for (int round = 0; cpu_ms() < 250; round++) {
        fd_set readable;
        FD_ZERO(&readable);
        FD_SET(ends[0], &readable);
        int failed = poll(many, 500, 0) < 0;
        failed += select(ends[0] + 1, &readable, NULL, NULL, &(struct timeval){0, round % 20 == 0}) < 0;
        failed += round % 20 == 0 && nanosleep(&(struct timespec){0, 1}, NULL) < 0;
        failed += epoll_wait(epoll, &(struct epoll_event){0}, 1, round % 200 == 0) < 0;
        *(int *)interruptions += failed;
    }
    return NULL;
}

static void system_calls(void) {
    int interruptions[2] = {0};
    pthread_t other;
    pthread_create(&other, NULL, wait_in_every_way, &interruptions[1]);
    wait_in_every_way(&interruptions[0]);
    pthread_join(other, NULL);
    printf("interrupted: %s\n", interruptions[0] + interruptions[1] ? "yes" : "no");
}

// Shows that the case above can tell.
static void system_calls_under_alarm(void) {
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = count, .sa_flags = SA_RESTART}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 4000}, {0, 4000}}, NULL);
    system_calls();
}

static void own_handler(void) {
    struct sigaction before;
    burn(160);
    sigaction(SIGURG, &(struct sigaction){.sa_handler = count}, &before);
    burn(150);
    raise(SIGURG);
    printf("default before: %d, caught: %d\n", before.sa_handler == SIG_DFL, caught);
}

static void ignored_across_exec(void) {
    burn(160);
    printf("default before: %d\n", signal(SIGURG, SIG_IGN) == SIG_DFL);
    fflush(stdout);
    burn(100);
    execlp("grep", "grep", "SigIgn", "/proc/self/status", NULL);
}

// As Go's runtime does it. No wrapper can see that.
static void handler_by_raw_call(void) {
    struct { void (*handler)(int); long flags, restorer, mask; } action;
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = count}, NULL);
    syscall(SYS_rt_sigaction, SIGUSR1, NULL, &action, 8);
    burn(160);
    raw_syscall6(SYS_rt_sigaction, SIGURG, (long)&action, 0, 8, 0, 0);
    burn(250);
    printf("at most one stray signal: %d\n", caught <= 1);
}

static void defaults_restored(void) {
    for (int round = 0; round < 2; round++) {
        for (int number = 1; number < 32; number++)
            round ? sigaction(number, &(struct sigaction){.sa_handler = SIG_DFL}, NULL) : !signal(number, SIG_DFL);
        burn(160);
    }
}

static void defaults_restored_by_raw_call(void) {
    burn(160);
    for (int number = 1; number < 32; number++)
        raw_syscall6(SYS_rt_sigaction, number, (long)(long[4]){0}, 0, 8, 0, 0);
    burn(250);
}

static void own_sigprof(void) {
    signal(SIGPROF, count);
    setitimer(ITIMER_PROF, &(struct itimerval){{0, 20000}, {0, 20000}}, NULL);
    while (caught < 8)
        burn(1);
    puts("SIGPROF came");
}

static void *expect_no_signal(void *unused) {
    sigset_t all, none, pending;
    sigfillset(&all);
    sigemptyset(&none);
    burn(160);
    sigpending(&pending);
    printf("pending: %d, ", sigismember(&pending, SIGURG));
    printf("sigtimedwait: %d, ", sigtimedwait(&all, NULL, &(struct timespec){0}));
    burn(160);
    printf("ppoll: %d\n", ppoll(NULL, 0, &(struct timespec){0, 1000}, &none));
    return unused;
}

static void block_and_restore(int number) {
    sigset_t all, before;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &before);
    count(number);
    sigprocmask(SIG_SETMASK, &before, NULL);
}

static void masks(void) {
    sigset_t all, none, before;
    pthread_t heir;
    sigfillset(&all);
    sigemptyset(&none);
    signal(SIGUSR1, block_and_restore);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    printf("blocked before: %d\n", sigismember(&before, SIGURG));
    raise(SIGUSR1);
    sigsuspend(&none);
    expect_no_signal(NULL);
    pthread_create(&heir, NULL, expect_no_signal, NULL);
    pthread_join(heir, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    burn(100);
}

static char *guarded(size_t size) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    char *memory = mmap(NULL, page + size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(memory != MAP_FAILED && mprotect(memory, page, PROT_NONE) == 0);
    return memory + page;
}

static void tiny_alternate_stack(void) {
    stack_t before;
    size_t size = 2048;
    while (sigaltstack(&(stack_t){.ss_sp = guarded(size), .ss_size = size}, &before) != 0)
        size += 1024;
    printf("none before: %d\n", before.ss_flags == SS_DISABLE);
    burn(150);
    sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, &before);
    printf("ours before: %d\n", before.ss_size == size);
    burn(100);
}

static sigjmp_buf after_overflow;
static void recover(int number) {
    burn(160);
    siglongjmp(after_overflow, number);
}

static int overflow(volatile char *outer) {
    volatile char frame[1024] = {*outer};
    return caught ? 0 : overflow(frame) + frame[1];
}

static void own_alternate_stack(void) {
    sigaltstack(&(stack_t){.ss_sp = guarded(65536), .ss_size = 65536}, NULL);
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = recover, .sa_flags = SA_ONSTACK}, NULL);
    burn(160);
    puts(sigsetjmp(after_overflow, 1) || overflow(&(char){0}) ? "recovered from an overflow" : "no overflow");
}

// It leaves less room than any signal's frame takes.
static void *burn_at_stack_end(void *unused) {
    pthread_attr_t attributes;
    char *lowest;
    size_t size;
    pthread_getattr_np(pthread_self(), &attributes);
    pthread_attr_getstack(&attributes, (void **)&lowest, &size);
    burn(1);
    volatile char filler[(char *)&size - lowest - 768];
    filler[0] = 0;
    burn(60 + filler[0]);
    return unused;
}

static void burn_a_while(void) { burn(160); }

static void small_stacks(void) {
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, (size_t)sysconf(_SC_THREAD_STACK_MIN));
    CHECK(pthread_create(&thread, &attributes, burn_at_stack_end, NULL) == 0);
    pthread_join(thread, NULL);
    ucontext_t outside, coroutine;
    getcontext(&coroutine);
    coroutine.uc_stack = (stack_t){.ss_sp = guarded(1024), .ss_size = 1024};
    coroutine.uc_link = &outside;
    makecontext(&coroutine, burn_a_while, 0);
    swapcontext(&outside, &coroutine);
}

static void errno_kept(void) {
    long changed = 0;
    while (cpu_ms() < 100) {
        *(volatile int *)&errno = EDOM;
        for (int round = 0; round < 100000; round++)
            changed += *(volatile int *)&errno != EDOM;
    }
    printf("errno changed: %ld\n", changed);
}

MAIN(CASE(system_calls), CASE(system_calls_under_alarm), CASE(own_handler), CASE(ignored_across_exec),
     CASE(handler_by_raw_call), CASE(defaults_restored), CASE(defaults_restored_by_raw_call), CASE(own_sigprof),
     CASE(masks), CASE(tiny_alternate_stack), CASE(own_alternate_stack), CASE(small_stacks), CASE(errno_kept))
