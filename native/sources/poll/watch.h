// Finds the new threads, execs and mappings of the process tree without perf records. For one thread only.
#pragma once

#include "target/discover.h"

// Appends to `tids`, as uint32_t, the threads that it has not given yet. Its cost follows the number of
// threads born since the last call, and not the number that exist.
void poll_watch_births(struct buffer *tids, enum task_event event, uint64_t time_ns);

// Notices the thread's new name, and its process's exec or new mappings. Updates `name` and `cpu`.
void poll_watch_changes(struct thread *thread, char name[16], uint32_t *cpu, uint64_t time_ns);
