#include "sources/timer/segments.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/totals.h"
#include "sources/poll/task_state.h"
#include "sources/timer/samples.h"
#include "target/discover.h"

#define SAMPLES_PER_CPU 48
#define IO_URING_ENTER 426
// A thread that has run this many periods without a sample is polled, whatever its process says.
#define SILENT_PERIODS 10

// One program in one process.
struct attachment {
    struct timer_segment *segment;
    uint32_t pid;
    uint64_t start_ns; // 0 until it has begun.
    uint64_t program_ns; // Tells its struct process from those of the same pid.
    uint64_t lost_samples;
    enum poll_cause cause; // Why we have ended its sampling.
    bool is_superseded;    // By an exec.
    struct recent_callers callers;
};

struct timed_thread {
    uint32_t segment_number, index; // The first counts from 1, and is 0 if the library has not told of the thread.
    uint64_t sampled_run_ns;
    uint64_t offer_due_ns;
    bool blocks_signal; // When it was last to be offered.
};
_Static_assert(sizeof(struct timed_thread) <= sizeof((struct watched_thread *)0)->partner_state, "too little room");

static struct timed_thread *timed_thread(const struct thread *thread) {
    return (void *)watched_thread(thread)->partner_state;
}

static int shared_fd;
static struct timer_directory *directory;
static struct attachment *attachments[TIMER_MAX_PROCESSES];
static size_t attachments_end;
static uint32_t sample_capacity, seen_claims;
static uint64_t tick_ns;
static bool has_waited;
static _Atomic uint32_t wanted_ticks_per_sample;

#define EACH_ATTACHMENT(index) \
    for (size_t index = 0; index < attachments_end; index++) \
        if (attachments[index])

int segments_create(uint64_t scheduler_tick_ns, uint32_t ticks_per_sample) {
    shared_fd = memfd_create(TIMER_FILE_NAME, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (shared_fd < 0)
        return -1;
    // Only the pages that are written take memory. Were the file cut short, those who have mapped it would crash.
    if (fchmod(shared_fd, 0600) != 0 || ftruncate(shared_fd, (off_t)timer_segment_offset(TIMER_MAX_PROCESSES)) != 0 ||
        fcntl(shared_fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0 ||
        (directory = mmap(NULL, sizeof *directory, PROT_READ | PROT_WRITE, MAP_SHARED, shared_fd, 0)) == MAP_FAILED) {
        close(shared_fd);
        return -1;
    }
    directory->tick_ns = tick_ns = scheduler_tick_ns;
    directory->pid_namespace = namespace_id("/proc/self/ns/pid");
    directory->time_namespace = namespace_id("/proc/self/ns/time");
    directory->sample_capacity = sample_capacity = MIN(SAMPLES_PER_CPU * usable_cpu_count(), TIMER_MAX_SAMPLES);
    segments_set_ticks_per_sample(ticks_per_sample);
    return shared_fd;
}

void segments_set_ticks_per_sample(uint32_t ticks_per_sample) {
    directory->ticks_per_sample = wanted_ticks_per_sample = ticks_per_sample;
}

static void attach_new_segments(void) {
    uint32_t claims = directory->claims;
    for (size_t index = 0; claims != seen_claims && index < TIMER_MAX_PROCESSES; index++) {
        uint32_t pid = directory->owners[index];
        if (!pid || attachments[index])
            continue;
        void *segment = mmap(NULL, timer_segment_bytes(sample_capacity), PROT_READ | PROT_WRITE, MAP_SHARED, shared_fd,
                             (off_t)timer_segment_offset(index));
        if (segment == MAP_FAILED)
            return;
        attachments[index] = allocate(sizeof **attachments);
        attachments[index]->segment = segment;
        attachments[index]->pid = pid;
        attachments_end = MAX(attachments_end, index + 1);
    }
    seen_claims = claims;
}

static void release(size_t index) {
    size_t size = timer_segment_bytes(sample_capacity);
    munmap(attachments[index]->segment, size);
    if (fallocate(shared_fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)timer_segment_offset(index),
                  (off_t)size) == 0)
        directory->owners[index] = 0;
    free(attachments[index]);
    attachments[index] = NULL;
}

static bool is_running(uint32_t pid) {
    const struct process *process = tasks_find_process(pid, NEVER_NS);
    return process && process->thread_count;
}

// An exec unmaps the segment of the program before it.
static void begin(struct attachment *attachment) {
    attachment->start_ns = MIN(MAX(attachment->segment->start_ns, 1), now_ns());
    struct process *process = tasks_find_process(attachment->pid, NEVER_NS);
    EACH_ATTACHMENT(index) {
        struct attachment *other = attachments[index];
        if (other == attachment || other->pid != attachment->pid || !other->start_ns)
            continue;
        (other->start_ns < attachment->start_ns ? other : attachment)->is_superseded = true;
        // Where addresses are not random, /proc may show no sign of the exec.
        if (other->is_superseded && process && process->link.since_ns == other->program_ns)
            process->first_stat.stack_address = 0;
    }
    struct thread *leader = tasks_find_thread(attachment->pid);
    if (leader && !leader->exited && !attachment->is_superseded)
        scan_note_change(leader, attachment->start_ns);
}

// It may have ended already, and be known from this event alone.
static struct thread *add_thread(const struct attachment *attachment, const struct timer_event *event) {
    uint32_t pid = attachment->pid, parent_pid = attachment->segment->parent_pid;
    struct thread *thread = tasks_find_thread(event->tid);
    if (thread && thread->pid == pid && (!thread->exited || event->is_farewell))
        return thread->exited ? NULL : thread;
    if (event->is_farewell)
        return NULL;
    bool is_new_process = !is_running(pid);
    uint32_t creator_tid = event->creator_tid ? event->creator_tid : event->tid == pid ? parent_pid : pid;
    struct task_record row = {event->time_ns, pid, event->tid, creator_tid, TASK_FORK, ""};
    memcpy(row.name, event->name, sizeof row.name - 1);
    struct task_stat stat = {0};
    bool is_as_forked = attachment->segment->is_forked;
    if (is_new_process && proc_task_stat(pid, pid, &stat) && stat.code_address)
        is_as_forked = stat.only_forked;
    thread = tasks_add(&row, is_as_forked ? parent_pid : 0);
    if (is_new_process) {
        tasks_find_process(pid, NEVER_NS)->first_stat = stat;
        if (!is_as_forked)
            discover_mappings(pid);
    }
    return thread;
}

static void apply_event(struct sampler *sampler, size_t index, struct timer_event event) {
    struct thread *thread = event.time_ns <= now_ns() ? add_thread(attachments[index], &event) : NULL;
    if (!thread)
        return;
    batch_add(sampler->batch, TABLE_CPU_CLOCKS, &(struct cpu_clock_record){event.time_ns, event.run_ns, event.tid}, 1);
    scan_note_running(thread, event.time_ns);
    if (event.is_farewell)
        scan_note_farewell(thread, event.time_ns, event.run_ns);
    else if (!attachments[index]->is_superseded)
        *timed_thread(thread) =
            (struct timed_thread){(uint32_t)index + 1, event.index % TIMER_MAX_THREADS, event.run_ns, 0, false};
}

// The first slot from `slot` on that is ready, or `count`.
static size_t next_ready(_Atomic uint8_t *slots, size_t slot, size_t count) {
    const uint8_t *found = memchr((const uint8_t *)slots + slot, SLOT_READY, count - slot);
    atomic_thread_fence(memory_order_acquire);
    return found ? (size_t)(found - (const uint8_t *)slots) : count;
}

#define EACH_READY(slot, slots, count) for (size_t slot = 0; (slot = next_ready(slots, slot, count)) < count; slot++)

struct pending_event {
    struct timer_event event;
    size_t index;
};

static int by_time(const void *one, const void *other) {
    uint64_t one_ns = ((const struct pending_event *)one)->event.time_ns;
    uint64_t other_ns = ((const struct pending_event *)other)->event.time_ns;
    return (one_ns > other_ns) - (one_ns < other_ns);
}

// In order of time, so that a parent comes before its child.
static void drain_events(struct sampler *sampler) {
    static struct buffer pending;
    pending.size = 0;
    EACH_ATTACHMENT(index) {
        struct timer_segment *segment = attachments[index]->segment;
        if (!attachments[index]->start_ns)
            continue;
        EACH_READY(slot, segment->event_slots, TIMER_MAX_EVENTS) {
            buffer_append(&pending, &(struct pending_event){segment->events[slot], index}, sizeof(struct pending_event));
            segment->event_slots[slot] = SLOT_FREE;
        }
    }
    if (pending.size)
        qsort(pending.bytes, pending.size / sizeof(struct pending_event), sizeof(struct pending_event), by_time);
    BUFFER_EACH(struct pending_event, each, &pending)
        apply_event(sampler, each->index, each->event);
}

static void drain_sample(struct sampler *sampler, struct attachment *attachment, const struct timer_sample *copy) {
    struct thread *thread = tasks_find_thread(copy->tid);
    uint64_t program_ns = attachment->program_ns ? attachment->program_ns : copy->time_ns;
    struct process *process = tasks_find_process(attachment->pid, program_ns);
    if (!thread || thread->pid != attachment->pid || !process || copy->time_ns > now_ns())
        return;
    if (!copy->is_caller) {
        has_waited |= copy->flags & SAMPLE_AFTER_WAIT;
        timed_thread(thread)->sampled_run_ns = MAX(timed_thread(thread)->sampled_run_ns, copy->run_ns);
        scan_note_running(thread, copy->time_ns);
    }
    if (scan_is_sampling())
        (copy->is_caller ? add_caller_sample : add_timer_sample)(
            &(struct sample_context){sampler, process, &attachment->callers, tick_ns}, copy);
}

// A caller's sample is ready before that of the thread that copied it, but may be in any slot. So it goes before the
// first that is no older.
static void drain_samples(struct sampler *sampler, struct attachment *attachment) {
    struct timer_segment *segment = attachment->segment;
    size_t ready[TIMER_MAX_SAMPLES], count = 0;
    uint64_t order[TIMER_MAX_SAMPLES];
    EACH_READY(slot, segment->sample_slots, sample_capacity) {
        uint64_t key = 2 * tick_at(segment->samples[slot].time_ns, tick_ns) + !segment->samples[slot].is_caller;
        size_t place = count++;
        for (; place && order[place - 1] > key; place--)
            ready[place] = ready[place - 1], order[place] = order[place - 1];
        ready[place] = slot, order[place] = key;
    }
    for (size_t place = 0; place < count; place++) {
        drain_sample(sampler, attachment, &segment->samples[ready[place]]);
        segment->sample_slots[ready[place]] = SLOT_FREE;
    }
    uint64_t lost_samples = segment->lost_samples;
    totals.lost_samples += lost_samples - MIN(lost_samples, attachment->lost_samples);
    attachment->lost_samples = lost_samples;
}

static void steer(struct attachment *attachment) {
    struct timer_segment *segment = attachment->segment;
    const struct process *process = tasks_find_process(attachment->pid, NEVER_NS);
    uint32_t ticks_per_sample = attachment->cause ? 0 : wanted_ticks_per_sample;
    if (segment->ticks_per_sample && segment->ticks_per_sample != ticks_per_sample)
        segment->ticks_per_sample = ticks_per_sample;
    if (!process || attachment->is_superseded)
        return;
    if (!attachment->program_ns)
        attachment->program_ns = process->link.since_ns;
    if (!segment->has_recipe && process->space.python)
        segment->has_recipe = python_write_recipe(process->space.python, &segment->recipe);
}

bool segments_drain(struct sampler *sampler) {
    has_waited = false;
    epoch_enter(sampler->guard);
    attach_new_segments();
    EACH_ATTACHMENT(index)
        if (!attachments[index]->start_ns && attachments[index]->segment->has_begun)
            begin(attachments[index]);
    drain_events(sampler);
    EACH_ATTACHMENT(index) {
        struct attachment *attachment = attachments[index];
        if (attachment->start_ns) {
            steer(attachment);
            drain_samples(sampler, attachment);
        }
        bool has_ended = !is_running(attachment->pid) && kill((pid_t)attachment->pid, 0) != 0 && errno == ESRCH;
        bool has_news = !attachment->start_ns && attachment->segment->has_begun;
        if ((attachment->is_superseded || has_ended) && !has_news)
            release(index);
    }
    epoch_leave(sampler->guard);
    return has_waited;
}

static struct attachment *attachment_of(const struct thread *thread) {
    uint32_t number = timed_thread(thread)->segment_number;
    struct attachment *found = number ? attachments[number - 1] : NULL;
    for (size_t index = 0; index < attachments_end && !(found && found->pid == thread->pid); index++)
        found = attachments[index];
    // After an exec into a program without the library, the segment is the former program's.
    bool is_current = found && found->pid == thread->pid && found->start_ns &&
                      found->program_ns == tasks_find_process(thread->pid, NEVER_NS)->link.since_ns;
    return is_current ? found : NULL;
}

// A sampled thread of the process will give it a timer.
static enum poll_cause offer(struct attachment *attachment, struct thread *thread) {
    struct timed_thread *timed = timed_thread(thread);
    uint32_t tid = thread->link.id;
    if (!attachment->segment->was_loaded_late)
        return POLL_NO_TIMER;
    if (now_ns() >= timed->offer_due_ns) {
        timed->offer_due_ns = now_ns() + SILENT_PERIODS * tick_ns;
        timed->blocks_signal = proc_blocks_signal(thread->pid, tid, TIMER_SIGNAL);
        if (!timed->blocks_signal)
            attachment->segment->offered_tids[tid % TIMER_MAX_OFFERS] = tid;
    }
    return timed->blocks_signal ? POLL_BLOCKS_SIGNAL : POLL_NO_TIMER;
}

static enum poll_cause why_poll(struct thread *thread, uint64_t run_ns) {
    struct attachment *attachment = attachment_of(thread);
    const struct timed_thread *timed = timed_thread(thread);
    if (!attachment)
        return POLL_NOT_LOADED;
    const struct timer_segment *segment = attachment->segment;
    enum poll_cause cause = attachment->cause ? attachment->cause : segment->cause;
    if (cause)
        return cause;
    if (!timed->segment_number || segment->threads[timed->index].tid != thread->link.id)
        return run_ns < tick_ns ? POLL_NONE : offer(attachment, thread); // A newborn has yet to tell of itself.
    if ((cause = segment->threads[timed->index].cause))
        return cause;
    bool is_silent = run_ns > timed->sampled_run_ns + SILENT_PERIODS * wanted_ticks_per_sample * tick_ns;
    return is_silent ? POLL_SILENT : POLL_NONE;
}

// It runs a thread's deferred work before it sleeps, and with that our timer's expiry, which then interrupts it.
static void note_block(struct thread *thread, const struct blocked_call *call) {
    struct attachment *attachment = call->number == IO_URING_ENTER ? attachment_of(thread) : NULL;
    if (attachment)
        attachment->cause = POLL_IO_URING;
}

const struct scan_partner segments_partner = {why_poll, note_block};
