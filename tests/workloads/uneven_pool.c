// A pool of one thread that spins between jobs. Its part of a job is twice the caller's, who then spins too.
#include <pthread.h>
#include <stdatomic.h>

#ifdef __x86_64__
#define RELAX() __builtin_ia32_pause()
#else
#define RELAX() __asm__ volatile("yield")
#endif

static atomic_long job_steps;

__attribute__((noinline)) void work(long steps) {
    for (volatile double value = 1; steps--;)
        value = value * 1.0000001 + 1e-9;
}

static void *serve(void *unused) {
    for (;; job_steps = 0) {
        while (!job_steps)
            RELAX();
        work(job_steps);
    }
    return unused;
}

void start(void) { pthread_create(&(pthread_t){0}, NULL, serve, NULL); }

void run_job(long steps) {
    job_steps = steps;
    work(steps / 2);
    while (job_steps)
        RELAX();
}
