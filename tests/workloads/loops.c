// Loops that wait (wait_*) and loops that work (work_*, pool_*), to tell apart.
// Usage: loops SECONDS NAME...  Each runs in a thread of that name, while the main thread sleeps.
// $JOB_SIZE shortens the inner loops, for an emulator.
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#if defined(__x86_64__)
#define PAUSE() __asm__ volatile("pause" ::: "memory")
#define TICKS() __builtin_ia32_rdtsc()
#else
#define PAUSE() __asm__ volatile("yield" ::: "memory")
#define TICKS() ({ uint64_t ticks; __asm__ volatile("mrs %0, cntvct_el0" : "=r"(ticks)); ticks; })
#endif
#define STEP_SECONDS 0.005
#define APART __attribute__((noipa))

struct link { struct link *next; };
struct task { void *function, *argument, *result; };

static volatile int stop, has_job, queues[4];
static volatile uint64_t sink, job_size = 1000000, patience = UINT64_MAX / 2;
static atomic_int lock_word;
static pthread_spinlock_t spin_lock;
static char text[1 << 16];
static struct link links[1 << 12];

static uint64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000ull + now.tv_nsec;
}

APART static void relax(void) { PAUSE(); }
APART static int is_stopped(void) { return stop; }
APART static uint64_t mix(uint64_t value) { return (value ^ value >> 29) * 0x9E3779B97F4A7C15; }
APART static void step(void) { if (job_size) sink = sink + 1; }
APART static struct task take_task(void) {
    if (has_job) return (struct task){text, links, text};
    return (struct task){0};
}

APART static void wait_pause(void) { while (!stop) PAUSE(); }
APART static void wait_bare(void) { while (!stop) {} }
APART static void wait_yield(void) { while (!stop) sched_yield(); }
APART static void wait_syscall(void) { while (!stop) syscall(SYS_sched_yield); }
APART static void wait_calls(void) { while (!is_stopped()) relax(); }
APART static void wait_getter(void) { while (!is_stopped()) {} }
APART static void wait_task(void) { while (!stop && !take_task().function) relax(); }
APART static void wait_ticks(void) {
    uint64_t start = TICKS();
    while (!stop && TICKS() - start < patience) __asm__ volatile("nop; nop; nop; nop");
}
APART static void wait_deadline(void) {
    uint64_t start = now_ns();
    while (!stop && now_ns() - start < patience) PAUSE();
}
APART static void wait_backoff(void) {
    for (int pauses = 1; !stop; pauses = pauses < 64 ? pauses * 2 : pauses)
        for (int i = 0; i < pauses; i++) PAUSE();
}
APART static void wait_patient(void) {
    for (int spins = 0; !stop;)
        if (++spins > 200) {
            sched_yield();
            spins = 0;
        }
}
APART static void wait_queues(void) {
    for (unsigned i = 0; !stop && !queues[i]; i = (i + 1) & 3) PAUSE();
}
// As LLVM's OpenMP waits: the pause is a small part of a trip, beside a virtual call and the clock.
APART static void wait_virtual(void) {
    static int (*volatile is_done)(void) = is_stopped;
    for (uint64_t start = TICKS(); !is_done() && TICKS() - start < patience;) {
        PAUSE();
        if (has_job) step();
    }
}
APART static void wait_exchange(void) { while (atomic_exchange(&lock_word, 1)) PAUSE(); }
APART static void wait_spinlock(void) {
    pthread_spin_lock(&spin_lock);
    pthread_spin_unlock(&spin_lock);
}

APART static void work_hash(void) {
    uint64_t hash = 1;
    while (!stop) hash = hash * 31 + 7;
    sink = hash;
}
APART static void work_count(void) {
    uint64_t count = 0;
    while (!stop) count++;
    sink = count;
}
APART static void work_store(void) { while (!stop) sink = sink + 1; }
APART static void work_volatile(void) {
    while (!stop)
        for (volatile int i = 0; i < (int)job_size; i++) {}
}
APART static void work_chase(void) {
    struct link *link = links;
    while (!stop) link = link->next;
    sink = (uintptr_t)link;
}
APART static void work_scan(void) {
    while (!stop)
        for (const volatile char *letter = text; *letter; letter++) {}
}
APART static void work_float(void) {
    double sum = 1;
    while (!stop) sum = sum * 0.999 + 1;
    sink = sum;
}
APART static void work_calls(void) {
    uint64_t hash = 1;
    while (!is_stopped()) hash = mix(hash);
    sink = hash;
}
APART static void work_clock(void) {
    while (!stop)
        for (uint64_t end = now_ns() + 1000000; now_ns() < end;) {}
}
APART static void work_ticks(void) {
    while (!stop)
        for (uint64_t end = TICKS() + 1000000; TICKS() < end;) {}
}
APART static void work_polite(void) {
    uint64_t hash = 1;
    for (uint64_t i = 1; !stop; i++) {
        hash = hash * 31 + i;
        if (i % (1 << 22) == 0) sched_yield();
    }
    sink = hash;
}
APART static void work_search(void) {
    for (uint64_t i = 1; !stop && (i * 0x9E3779B97F4A7C15 ^ i >> 7) != patience; i++)
        if (i % (1 << 22) == 0) sched_yield();
}
APART static void work_nested(void) {
    while (!stop)
        for (uint64_t i = 0; i < job_size; i++) sink = i;
}
APART static void work_enabled(void) {
    while (!stop)
        if (job_size) sink = sink * 3 + 1;
}
APART static void work_steps(void) { while (!stop) step(); }
APART static void work_unpaused(void) {
    while (!stop) {
        if (job_size) step();
        else PAUSE();
    }
}
APART static void work_locked(void) {
    static atomic_int free_lock;
    while (!stop) {
        while (atomic_exchange(&free_lock, 1)) PAUSE();
        sink = sink + 1;
        atomic_store_explicit(&free_lock, 0, memory_order_release);
    }
}
APART static void take_lock(atomic_int *lock) { while (atomic_exchange(lock, 1)) PAUSE(); }
APART static void work_takes(void) {
    static atomic_int free_lock;
    while (!stop) {
        take_lock(&free_lock);
        atomic_store_explicit(&free_lock, 0, memory_order_release);
    }
}

// A pool's worker with its jobs inlined. It waits briefly between jobs, and never publishes anything.
#define WAIT_BRIEFLY() for (int spins = 0; spins < 20 && !stop; spins++) PAUSE()
APART static void pool_hash(void) {
    uint64_t hash = 1;
    while (!stop) {
        WAIT_BRIEFLY();
        for (uint64_t i = 0; i < job_size; i++) hash = hash * 31 + i;
    }
    sink = hash;
}
APART static void pool_calls(void) {
    uint64_t hash = 1;
    while (!stop) {
        WAIT_BRIEFLY();
        for (uint64_t i = 0; i < job_size; i++) hash += mix(i);
    }
    sink = hash;
}
APART static void pool_count(void) {
    uint64_t count = 0;
    while (!stop) {
        WAIT_BRIEFLY();
        while (!has_job && !stop) count++;
    }
    sink = count;
}
APART static void hash_job(void) {
    uint64_t hash = 1;
    for (uint64_t i = 0; i < job_size; i++) hash = hash * 31 + i;
    __asm__ volatile("" :: "r"(hash));
}
APART static void pool_virtual(void) {
    static void (*volatile job)(void) = hash_job;
    while (!stop) {
        job();
        PAUSE();
    }
}

#define LOOP(name) {#name, name}
static const struct loop { const char *name; void (*run)(void); } loops[] = {
    LOOP(wait_pause), LOOP(wait_bare), LOOP(wait_yield), LOOP(wait_syscall), LOOP(wait_calls),
    LOOP(wait_getter), LOOP(wait_task), LOOP(wait_ticks), LOOP(wait_deadline), LOOP(wait_backoff),
    LOOP(wait_patient), LOOP(wait_queues), LOOP(wait_exchange), LOOP(wait_spinlock), LOOP(wait_virtual),
    LOOP(work_hash), LOOP(work_count), LOOP(work_store), LOOP(work_volatile), LOOP(work_chase),
    LOOP(work_scan), LOOP(work_float), LOOP(work_calls), LOOP(work_clock), LOOP(work_ticks),
    LOOP(work_polite), LOOP(work_search), LOOP(work_nested), LOOP(work_enabled), LOOP(work_steps),
    LOOP(work_unpaused), LOOP(work_locked), LOOP(work_takes),
    LOOP(pool_hash), LOOP(pool_calls), LOOP(pool_count), LOOP(pool_virtual),
};

static atomic_int has_started;

static void *run(void *argument) {
    const struct loop *loop = argument;
    prctl(PR_SET_NAME, loop->name);
    has_started = 1;
    loop->run();
    return NULL;
}

// Counts the thread's CPU time, so that a busy machine gives as many samples as an idle one. One long
// stall of a virtual machine counts for a step at most.
static void run_for(const struct loop *loop, double seconds) {
    stop = has_started = 0;
    lock_word = 1;
    pthread_spin_lock(&spin_lock);
    pthread_t thread;
    clockid_t clock;
    pthread_create(&thread, NULL, run, (void *)loop);
    pthread_getcpuclockid(thread, &clock);
    for (double counted = 0, last = 0; counted < seconds;) {
        usleep(STEP_SECONDS * 1e6);
        struct timespec used;
        clock_gettime(clock, &used);
        double now = used.tv_sec + used.tv_nsec / 1e9;
        if (has_started) counted += now - last < STEP_SECONDS ? now - last : STEP_SECONDS;
        last = now;
    }
    stop = 1;
    lock_word = 0;
    pthread_spin_unlock(&spin_lock);
    pthread_join(thread, NULL);
}

int main(int count, char **arguments) {
    size_t link_count = sizeof links / sizeof *links;
    for (size_t i = 0; i < link_count; i++) links[i].next = &links[(i * 5 + 1) % link_count];
    if (getenv("JOB_SIZE")) job_size = atoi(getenv("JOB_SIZE"));
    memset(text, 'x', job_size < sizeof text ? job_size : sizeof text - 1);
    pthread_spin_init(&spin_lock, PTHREAD_PROCESS_PRIVATE);
    for (size_t i = 0; i < sizeof loops / sizeof *loops; i++)
        for (int argument = 2; argument < count; argument++)
            if (strncmp(loops[i].name, arguments[argument], strlen(arguments[argument])) == 0)
                run_for(&loops[i], atof(arguments[1]));
}
