// The least that waking for every sample can cost on this host: a thread on each CPU wakes, and does nothing.
// Usage: empty_reader PERIOD_NS COMMAND...
#define _GNU_SOURCE
#include <err.h>
#include <linux/perf_event.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static struct reader {
    int cpu, fd;
} readers[CPU_SETSIZE];

static void *discard_samples(void *argument) {
    const struct reader *reader = argument;
    cpu_set_t one = {0};
    CPU_SET(reader->cpu, &one);
    sched_setaffinity(0, sizeof one, &one);
    pthread_setschedparam(pthread_self(), SCHED_FIFO, &(struct sched_param){1}); // As the helper does, if it may.
    size_t ring_bytes = 9 * getpagesize();
    struct perf_event_mmap_page *ring = mmap(NULL, ring_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, reader->fd, 0);
    struct epoll_event event = {.events = EPOLLIN | EPOLLET};
    int epoll_fd = epoll_create1(0);
    if (ring == MAP_FAILED || epoll_ctl(epoll_fd, EPOLL_CTL_ADD, reader->fd, &event) != 0)
        err(1, "cannot listen to a ring");
    for (;;) {
        epoll_wait(epoll_fd, &event, 1, -1);
        ring->data_tail = ring->data_head;
    }
}

int main(int count, char **arguments) {
    if (count < 3)
        errx(2, "give a period in nanoseconds and a command");
    struct perf_event_attr attributes = {
        .size = sizeof attributes,
        .type = PERF_TYPE_SOFTWARE,
        .config = PERF_COUNT_SW_CPU_CLOCK,
        .sample_period = strtoull(arguments[1], NULL, 10),
        .sample_type = PERF_SAMPLE_IP,
        .wakeup_events = 1,
        .exclude_kernel = 1,
        .inherit = 1,
        .disabled = 1,
        .enable_on_exec = 1, // Only in the child, then.
    };
    cpu_set_t usable;
    sched_getaffinity(0, sizeof usable, &usable);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, &usable))
            continue;
        readers[cpu] = (struct reader){cpu, (int)syscall(SYS_perf_event_open, &attributes, 0, cpu, -1, 0)};
        if (readers[cpu].fd < 0)
            err(1, "perf_event_open");
        pthread_create(&(pthread_t){0}, NULL, discard_samples, &readers[cpu]);
    }
    if (fork() == 0) {
        execvp(arguments[2], arguments + 2);
        err(127, "%s", arguments[2]);
    }
    int status;
    return wait(&status) < 0 || status != 0;
}
