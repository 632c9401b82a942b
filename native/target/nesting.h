// Processes in a pid or time namespace of their own, whose ids and times are not the recording's.
#pragma once

#include "target/tasks.h"

// tasks.c calls these two under its lock. `relative` is the parent or the program before, or NULL.
void nesting_add_process(struct process *process, uint32_t pid, const struct process *relative);
void nesting_add_thread(struct thread *thread, const struct process *process);

// The recording's id of the thread or process that `asker` knows as `id`. 0 if there is none.
uint32_t nesting_outer_id(const struct thread *asker, uint32_t id);
// How far the thread's reading of the clock is ahead of the helper's.
int64_t nesting_clock_lead_ns(const struct thread *thread, clockid_t clock);
