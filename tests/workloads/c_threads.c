// Native work for scenes.py. Built as a program, it is a stand-in for a compiler: c_threads MILLISECONDS.
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <time.h>

static volatile uint64_t sink;

static int64_t cpu_time_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

__attribute__((noinline)) void *hash_for(void *microseconds) {
    int64_t end_us = cpu_time_us() + (intptr_t)microseconds;
    uint64_t state = sink;
    while (cpu_time_us() < end_us)
        for (int step = 0; step < 20000; step++) state = state * 6364136223846793005u + 1;
    sink = state;
    return NULL;
}

static void in_thread(intptr_t microseconds) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, hash_for, (void *)microseconds) == 0) pthread_join(thread, NULL);
}

void compute(int milliseconds) { hash_for((void *)(intptr_t)(milliseconds * 1000)); }

void compute_and_join(int milliseconds) { in_thread(milliseconds * 1000); }

void start_computing(int milliseconds) {
    pthread_t thread;
    pthread_create(&thread, NULL, hash_for, (void *)(intptr_t)(milliseconds * 1000));
}

void start_short_threads(int count, int microseconds) {
    while (count--) in_thread(microseconds);
}

int main(int argc, char **argv) {
    compute(argc > 1 ? atoi(argv[1]) : 100);
    return 0;
}
