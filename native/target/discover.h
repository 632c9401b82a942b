// Learns of tasks from /proc, where no perf record tells of them. Call these inside an epoch.
#pragma once

#include "target/tasks.h"

// Adds the thread, unless it is known, by a FORK or PRESENT row. NULL if it is gone.
struct thread *discover_thread(struct task_id id, enum task_event event, uint64_t time_ns);
// Adds each thread of the process as PRESENT.
void discover_process(uint32_t pid, uint64_t time_ns);
// Adds the mappings that the process is not known to have.
void discover_mappings(uint32_t pid);

// Whether the process is known, or the child of one that is, or an orphan that we inherited.
bool belongs_to_tree(uint32_t pid);
// Appends a task_id for each thread of the known processes and their descendants, parents first.
void list_tree(struct buffer *ids);
