#include "preload/handler.h"

#include <ucontext.h>

#include "preload/process.h"
#include "preload/symbols.h"
#include "preload/threads.h"

#define MAX_CALLERS 4
#define HELPER_GONE_NS (10 * SECOND_NS) // Without a free slot.

// The threads that had Python frames last. A pool most likely works for one of them.
static _Atomic(struct sampled_thread *) callers[MAX_CALLERS];
static _Atomic uint64_t callers_copied_tick, full_since_ns;

static struct registers registers_of(const ucontext_t *context) {
#ifdef __x86_64__
    const greg_t *saved = context->uc_mcontext.gregs;
    return (struct registers){saved[REG_RIP], saved[REG_RSP], saved[REG_RBP], saved[REG_RBX], 0, true, true, false};
#else
    const mcontext_t *saved = &context->uc_mcontext;
    return (struct registers){saved->pc, saved->sp, saved->regs[29], saved->regs[19], saved->regs[30], true, true, true};
#endif
}

// A thread's own record lies just above its stack. The main thread's stack ends in what the kernel put there.
static size_t stack_bytes_above(const struct sampled_thread *thread, uintptr_t sp) {
    uintptr_t top = thread->stack_top ? thread->stack_top : thread->python.pthread;
    return MIN((top > sp ? top : process.main_stack_top) - sp, TIMER_STACK_BYTES);
}

static struct timer_sample *take_sample_slot(uint64_t time_ns) {
    struct timer_segment *segment = process.segment;
    size_t slot = take_slot(segment->sample_slots, process.sample_capacity);
    if (slot < process.sample_capacity) {
        if (full_since_ns)
            full_since_ns = 0;
        return &segment->samples[slot];
    }
    segment->lost_samples++;
    if (!full_since_ns)
        full_since_ns = time_ns;
    else if (time_ns > full_since_ns + HELPER_GONE_NS)
        segment->ticks_per_sample = 0;
    return NULL;
}

static void hand_over(const struct timer_sample *sample) {
    process.segment->sample_slots[sample - process.segment->samples] = SLOT_READY;
}

static void remember_caller(struct sampled_thread *thread) {
    size_t stalest = 0;
    uint64_t stalest_tick = UINT64_MAX;
    for (size_t index = 0; index < MAX_CALLERS; index++) {
        const struct sampled_thread *caller = callers[index];
        uint64_t tick = caller && thread_is_alive(caller) ? caller->sampled_tick : 0;
        if (caller == thread)
            return;
        if (tick < stalest_tick)
            stalest = index, stalest_tick = tick;
    }
    callers[stalest] = thread;
}

// All CPUs tick together, so one thread of a pool does this for all.
static void copy_callers(const struct sampled_thread *thread, uint64_t time_ns) {
    uint64_t tick = thread->sampled_tick;
    if (callers_copied_tick == tick || atomic_exchange(&callers_copied_tick, tick) == tick)
        return;
    for (size_t index = 0; index < MAX_CALLERS; index++) {
        const struct sampled_thread *caller = callers[index];
        if (!caller || caller == thread || !thread_is_alive(caller))
            continue;
        struct timer_sample *sample = take_sample_slot(time_ns);
        if (!sample)
            return;
        sample->time_ns = time_ns;
        sample->tid = caller->tid;
        sample->is_caller = true;
        python_copy_frames(caller->python, thread_snapshot(thread), sample);
        hand_over(sample);
    }
}

static void take_sample(struct sampled_thread *thread, const ucontext_t *context, const struct thread_usage *usage) {
    struct timer_sample *sample = take_sample_slot(usage->time_ns);
    if (!sample)
        return;
    sample->time_ns = usage->time_ns;
    sample->run_ns = usage->run_ns;
    sample->tid = thread->tid;
    sample->is_caller = false;
    struct thread_usage before = thread->sampled;
    thread->sampled = *usage;
    sample->flags = (usage->waits != before.waits ? SAMPLE_AFTER_WAIT : 0) |
                    (usage->preemptions != before.preemptions ? SAMPLE_AFTER_PREEMPTION : 0);
    sample->faults = usage->faults - before.faults;
    sample->kernel_ns = usage->kernel_ns - before.kernel_ns;

    struct registers registers = sample->registers = registers_of(context);
    sample->stack_size = (uint32_t)read_own_memory(registers.sp, sample->stack, stack_bytes_above(thread, registers.sp));
    python_copy_own_frames(&thread->python, thread_snapshot(thread), sample);
    if (sample->python.count)
        remember_caller(thread);
    else if (sample->python.result == PYTHON_COPIED)
        copy_callers(thread, usage->time_ns);
    hand_over(sample);
}

static void adopt_offered_threads(void) {
    for (size_t index = 0; index < TIMER_MAX_OFFERS; index++) {
        _Atomic uint32_t *offer = &process.segment->offered_tids[index];
        uint32_t tid = *offer ? atomic_exchange(offer, 0) : 0;
        if (tid)
            threads_adopt(tid);
    }
}

// At random, since threads that share a CPU take turns at ticks too.
static uint64_t chosen_tick(uint64_t period, uint64_t ticks_per_sample) {
    return period * ticks_per_sample + mix_hash(mix_hash(0, period), 0) % ticks_per_sample;
}

// All threads are sampled at the same ticks, so that together they show who ran beside whom. A thread that runs
// without a break can skip the ticks between. Any other has to look at each.
static void handle_tick(struct sampled_thread *thread, const ucontext_t *context, uint64_t ticks_per_sample) {
    if (!thread->python.pthread) { // It was adopted.
        thread->python.pthread = (uint64_t)LIBC(pthread_self)();
        thread->sampled = own_usage();
        thread->sampled.waits--; // It may have.
    }
    struct thread_usage usage = own_usage(), before = thread->handled;
    uint64_t tick_ns = process.tick_ns, tick = tick_at(usage.time_ns, tick_ns);
    bool runs_on = usage.waits == before.waits &&
                   usage.time_ns - before.time_ns < usage.run_ns - before.run_ns + tick_ns / 4;
    thread->handled = usage;
    uint64_t period = tick / ticks_per_sample, chosen = chosen_tick(period, ticks_per_sample);
    uint64_t next = chosen > tick ? chosen : chosen_tick(period + 1, ticks_per_sample);
    uint64_t skipped_ticks = runs_on ? next - tick - 1 : 0;
    if (tick == chosen) {
        thread->sampled_tick = tick;
        take_sample(thread, context, &usage);
    }
    if (process.segment->was_loaded_late)
        adopt_offered_threads();
    if (!thread->blocks_signal && !thread->has_small_stack && !thread->is_in_exec)
        thread_set_timer(thread, skipped_ticks ? skipped_ticks * tick_ns + tick_ns / 4 : 1);
}

// A signal that is not ours would have been ignored: had the program asked for it, we would have stepped back.
void handle_signal(int number, siginfo_t *info, void *context) {
    (void)number;
    struct sampled_thread *thread = info && info->si_code == SI_TIMER ? thread_at(info->si_value.sival_ptr) : NULL;
    if (!thread)
        return;
    thread->is_in_library = true;
    uint32_t ticks_per_sample = process.is_sampling && thread->timer ? process.segment->ticks_per_sample : 0;
    if (ticks_per_sample)
        handle_tick(thread, context, ticks_per_sample);
    thread->is_in_library = false;
}
