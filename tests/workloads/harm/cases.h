// What the C programs of the harm suite share.
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "../../../native/base/raw_syscall.h"

#define CHECK(condition) ((condition) ? (void)0 : (perror(#condition), exit(1)))

static inline long cpu_ms(void) {
    struct timespec time = {0};
    RAW_SYSCALL(SYS_clock_gettime, CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * 1000 + time.tv_nsec / 1000000;
}

static __attribute__((noinline, unused)) void burn(long duration_ms) {
    for (long end_ms = cpu_ms() + duration_ms; cpu_ms() < end_ms;)
        for (volatile int count = 0; count < 20000; count++) {}
}

#define CASE(name) {#name, name}
#define MAIN(...) \
    int main(int argc, char **argv) { \
        static const struct { const char *name; void (*run)(void); } cases[] = {__VA_ARGS__}; \
        for (size_t index = 0; index < sizeof cases / sizeof *cases; index++) \
            if (argc == 2 && strcmp(argv[1], cases[index].name) == 0) \
                return cases[index].run(), puts("done") < 0; \
        return 2; \
    }
