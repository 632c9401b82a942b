// A library whose parallel() works on two threads. With -fopenmp the runtime's pool waits between calls.
// Otherwise a worker of our own does, in a sched_yield loop (-DYIELD) or at a pause, with its job inlined.
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdint.h>

#define WORK() do { \
        uint64_t hash = sink; \
        for (uint64_t i = 0; i < 8000000; i++) hash = (hash ^ hash >> 7) * 31 + i; \
        sink = hash; \
    } while (0)

static volatile uint64_t sink;

#ifdef _OPENMP
void parallel(void) {
#pragma omp parallel num_threads(2)
    WORK();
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
        WORK();
        finished = job;
    }
    return unused;
}

void parallel(void) {
    pthread_t thread;
    if (started == 0) pthread_create(&thread, NULL, worker, NULL);
    int job = ++started;
    WORK();
    while (finished != job) RELAX();
}
#endif
