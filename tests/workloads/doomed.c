// Works, then spins, for as many milliseconds of CPU time each as its argument says. Tests take its file away.
#include <stdlib.h>
#include <time.h>

static volatile long counter, is_released;

static long cpu_ms(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * 1000 + time.tv_nsec / 1000000;
}

__attribute__((noinline)) static void doomed_work(void) {
    for (int step = 0; step < 1000000; step++)
        counter++;
}

__attribute__((noinline)) static void doomed_spin(void) {
    for (int step = 0; step < 100000 && !is_released; step++)
#ifdef __x86_64__
        __asm__ volatile("pause");
#else
        __asm__ volatile("yield");
#endif
}

int main(int argc, char **argv) {
    long duration_ms = argc > 1 ? atol(argv[1]) : 100;
    while (cpu_ms() < duration_ms)
        doomed_work();
    while (cpu_ms() < 2 * duration_ms)
        doomed_spin();
}
