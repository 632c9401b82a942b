#include "preload/threads.h"

#include <errno.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "preload/process.h"
#include "preload/symbols.h"

#ifndef AT_MINSIGSTKSZ
#define AT_MINSIGSTKSZ 51
#endif
#define USUAL_SIGNAL_FRAME_BYTES 4800 // Where the kernel does not say.
#define HANDLERS_BYTES 2048
// The program's own handlers run there too, if they ask for an alternate stack. Only what they touch takes memory.
#define SIGNAL_STACK_BYTES (192 << 10)
// A thread's memory is a guard page, its signal stack, and its snapshot.
#define MEMORY_BYTES (TIMER_PAGE_BYTES + SIGNAL_STACK_BYTES + sizeof(struct python_snapshot))
#define START_FRAMES_BYTES 1024 // Of libc's, above the function that a thread starts in.
#define UNBORN UINT32_MAX
#define MAX_YIELDS 100000

static struct sampled_thread threads[TIMER_MAX_THREADS];
static _Atomic uint32_t tids[TIMER_MAX_THREADS], used_count; // Apart from the rest, to be searched quickly.
static pthread_key_t exit_key;
static _Atomic int key_state;
static size_t signal_frame_bytes;

struct sampled_thread *thread_at(void *address) {
    uintptr_t offset = (uintptr_t)address - (uintptr_t)threads;
    return offset < sizeof threads && offset % sizeof *threads == 0 ? address : NULL;
}

struct python_snapshot *thread_snapshot(const struct sampled_thread *thread) {
    return (void *)(thread->memory + TIMER_PAGE_BYTES + SIGNAL_STACK_BYTES);
}

bool thread_is_alive(const struct sampled_thread *thread) { return tids[thread - threads] == thread->tid; }

static struct sampled_thread *find(uint32_t tid) {
    for (size_t index = 0, count = used_count; index < count; index++)
        if (atomic_load_explicit(&tids[index], memory_order_relaxed) == tid)
            return &threads[index];
    return NULL;
}

struct sampled_thread *own_thread(void) {
    return process_is_sampled() ? find((uint32_t)RAW_SYSCALL(SYS_gettid)) : NULL;
}

static uint64_t timeval_ns(struct timeval time) {
    return (uint64_t)time.tv_sec * SECOND_NS + (uint64_t)time.tv_usec * MICROSECOND_NS;
}

struct thread_usage own_usage(void) {
    struct rusage usage = {0};
    RAW_SYSCALL(SYS_getrusage, RUSAGE_THREAD, &usage);
    return (struct thread_usage){
        .time_ns = raw_clock_ns(CLOCK_MONOTONIC),
        .run_ns = timeval_ns(usage.ru_utime) + timeval_ns(usage.ru_stime),
        .kernel_ns = timeval_ns(usage.ru_stime),
        .waits = (uint64_t)usage.ru_nvcsw,
        .preemptions = (uint64_t)usage.ru_nivcsw,
        .faults = (uint64_t)(usage.ru_minflt + usage.ru_majflt),
    };
}

static struct sampled_thread *claim(void) {
    for (uint32_t index = 0; index < TIMER_MAX_THREADS; index++) {
        if (tids[index] || !atomic_compare_exchange_strong(&tids[index], &(uint32_t){0}, UNBORN))
            continue;
        for (uint32_t count = used_count; count <= index;)
            atomic_compare_exchange_strong(&used_count, &count, index + 1);
        char *memory = threads[index].memory;
        if (!memory && (memory = raw_map(MEMORY_BYTES, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0)))
            RAW_SYSCALL(SYS_mprotect, memory, TIMER_PAGE_BYTES, PROT_NONE);
        threads[index] = (struct sampled_thread){.memory = memory};
        if (!memory)
            tids[index] = 0;
        return memory ? &threads[index] : NULL;
    }
    return NULL;
}

static void delete_timer(struct sampled_thread *thread) {
    int timer = atomic_exchange(&thread->timer, 0);
    if (timer)
        RAW_SYSCALL(SYS_timer_delete, timer - 1);
}

static void release(struct sampled_thread *thread) {
    delete_timer(thread);
    tids[thread - threads] = 0;
}

void thread_set_timer(const struct sampled_thread *thread, uint64_t run_ns) {
    struct itimerspec once = {.it_value = ns_timespec(run_ns)};
    int timer = thread->timer;
    if (timer)
        RAW_SYSCALL(SYS_timer_settime, timer - 1, 0, &once, NULL);
}

void thread_resume(struct sampled_thread *thread) {
    if (!process.is_sampling)
        return;
    enum poll_cause cause = thread->has_small_stack ? POLL_SMALL_STACK
                            : thread->blocks_signal ? POLL_BLOCKS_SIGNAL
                            : thread->timer         ? POLL_NONE
                                                    : POLL_NO_TIMER;
    process.segment->threads[thread - threads].cause = cause;
    thread_set_timer(thread, cause == POLL_NONE);
}

bool is_our_signal_stack(const stack_t *stack) {
    for (size_t index = 0; stack->ss_size == SIGNAL_STACK_BYTES && index < used_count; index++)
        if (stack->ss_sp == threads[index].memory + TIMER_PAGE_BYTES)
            return true;
    return false;
}

void thread_check_signal_stack(struct sampled_thread *thread) {
    stack_t stack = {0}, ours = {.ss_sp = thread->memory + TIMER_PAGE_BYTES, .ss_size = SIGNAL_STACK_BYTES};
    RAW_SYSCALL(SYS_sigaltstack, NULL, &stack);
    if (stack.ss_flags & SS_DISABLE && RAW_SYSCALL(SYS_sigaltstack, &ours, NULL) == 0)
        stack = ours;
    thread->is_adopted = false; // Its memory is in use now.
    // The signal may come while a handler of the program's is using it.
    thread->has_small_stack = stack.ss_size < 2 * signal_frame_bytes + HANDLERS_BYTES;
}

static void tell_helper(const struct sampled_thread *thread, bool is_farewell) {
    struct timer_segment *segment = process.segment;
    size_t slot = take_slot(segment->event_slots, TIMER_MAX_EVENTS);
    if (slot == TIMER_MAX_EVENTS)
        return;
    segment->events[slot] = (struct timer_event){
        .time_ns = raw_clock_ns(CLOCK_MONOTONIC),
        .run_ns = raw_clock_ns(TIMER_CLOCK_OF(thread->tid)),
        .tid = thread->tid,
        .creator_tid = thread->creator_tid,
        .index = (uint32_t)(thread - threads),
        .is_farewell = is_farewell,
    };
    RAW_SYSCALL(SYS_prctl, PR_GET_NAME, segment->events[slot].name);
    segment->event_slots[slot] = SLOT_READY;
}

static void start_timer(struct sampled_thread *thread, uint32_t tid) {
    struct sampled_thread *former = find(tid); // An adopted thread that has ended.
    if (former && former != thread)
        release(former);
    thread->tid = tids[thread - threads] = process.segment->threads[thread - threads].tid = tid;
    int timer = timer_create_for(TIMER_CLOCK_OF(tid), tid, thread);
    thread->timer = timer < 0 ? 0 : timer + 1;
    if (!process.is_sampling) // It ended meanwhile, and this timer was missed.
        delete_timer(thread);
    tell_helper(thread, false);
    thread_resume(thread);
}

static void begin_own(struct sampled_thread *thread) {
    uint64_t mask = 0;
    RAW_SYSCALL(SYS_rt_sigprocmask, SIG_BLOCK, NULL, &mask, sizeof mask);
    thread->blocks_signal = mask >> (TIMER_SIGNAL - 1) & 1;
    thread->python.pthread = (uint64_t)LIBC(pthread_self)();
    thread->sampled = thread->handled = own_usage();
    thread_check_signal_stack(thread);
    start_timer(thread, (uint32_t)RAW_SYSCALL(SYS_gettid));
}

void threads_begin(bool is_forked) {
    signal_frame_bytes = getauxval(AT_MINSIGSTKSZ) ? getauxval(AT_MINSIGSTKSZ) : USUAL_SIGNAL_FRAME_BYTES;
    struct sampled_thread *thread = NULL;
    for (size_t index = 0; index < used_count; index++) {
        if (tids[index] && !threads[index].is_adopted && threads[index].python.pthread == (uint64_t)LIBC(pthread_self)())
            thread = &threads[index];
        else if (is_forked || threads[index].is_adopted)
            tids[index] = 0;
        threads[index].timer = threads[index].is_in_library = 0;
    }
    if (!thread && !(thread = claim()))
        return;
    thread->creator_tid = is_forked ? thread->tid : 0;
    begin_own(thread);
}

void threads_adopt(uint32_t tid) {
    struct sampled_thread *thread = find(tid);
    if (!thread && (thread = claim()))
        thread->is_adopted = true;
    if (thread && !thread->timer)
        start_timer(thread, tid);
}

void threads_delete_timers(void) {
    for (size_t index = 0; index < used_count; index++)
        delete_timer(&threads[index]);
}

void threads_await_quiet(void) {
    for (size_t index = 0; index < used_count; index++)
        for (int yields = 0; threads[index].is_in_library && yields < MAX_YIELDS; yields++)
            RAW_SYSCALL(SYS_sched_yield);
}

void threads_say_farewell(void) {
    struct sampled_thread *thread = own_thread();
    if (thread)
        tell_helper(thread, true);
}

// The entry's memory may pass to another thread only once it is no longer this one's signal stack. After a seccomp
// filter, when that cannot be arranged, no entry is claimed again.
static void end_thread(void *entry) {
    struct sampled_thread *thread = entry;
    stack_t stack = {0};
    if (process.is_filtered || thread->tid != RAW_SYSCALL(SYS_gettid))
        return;
    thread->is_in_library = true;
    delete_timer(thread);
    if (process_is_sampled())
        tell_helper(thread, true);
    RAW_SYSCALL(SYS_sigaltstack, NULL, &stack);
    bool is_free = !is_our_signal_stack(&stack) ||
                   RAW_SYSCALL(SYS_sigaltstack, &(stack_t){.ss_flags = SS_DISABLE}, NULL) == 0;
    thread->is_in_library = false;
    if (is_free)
        release(thread);
}

// It ends in a tail call, and so leaves no frame in the program's stacks.
static void *start_thread_sampled(void *entry) {
    struct sampled_thread *thread = entry;
    void *(*start)(void *) = thread->start, *argument = thread->argument;
    thread->stack_top = (uintptr_t)__builtin_frame_address(0) + START_FRAMES_BYTES;
    thread->is_in_library = true;
    bool is_sampled = process.is_sampling && LIBC(pthread_setspecific)(exit_key, thread) == 0;
    if (is_sampled)
        begin_own(thread);
    thread->is_in_library = false;
    if (!is_sampled)
        release(thread);
    return start(argument);
}

// Before glibc 2.34 a program has these functions only once it has loaded libpthread.
static bool has_exit_key(void) {
    enum { NONE, BEING_MADE, MADE };
    if (atomic_compare_exchange_strong(&key_state, &(int){NONE}, BEING_MADE) && LIBC(pthread_key_create) &&
        LIBC(pthread_setspecific) && LIBC(pthread_key_create)(&exit_key, end_thread) == 0)
        key_state = MADE;
    return key_state == MADE;
}

WRAPPER(int, pthread_create, (pthread_t *id, const pthread_attr_t *attributes, void *(*start)(void *), void *argument)) {
    process_start_once();
    if (!NEXT(pthread_create))
        return ENOSYS;
    struct sampled_thread *thread = process_is_sampled() && has_exit_key() ? claim() : NULL;
    if (!thread)
        return NEXT(pthread_create)(id, attributes, start, argument);
    thread->start = start;
    thread->argument = argument;
    thread->creator_tid = (uint32_t)RAW_SYSCALL(SYS_gettid);
    python_search_from_birth(&thread->python);
    int error = NEXT(pthread_create)(id, attributes, start_thread_sampled, thread);
    if (error)
        release(thread);
    return error;
}
