// Two processes that wander through about 100,000 call paths. Usage: varied_calls CPU_SECONDS_EACH
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static volatile unsigned sink;
static void (*const steps[4])(unsigned path);

#define STEP(name)                                                                                           \
    static void name(unsigned path) {                                                                        \
        if (path > 3)                                                                                        \
            steps[path % 4](path / 4);                                                                       \
        else                                                                                                 \
            for (int turn = 0; turn < 2000; turn++) sink++;                                                  \
        sink += __LINE__;                                                                                    \
    }
STEP(north)
STEP(east)
STEP(south)
STEP(west)
static void (*const steps[4])(unsigned path) = {north, east, south, west};

int main(int argc, char **argv) {
    pid_t child = fork();
    while (argc > 1 && clock() < atof(argv[1]) * CLOCKS_PER_SEC)
        for (int turn = 0; turn < 1000; turn++) north(rand() % (1 << 18));
    return child > 0 && wait(NULL) < 0;
}
