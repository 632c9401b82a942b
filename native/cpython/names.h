// What the program calls its threads, and the tasks of its event loops. Too slow for every sample.
#pragma once

#include "cpython/reader.h"

// False on a free-threaded build.
bool python_has_gil(const struct python_process *process);

// Calls back with the name in `threading` of each thread that has one. `pthread` is the thread's pthread_t.
void python_each_thread_name(struct python_reader *reader, struct python_process *process,
                             void (*visit)(void *context, uint64_t pthread, const char *name), void *context);

// These two are about the thread for which python_read_stack has just given frames.
uint64_t python_pthread(struct python_reader *reader);
// Calls back for each task that waits on the thread's event loop. False if there are too many to list.
bool python_each_task(struct python_reader *reader,
                      void (*visit)(void *context, const char *name, const struct python_stack *stack), void *context);
