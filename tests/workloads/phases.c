// Serial work alternating with parallel work, timed as stopwatch.py does. Usage: phases ROUNDS
// With -fopenmp the runtime's pool waits in between. Otherwise one worker of our own does, in a sched_yield
// loop (-DYIELD) or at a pause, with its job inlined beside the loop.
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define SERIAL_STEPS 12000000
#define PARALLEL_STEPS 8000000
#define WORK(steps) do { \
        uint64_t hash = sink; \
        for (uint64_t i = 0; i < (steps); i++) hash = (hash ^ hash >> 7) * 31 + i; \
        sink = hash; \
    } while (0)

static volatile uint64_t sink;

__attribute__((noipa)) void serial(void) { WORK(SERIAL_STEPS); }

#ifdef _OPENMP
__attribute__((noipa)) void parallel(void) {
#pragma omp parallel num_threads(2)
    WORK(PARALLEL_STEPS);
}
#else
#ifdef YIELD
#define RELAX() sched_yield()
#elif defined(__x86_64__)
#define RELAX() __builtin_ia32_pause()
#else
#define RELAX() __asm__ volatile("yield")
#endif
static atomic_int started, finished;

static void *worker(void *unused) {
    for (int job = 1;; job++) {
        while (started != job) RELAX();
        WORK(PARALLEL_STEPS);
        finished = job;
    }
    return unused;
}

__attribute__((noipa)) void parallel(void) {
    pthread_t thread;
    if (started == 0) pthread_create(&thread, NULL, worker, NULL);
    int job = ++started;
    WORK(PARALLEL_STEPS);
    while (finished != job) RELAX();
}
#endif

static double timed(void (*function)(void)) {
    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    function();
    clock_gettime(CLOCK_MONOTONIC, &end);
    return end.tv_sec - start.tv_sec + (end.tv_nsec - start.tv_nsec) / 1e9;
}

int main(int count, char **arguments) {
    double serial_seconds = 0, parallel_seconds = 0;
    for (int rounds = count > 1 ? atoi(arguments[1]) : 40; rounds > 0; rounds--) {
        parallel_seconds += timed(parallel);
        serial_seconds += timed(serial);
    }
    FILE *truth = getenv("TRUTH") ? fopen(getenv("TRUTH"), "w") : stderr;
    fprintf(truth, "{\"serial\": %f, \"parallel\": %f}\n", serial_seconds, parallel_seconds);
}
