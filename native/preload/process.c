#include "preload/process.h"

#include <sys/auxv.h>
#include <sys/mman.h>

#include "preload/handler.h"
#include "preload/python_frames.h"
#include "preload/symbols.h"
#include "preload/threads.h"

#define EXPORTED __attribute__((visibility("default")))

int __register_atfork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void), void *library);

struct sampled_process process;
static bool was_loaded_late;
static uint32_t *own_pid; // On a page that the kernel clears in every kind of fork.

void *raw_map(size_t size, int flags, int fd, size_t offset) {
    long address = RAW_SYSCALL(SYS_mmap, 0, size, PROT_READ | PROT_WRITE, flags | MAP_NORESERVE, fd, offset);
    return address < 0 ? NULL : (void *)address;
}

bool process_is_sampled(void) { return process.is_sampling && *own_pid == RAW_SYSCALL(SYS_getpid); }

bool process_has_handler(void) {
    struct sigaction action;
    return LIBC(sigaction)(TIMER_SIGNAL, NULL, &action) == 0 && action.sa_sigaction == handle_signal;
}

// Putting the default action back also discards the signals that are pending.
static void release_signal(void) {
    if (process_has_handler())
        LIBC(sigaction)(TIMER_SIGNAL, &process.shown_action, NULL);
}

void process_step_back(enum poll_cause cause) {
    if (cause != POLL_OWN_HANDLER)
        process.hands_on = false;
    if (!process_is_sampled() || !atomic_exchange(&process.is_sampling, false))
        return;
    process.segment->cause = cause;
    threads_delete_timers();
    release_signal();
}

static bool take_signal(void) {
    struct sigaction action = {.sa_sigaction = handle_signal, .sa_flags = SA_SIGINFO | SA_RESTART | SA_ONSTACK};
    memset(&action.sa_mask, 0xFF, sizeof action.sa_mask); // No handler of the program's may find itself within ours.
    return process_has_handler() ||
           (LIBC(sigaction)(TIMER_SIGNAL, NULL, &process.shown_action) == 0 &&
            process.shown_action.sa_handler == SIG_DFL && LIBC(sigaction)(TIMER_SIGNAL, &action, NULL) == 0);
}

static struct timer_segment *claim_segment(int fd, struct timer_directory *directory) {
    if (namespace_id("/proc/self/ns/pid") != directory->pid_namespace ||
        namespace_id("/proc/self/ns/time") != directory->time_namespace || !directory->ticks_per_sample)
        return NULL;
    process.tick_ns = MAX(directory->tick_ns, 1);
    process.sample_capacity = MIN(directory->sample_capacity, TIMER_MAX_SAMPLES);
    size_t size = timer_segment_bytes(process.sample_capacity);
    for (size_t index = 0; index < TIMER_MAX_PROCESSES; index++) {
        if (!atomic_compare_exchange_strong(&directory->owners[index], &(uint32_t){0}, process.pid))
            continue;
        directory->claims++;
        struct timer_segment *segment = raw_map(size, MAP_SHARED, fd, timer_segment_offset(index));
        if (segment) {
            RAW_SYSCALL(SYS_madvise, segment, size, MADV_DONTFORK);
            RAW_SYSCALL(SYS_madvise, segment, size, MADV_DONTDUMP);
            segment->ticks_per_sample = directory->ticks_per_sample;
        }
        return segment;
    }
    return NULL;
}

static struct timer_segment *open_segment(void) {
    int fd = preload_open_shared_file(&process.preload);
    if (fd < 0)
        return NULL;
    struct timer_directory *directory = raw_map(sizeof *directory, MAP_SHARED, fd, 0);
    struct timer_segment *segment = directory ? claim_segment(fd, directory) : NULL;
    if (directory)
        RAW_SYSCALL(SYS_munmap, directory, sizeof *directory);
    RAW_SYSCALL(SYS_close, fd);
    return segment;
}

static void begin(bool is_forked) {
    uint64_t start_ns = raw_clock_ns(CLOCK_MONOTONIC);
    *own_pid = process.pid = (uint32_t)RAW_SYSCALL(SYS_getpid);
    struct timer_segment *segment = open_segment();
    if (!segment) {
        release_signal();
        return;
    }
    segment->start_ns = start_ns;
    segment->parent_pid = (uint32_t)RAW_SYSCALL(SYS_getppid);
    segment->is_forked = is_forked;
    segment->was_loaded_late = was_loaded_late;
    process.segment = segment;
    process.is_sampling = take_signal();
    segment->cause = process.is_sampling ? POLL_NONE : POLL_OWN_HANDLER;
    if (process.is_sampling)
        threads_begin(is_forked);
    segment->has_begun = true;
}

static void begin_in_child(void) {
    process.segment = NULL;
    if (atomic_exchange(&process.is_sampling, false))
        begin(true);
}

static bool set_up(void) {
    if (own_pid)
        return true;
    uint32_t *page = raw_map(sizeof *page, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (!page || RAW_SYSCALL(SYS_madvise, page, sizeof *page, MADV_WIPEONFORK) != 0 || !LIBC(pthread_self))
        return false;
    // glibc links pthread_atfork into each program, and exports only what that calls.
    int error = LIBC(__register_atfork) ? LIBC(__register_atfork)(NULL, NULL, begin_in_child, NULL)
                : LIBC(pthread_atfork)  ? LIBC(pthread_atfork)(NULL, NULL, begin_in_child)
                                        : -1;
    process.main_stack_top = getauxval(AT_RANDOM);
    own_pid = error ? NULL : page;
    return own_pid;
}

static bool remember(const char *library, const char *shared_file) {
    process.preload = (struct preload){0};
    return append_text(process.preload.library, sizeof process.preload.library, library) &&
           append_text(process.preload.shared_file, sizeof process.preload.shared_file, shared_file);
}

// Removes the last entry for the variable, and returns its value.
static const char *take_variable(const char *variable) {
    char **found = NULL;
    for (char **entry = environ; *entry; entry++)
        found = after_prefix(*entry, variable) ? entry : found;
    const char *value = found ? after_prefix(*found, variable) : "";
    for (; found && *found; found++)
        found[0] = found[1];
    return value;
}

__attribute__((constructor)) void process_start_once(void) {
    static _Atomic bool has_run;
    if (!&environ || atomic_exchange(&has_run, true))
        return;
    find_all_symbols();
    if (!environment_value(environ, SHARED_FILE_VARIABLE) || !environment_value(environ, PRELOAD_VARIABLE))
        return;
    const char *shared_file = take_variable(SHARED_FILE_VARIABLE), *library = take_variable(PRELOAD_VARIABLE);
    // Go's runtime looks for the auxiliary vector behind the environment. The two spare words become an entry of it.
    environ[environment_count(environ) + 1] = (char *)AT_IGNORE;
    for (const char *each = library; *each; each++)
        library = *each == ':' ? each + 1 : library;
    process.hands_on = remember(library, shared_file) && set_up();
    if (process.hands_on)
        begin(false);
}

__attribute__((destructor)) static void end(void) { threads_say_farewell(); }

WRAPPER(void, _exit, (int status)) {
    threads_say_farewell();
    NEXT(_exit)(status);
}

// perflat.profile() loads the library into a running process, and calls these. The first returns a poll_cause.
EXPORTED int perflat_timer_start(const char *library, const char *shared_file);
EXPORTED void perflat_timer_adopt(uint32_t tid);
EXPORTED void perflat_timer_stop(void);

int perflat_timer_start(const char *library, const char *shared_file) {
    if (process.is_sampling)
        return POLL_OWN_HANDLER;
    if (process.is_filtered)
        return POLL_SECCOMP;
    if (!remember(library, shared_file) || !set_up())
        return POLL_NOT_LOADED;
    if (process.segment && *own_pid) { // Of an earlier profile.
        threads_await_quiet();
        RAW_SYSCALL(SYS_munmap, process.segment, timer_segment_bytes(process.sample_capacity));
    }
    process.segment = NULL;
    process.hands_on = was_loaded_late = true;
    begin(false);
    if (process.is_sampling)
        redirect_loaded_code();
    return process.segment ? process.segment->cause : POLL_NOT_LOADED;
}

void perflat_timer_adopt(uint32_t tid) {
    if (process_is_sampled())
        threads_adopt(tid);
}

void perflat_timer_stop(void) { process_step_back(POLL_NOT_LOADED); }
