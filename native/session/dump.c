#include "session/dump.h"

#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#include "cpython/names.h"
#include "output/intern.h"
#include "session/frame_names.h"
#include "session/last_run.h"
#include "sources/perf/convert.h"
#include "sources/perf/single_sample.h"
#include "stacks/blocked.h"
#include "target/discover.h"

#define READ_ATTEMPTS 3
#define MAX_SAMPLED_THREADS 256
#define SAMPLING_NS (40 * MILLISECOND_NS)
#define LEAST_WATCH_NS (20 * MILLISECOND_NS)
#define CLOCK_READING_NS (20 * MILLISECOND_NS)

struct seen_thread {
    struct thread *thread;
    struct process *process;
    struct schedstat schedstat;
    uint64_t seen_ns, pthread;
    enum activity activity;
    struct block_reading reading; // Of a running thread, only its stack and flags.
    bool may_be_sampled, has_native_stack;
    struct ring ring;
    uint64_t python_digest; // From before the sample was asked for.
};

static struct sampler sampler;

static struct text_ref add_text(const char *text) { return writer_add_text(text, strlen(text)); }

static struct raw_sample python_sample(struct seen_thread *seen, uint8_t *flags) {
    struct raw_sample raw = {.time_ns = now_ns(), .tid = seen->thread->link.id, .process = seen->process};
    *flags = sampler_read_python(&sampler, &raw);
    return raw;
}

static void read_stack(struct seen_thread *seen) {
    struct thread_files *files = &seen->thread->files;
    struct blocked_call call;
    struct schedstat after;
    for (int attempt = 0; attempt < READ_ATTEMPTS; attempt++) {
        seen->seen_ns = now_ns();
        seen->activity = proc_schedstat(files, &seen->schedstat) ? proc_activity(files, &call) : ACTIVITY_GONE;
        if (seen->activity != ACTIVITY_BLOCKED)
            break;
        seen->reading = read_block(&sampler, seen->thread, &call, seen->seen_ns);
        discard_block(&sampler, &seen->reading);
        if (proc_schedstat(files, &after) && after.turns == seen->schedstat.turns) {
            seen->has_native_stack = call.pc != 0;
            frame_names_want(sampler.builder, seen->process);
            return;
        }
        seen->activity = ACTIVITY_RUNNING; // It moved during the read.
    }
    seen->reading = (struct block_reading){0};
    struct raw_sample raw = python_sample(seen, &seen->reading.sample.flags);
    seen->reading.sample.stack = build_stack(sampler.builder, &raw).node;
}

static uint64_t digest_of(const struct python_reading *python, uint8_t flags) {
    uint64_t digest = mix_hash(python->result, flags & SAMPLE_HOLDS_GIL);
    for (uint32_t level = 0; python->result == PYTHON_FRAMES && level < python->stack.depth; level++)
        digest = mix_hash(digest, (uint64_t)python->stack.frames[level].code << 32 | python->stack.frames[level].line);
    return digest;
}

// The thread runs on while its Python frames are read. They belong with the sample only if they are as they were
// before it. Who holds the GIL is settled by the first look at all threads, so a sample must agree with that too.
static void take_sample(struct seen_thread *seen, const struct perf_record *record) {
    uint8_t flags;
    struct raw_sample python = python_sample(seen, &flags);
    uint64_t digest = digest_of(&python.python, flags);
    if (record && digest == seen->python_digest && !((flags ^ seen->reading.sample.flags) & SAMPLE_HOLDS_GIL)) {
        struct raw_sample raw = perf_raw_sample(record);
        raw.process = seen->process;
        raw.python = python.python;
        raw.kernel_frames.count = 0;
        seen->reading.sample.stack = build_stack(sampler.builder, &raw).node;
        frame_names_want(sampler.builder, seen->process);
        seen->has_native_stack = true;
        return;
    }
    seen->python_digest = digest;
    single_sample_request(&seen->ring);
}

static void sample_running_threads(struct buffer *threads) {
    struct seen_thread *sampled[MAX_SAMPLED_THREADS];
    struct pollfd sources[MAX_SAMPLED_THREADS];
    size_t count = 0;
    BUFFER_EACH(struct seen_thread, seen, threads) {
        if (seen->activity != ACTIVITY_RUNNING || count == MAX_SAMPLED_THREADS ||
            !(seen->may_be_sampled = single_sample_init(&seen->ring, seen->thread->link.id)))
            continue;
        sources[count] = (struct pollfd){.fd = seen->ring.fd, .events = POLLIN};
        take_sample(sampled[count++] = seen, NULL);
    }
    uint64_t deadline_ns = now_ns() + SAMPLING_NS;
    for (size_t pending = count; pending && now_ns() < deadline_ns;) {
        poll(sources, count, 1);
        for (size_t index = 0; index < count; index++) {
            struct seen_thread *seen = sampled[index];
            struct perf_record record;
            if (sources[index].fd < 0)
                continue;
            bool has_ended = sources[index].revents & POLLHUP;
            for (; !seen->has_native_stack && ring_peek(&seen->ring, &record); ring_pop(&seen->ring)) {
                has_ended = false;
                if (record.type == PERF_RECORD_SAMPLE)
                    take_sample(seen, &record);
            }
            if (seen->has_native_stack || (has_ended && !proc_process_of(seen->thread->link.id))) {
                sources[index].fd = -1;
                pending--;
            }
        }
    }
    while (count)
        ring_deinit(&sampled[--count]->ring);
}

static void write_task(void *context, const char *name, const struct python_stack *stack) {
    const struct seen_thread *seen = context;
    struct raw_sample raw = {.tid = seen->thread->link.id, .python = {PYTHON_FRAMES, *stack}};
    struct text_ref text = add_text(name);
    writer_write_meta("{\"task\":{\"tid\":%u,\"name\":[%u,%u],\"stack\":%u}}", raw.tid, text.offset, text.length,
                      build_stack(sampler.builder, &raw).node);
}

static void write_thread_name(void *context, uint64_t pthread, const char *name) {
    struct text_ref text = add_text(name);
    writer_write_meta("{\"thread_name\":[%u,%" PRIu64 ",[%u,%u]]}", *(uint32_t *)context, pthread, text.offset,
                      text.length);
}

static void write_python_details(struct seen_thread *seen, uint32_t *named_pid) {
    uint8_t flags;
    if (python_sample(seen, &flags).python.result != PYTHON_FRAMES)
        return;
    seen->pthread = python_pthread(sampler.python);
    if (!python_each_task(sampler.python, write_task, seen))
        writer_write_meta("{\"too_many_tasks\":%u}", seen->thread->link.id);
    if (*named_pid != seen->thread->pid) {
        *named_pid = seen->thread->pid;
        python_each_thread_name(sampler.python, seen->process->space.python, write_thread_name, named_pid);
    }
}

static void write_thread(struct seen_thread *seen, uint64_t clocks_deadline_ns) {
    uint32_t pid = seen->thread->pid, tid = seen->thread->link.id;
    struct task_stat stat;
    struct schedstat schedstat;
    if (seen->activity == ACTIVITY_GONE || !proc_task_stat(pid, tid, &stat))
        return;
    bool is_running = seen->activity == ACTIVITY_RUNNING;
    uint64_t watched_ns = now_ns() - seen->seen_ns;
    uint64_t still_ns = is_running ? 0 : time_since_last_run_ns(pid, tid, stat.cpu, clocks_deadline_ns);
    if (is_running || stat.state == 'R' || !proc_schedstat(&seen->thread->files, &schedstat) ||
        memcmp(&schedstat, &seen->schedstat, sizeof schedstat) != 0)
        still_ns = watched_ns = 0;

    const struct sample_record *sample = &seen->reading.sample;
    const struct wait_object_record *object = &seen->reading.object;
    const struct python_process *python = seen->process->space.python;
    struct text_ref comm = add_text(stat.name);
    writer_write_meta(
        "{\"thread\":{\"pid\":%u,\"tid\":%u,\"comm\":[%u,%u],\"pthread\":%" PRIu64 ",\"state\":\"%c\",\"is_running\":%d,"
        "\"holds_gil\":%d,\"stack\":%u,\"has_native_stack\":%d,\"may_be_sampled\":%d,\"reason\":%u,\"subject\":%u,"
        "\"wait_flags\":%u,\"timeout_ns\":%" PRIu64 ",\"seen_ns\":%" PRIu64 ",\"still_ns\":%" PRIu64 "}}",
        pid, tid, comm.offset, comm.length, seen->pthread, stat.state, is_running,
        sample->flags & SAMPLE_HOLDS_GIL && python && python_has_gil(python), sample->stack, seen->has_native_stack,
        seen->may_be_sampled, sample->reason, sample->subject, object->flags, object->timeout_ns, seen->seen_ns,
        MAX(still_ns, watched_ns));
}

static void find_threads(uint32_t root_pid, struct buffer *threads) {
    struct buffer ids = {0};
    discover_process(root_pid, now_ns());
    list_tree(&ids);
    BUFFER_EACH(struct task_id, id, &ids) {
        // The front end is a descendant of the shell that it was typed into.
        struct thread *thread = id->pid == (uint32_t)getppid() ? NULL : discover_thread(*id, TASK_PRESENT, now_ns());
        struct seen_thread seen = {.thread = thread, .process = tasks_find_process(id->pid, NEVER_NS)};
        if (seen.thread && seen.process)
            buffer_append(threads, &seen, sizeof seen);
    }
    buffer_free(&ids);
}

int dump_main(int argc, char **argv) {
    if (argc != 2)
        return 2;
    struct buffer threads = {0};
    raise_descriptor_limit();
    request_short_slice();
    writer_start(STDOUT_FILENO);
    intern_start();
    tasks_begin_source(NULL);
    sampler_init(&sampler);
    epoch_enter(sampler.guard);
    find_threads((uint32_t)strtoul(argv[1], NULL, 10), &threads);

    BUFFER_EACH(struct seen_thread, seen, &threads)
        read_stack(seen);
    uint64_t watch_end_ns = now_ns() + LEAST_WATCH_NS;
    uint32_t named_pid = 0;
    BUFFER_EACH(struct seen_thread, seen, &threads)
        write_python_details(seen, &named_pid);
    sample_running_threads(&threads);
    frame_names_write();

    wakeup_wait_until(&(struct wakeup){0}, watch_end_ns);
    uint64_t clocks_deadline_ns = now_ns() + CLOCK_READING_NS;
    BUFFER_EACH(struct seen_thread, seen, &threads)
        write_thread(seen, clocks_deadline_ns);
    epoch_leave(sampler.guard);
    buffer_free(&threads);
    writer_flush();
    return writer_error() != 0;
}
