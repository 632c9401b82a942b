// Reads the tasks of a trio run that is standing still.
#pragma once

#include "cpython/tasks.h"

// `frame` is that of trio.run.
void python_survey_trio(struct python_heap *heap, uint64_t frame, struct python_survey *survey);
bool python_read_trio_task(struct python_heap *heap, uint64_t task, struct python_chain *chain);
// The task whose nursery it is in, or 0.
uint64_t python_trio_parent(struct python_heap *heap, uint64_t task);
