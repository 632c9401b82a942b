// Gives each thread a timer on its own CPU clock, and a stack for the handler.
//
// A timer fires once, and the handler sets it again. So if the program takes the signal in a way that we cannot see,
// it gets one of ours per thread, and no more.
#pragma once

#include "preload/python_frames.h"

struct thread_usage {
    uint64_t time_ns, run_ns, kernel_ns;
    uint64_t waits, preemptions, faults;
};

struct sampled_thread {
    _Atomic int timer; // Its id plus 1, or 0.
    _Atomic bool is_in_library; // It may be about to make a system call of ours.
    bool blocks_signal, has_borrowed_mask, has_small_stack, is_in_exec;
    bool is_adopted; // Another thread gave it its timer, so it will not tell of its end.
    uint32_t tid, creator_tid;
    uintptr_t stack_top;
    struct thread_usage handled, sampled; // At its last signal, and at its last sample.
    uint64_t sampled_tick;
    struct python_search python;

    void *(*start)(void *argument);
    void *argument;
    char *memory; // Kept for the next thread.
};

// For the calling thread, as the first of its process.
void threads_begin(bool is_forked);
void threads_adopt(uint32_t tid);
void threads_delete_timers(void);
// Returns once no other thread is in the handler, or making a timer.
void threads_await_quiet(void);
// Tells the helper how much CPU time the calling thread has had, and that it is about to end.
void threads_say_farewell(void);

// The calling thread's totals.
struct thread_usage own_usage(void);
// NULL if the calling thread is not sampled.
struct sampled_thread *own_thread(void);
// NULL unless the address is that of a thread's entry.
struct sampled_thread *thread_at(void *address);
bool thread_is_alive(const struct sampled_thread *thread);
struct python_snapshot *thread_snapshot(const struct sampled_thread *thread);

// It fires at the first scheduler tick after that much more CPU time. 0 cancels it.
void thread_set_timer(const struct sampled_thread *thread, uint64_t run_ns);
// Sets or cancels the timer, by the thread's flags.
void thread_resume(struct sampled_thread *thread);

bool is_our_signal_stack(const stack_t *stack);
// For the calling thread: installs ours if it has none, and sets `has_small_stack`.
void thread_check_signal_stack(struct sampled_thread *thread);
