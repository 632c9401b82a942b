// A serial phase, a phase on three threads, a sleep, a child process and some work in the kernel.
// Usage: process_tree [ROUNDS]
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define APART __attribute__((noinline, noclone))
#define WORK(steps) \
    for (long step = 0; step < (steps); step++) \
        results[step % 512] += step

static _Thread_local volatile long results[512];

APART void serial_work(void) { WORK(40000000); }
APART void parallel_work(void) { WORK(20000000); }
APART void child_work(void) { WORK(15000000); }

APART void read_zeros(void) {
    static char buffer[1 << 20];
    int fd = open("/dev/zero", O_RDONLY);
    for (int count = 0; count < 300 && read(fd, buffer, sizeof buffer) > 0;)
        count++;
    close(fd);
}

APART void *worker(void *argument) {
    prctl(PR_SET_NAME, "worker");
    parallel_work();
    return argument;
}

APART void run_round(void) {
    serial_work();
    pthread_t threads[3];
    for (int index = 0; index < 3; index++)
        pthread_create(&threads[index], NULL, worker, NULL);
    for (int index = 0; index < 3; index++)
        pthread_join(threads[index], NULL);
    usleep(20000);
    if (fork() == 0) {
        prctl(PR_SET_NAME, "child");
        child_work();
        _exit(0);
    }
    read_zeros();
    wait(NULL);
}

int main(int argc, char **argv) {
    for (int rounds = argc > 1 ? atoi(argv[1]) : 1; rounds; rounds--)
        run_round();
}
