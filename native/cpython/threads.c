// CPython links new thread states in at the head of a list, and each link costs us a system call. So the list
// is copied into a table, and only its new head is read again.
#include "cpython/threads.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/target_memory.h"
#include "cpython/process.h"

#define MAX_STATES 16384
#define DENIED_RETRY_NS 1000000
#define STATE_BYTES 320
#define GIL_WAITS_BYTES (2 * (sizeof(pthread_cond_t) + sizeof(pthread_mutex_t)))
// Until a process's first subinterpreter is noticed, its time goes to the line that runs it.
#define SUBINTERPRETER_CHECK_NS 200000000
// A scan races with the target, so full ones repair the table: often at first, then seldom.
#define FIRST_FULL_SCAN_INTERVAL_NS 1000000
#define LAST_FULL_SCAN_INTERVAL_NS 2000000000

void python_threads_init(struct python_threads *threads) {
    *threads = (struct python_threads){.full_scan_interval_ns = FIRST_FULL_SCAN_INTERVAL_NS};
    pthread_mutex_init(&threads->lock, NULL);
}

void python_threads_deinit(struct python_threads *threads) {
    pthread_mutex_destroy(&threads->lock);
    free(threads->states);
}

// The id that a thread knows itself by.
static pid_t read_inner_tid(pid_t pid, pid_t tid, bool *is_nested) {
    char path[64], line[256];
    snprintf(path, sizeof path, "/proc/%d/task/%d/status", pid, tid);
    FILE *file = fopen(path, "re");
    while (file && fgets(line, sizeof line, file)) {
        char *last = strncmp(line, "NSpid:", 6) == 0 ? strrchr(line, '\t') : NULL;
        if (last) {
            *is_nested = last != line + 6;
            tid = atoi(last);
            break;
        }
    }
    if (file)
        fclose(file);
    return tid;
}

static pid_t inner_tid(struct python_process *process, pid_t tid) {
    struct python_threads *threads = &process->threads;
    if (!threads->inner_pid)
        threads->inner_pid = read_inner_tid(process->pid, process->pid, &threads->is_nested);
    if (!threads->is_nested)
        return tid;
    struct python_tid_pair *pair = &threads->inner_tids[(uint32_t)tid % 256];
    if (pair->outer != tid)
        *pair = (struct python_tid_pair){tid, read_inner_tid(process->pid, tid, &threads->is_nested)};
    return pair->inner;
}

static void watch(struct python_threads *threads, uint64_t address, const void *bytes, size_t size) {
    if (threads->watched.count == PYTHON_MAX_WATCHED) {
        threads->is_stale = true;
        return;
    }
    struct python_watch *place = &threads->watched.places[threads->watched.count++];
    *place = (struct python_watch){.address = address, .size = size};
    memcpy(place->bytes, bytes, size);
}

// A list's head can return to an old address, so the counter that numbers its members is watched with it.
static bool read_and_watch_list(struct python_process *process, uint64_t head, uint64_t counter, uint64_t *first) {
    uint8_t bytes[sizeof process->threads.watched.places->bytes];
    uint64_t start = head < counter ? head : counter, size = (head < counter ? counter : head) + 8 - start;
    if (size > sizeof bytes)
        return read_and_watch_list(process, counter, counter, first) && read_and_watch_list(process, head, head, first);
    if (!target_read(process->pid, start, bytes, size))
        return false;
    watch(&process->threads, start, bytes, size);
    *first = python_word(bytes, head - start);
    return true;
}

// A new thread's state is made by its parent, and up to 3.11 it bears the parent's ids at first.
static pid_t owner_of(struct python_process *process, uint64_t address, const uint8_t *bytes) {
    const struct python_layout *layout = &process->layout;
    uint32_t taken_over = layout->thread_gilstate_count ? layout->thread_gilstate_count : layout->thread_tid;
    if (python_int(bytes, taken_over) == 0) {
        watch(&process->threads, address + taken_over, bytes + taken_over, 4);
        return 0;
    }
    // The kernel updates libc's copy at a fork, which leaves CPython's stale in some versions.
    pid_t in_libc = 0;
    uint64_t pthread = python_word(bytes, layout->thread_pthread);
    target_read(process->pid, pthread + process->pthread_tid_offset, &in_libc, sizeof in_libc);
    if (!layout->thread_tid || in_libc == inner_tid(process, process->pid))
        return in_libc;
    return python_int(bytes, layout->thread_tid);
}

static bool read_state(const struct python_process *process, const struct python_thread *state, uint8_t *bytes) {
    const struct python_layout *layout = &process->layout;
    size_t size = layout->thread_id + 8;
    return size <= STATE_BYTES && target_read(process->pid, state->address, bytes, size) &&
           python_word(bytes, layout->thread_interpreter) == state->interpreter;
}

static bool is_alive(const struct python_process *process, const struct python_thread *state, uint8_t *bytes) {
    return read_state(process, state, bytes) && python_word(bytes, process->layout.thread_id) == state->id;
}

static struct python_thread *state_at(struct python_threads *threads, uint64_t address) {
    for (uint32_t i = 0; i < threads->count; i++)
        if (threads->states[i].address == address)
            return &threads->states[i];
    return NULL;
}

static struct python_thread *add_state(struct python_threads *threads) {
    if (threads->count == threads->capacity) {
        uint32_t capacity = threads->capacity ? threads->capacity * 2 : 8;
        void *grown = capacity <= MAX_STATES ? realloc(threads->states, capacity * sizeof *threads->states) : NULL;
        if (!grown)
            return NULL;
        threads->states = grown;
        threads->capacity = capacity;
    }
    return &threads->states[threads->count++];
}

static void scan_states(struct python_process *process, struct python_thread state, bool is_full) {
    struct python_threads *threads = &process->threads;
    uint8_t bytes[STATE_BYTES];
    // Ids fall along the list, which also ends a walk round a loop.
    for (state.id = UINT64_MAX; state.address && read_state(process, &state, bytes);) {
        uint64_t id = python_word(bytes, process->layout.thread_id);
        struct python_thread *slot = is_full ? NULL : state_at(threads, state.address);
        if (id >= state.id || (slot && slot->id == id && slot->interpreter == state.interpreter))
            return;
        if (!slot && !(slot = add_state(threads)))
            return;
        state.id = id;
        state.tid = owner_of(process, state.address, bytes);
        *slot = state;
        state.address = python_word(bytes, process->layout.thread_next);
    }
}

static void scan(struct python_process *process, bool is_full) {
    const struct python_layout *layout = &process->layout;
    struct python_threads *threads = &process->threads;
    threads->watched.count = threads->interpreter_count = 0;
    threads->is_stale = false;
    if (is_full)
        threads->count = 0;

    uint8_t bytes[STATE_BYTES];
    for (uint32_t i = 0; i < threads->count; i++)
        if (!threads->states[i].tid && is_alive(process, &threads->states[i], bytes))
            threads->states[i].tid = owner_of(process, threads->states[i].address, bytes);

    struct python_thread head = {.gil = process->runtime + layout->runtime_gil};
    if (!read_and_watch_list(process, process->runtime + layout->runtime_interpreters,
                             process->runtime + layout->runtime_next_id, &head.interpreter)) {
        if (errno == EPERM || errno == ENOSYS)
            process->status = PYTHON_MEMORY_DENIED;
        threads->is_stale = true; // Or the loader has not mapped the data yet.
        return;
    }
    while (head.interpreter && threads->interpreter_count < PYTHON_MAX_INTERPRETERS) {
        if (!read_and_watch_list(process, head.interpreter + layout->interpreter_threads,
                                 head.interpreter + layout->interpreter_last_thread_id, &head.address))
            break;
        if (layout->interpreter_gil) {
            // An interpreter gets its GIL after its first thread.
            target_read(process->pid, head.interpreter + layout->interpreter_gil, &head.gil, sizeof head.gil);
            if (!head.gil)
                watch(threads, head.interpreter + layout->interpreter_gil, &head.gil, sizeof head.gil);
        }
        threads->gils[threads->interpreter_count++] = head.gil;
        if (head.gil)
            scan_states(process, head, is_full);
        if (!target_read(process->pid, head.interpreter + layout->interpreter_next, &head.interpreter, 8))
            break;
    }
    if (is_full)
        threads->count_after_full_scan = threads->count;
}

static bool has_changed(pid_t pid, const struct python_watched *watched) {
    struct target_span spans[PYTHON_MAX_WATCHED];
    uint8_t bytes[PYTHON_MAX_WATCHED][sizeof watched->places->bytes];
    for (uint32_t i = 0; i < watched->count; i++)
        spans[i] = (struct target_span){watched->places[i].address, bytes[i], watched->places[i].size};
    if (!watched->count || target_read_spans(pid, spans, watched->count) < watched->count)
        return true;
    for (uint32_t i = 0; i < watched->count; i++)
        if (memcmp(bytes[i], watched->places[i].bytes, watched->places[i].size))
            return true;
    return false;
}

bool python_threads_refresh(struct python_process *process, uint64_t now_ns) {
    struct python_threads *threads = &process->threads;
    struct python_watched watched;
    pthread_mutex_lock(&threads->lock);
    bool is_due = threads->is_stale || now_ns >= threads->full_scan_due_ns;
    watched.count = threads->watched.count;
    memcpy(watched.places, threads->watched.places, watched.count * sizeof *watched.places);
    threads->refreshed_ns = now_ns;
    pthread_mutex_unlock(&threads->lock);
    // Every sample of a native thread comes here, so the usual case holds no lock during its system call.
    if (!is_due && !has_changed(process->pid, &watched))
        return false;

    pthread_mutex_lock(&threads->lock);
    bool is_full = now_ns >= threads->full_scan_due_ns || threads->count > 2 * threads->count_after_full_scan + 64;
    if (is_full) {
        threads->full_scan_due_ns = now_ns + threads->full_scan_interval_ns;
        if (threads->full_scan_interval_ns < LAST_FULL_SCAN_INTERVAL_NS)
            threads->full_scan_interval_ns *= 2;
    }
    scan(process, is_full);
    pthread_mutex_unlock(&threads->lock);
    return true;
}

bool python_threads_retry_denied(struct python_process *process) {
    uint64_t word, now_ns = python_now_ns();
    if (process->status != PYTHON_MEMORY_DENIED || now_ns < process->threads.retry_due_ns)
        return false;
    process->threads.retry_due_ns = now_ns + DENIED_RETRY_NS;
    if (!target_read(process->pid, process->runtime, &word, sizeof word))
        return false;
    process->status = PYTHON_READABLE;
    return true;
}

// Threads that call back from C get a new state each time, and a freed one can look alive. So of a thread's
// states in one interpreter, the newest stands for all.
static void offer(struct python_thread_states *found, const struct python_thread *state) {
    for (uint32_t i = 0; i < found->count; i++) {
        if (found->states[i].interpreter == state->interpreter) {
            if (state->id > found->states[i].id)
                found->states[i] = *state;
            return;
        }
    }
    if (found->count < PYTHON_MAX_STATES_PER_THREAD)
        found->states[found->count++] = *state;
}

void python_threads_find(struct python_process *process, pid_t tid, struct python_thread_states *found) {
    struct python_threads *threads = &process->threads;
    pthread_mutex_lock(&threads->lock);
    tid = inner_tid(process, tid);
    found->count = 0;
    for (uint32_t i = 0; i < threads->count; i++)
        if (threads->states[i].tid == tid)
            offer(found, &threads->states[i]);
    found->complete_until_ns = threads->interpreter_count > 1 ? 0 : threads->refreshed_ns + SUBINTERPRETER_CHECK_NS;
    pthread_mutex_unlock(&threads->lock);
}

bool python_threads_are_due(struct python_process *process, uint64_t now_ns) {
    pthread_mutex_lock(&process->threads.lock);
    bool is_due = now_ns >= process->threads.refreshed_ns + SUBINTERPRETER_CHECK_NS;
    pthread_mutex_unlock(&process->threads.lock);
    return is_due;
}

void python_threads_forget(struct python_process *process, uint64_t address) {
    struct python_threads *threads = &process->threads;
    pthread_mutex_lock(&threads->lock);
    struct python_thread *state = state_at(threads, address);
    if (state)
        *state = threads->states[--threads->count];
    threads->is_stale = true;
    pthread_mutex_unlock(&threads->lock);
}

bool python_is_gil_futex(struct python_process *process, uint64_t futex_address) {
    struct python_threads *threads = &process->threads;
    bool is_gil = false;
    pthread_mutex_lock(&threads->lock);
    for (uint32_t i = 0; i < threads->interpreter_count; i++)
        is_gil |= futex_address - threads->gils[i] - process->layout.gil_waits < GIL_WAITS_BYTES;
    pthread_mutex_unlock(&threads->lock);
    return is_gil;
}
