// Reads suspended greenlets, and finds those that the hub of gevent or eventlet may resume.
//
// Nothing lists a thread's greenlets. But one that the hub resumes is the target of a timer or of another watcher.
#pragma once

#include "cpython/tasks.h"

// `frame` is that of Hub.run.
void python_survey_gevent(struct python_heap *heap, uint64_t frame, struct python_survey *survey);
void python_survey_eventlet(struct python_heap *heap, uint64_t hub, struct python_survey *survey);

// The greenlet that a callback with these arguments switches to, or 0.
uint64_t python_greenlet_resumed_by(struct python_heap *heap, uint64_t hub, uint64_t callback, uint64_t arguments);
uint64_t python_main_greenlet(struct python_heap *heap, uint64_t hub);
// False unless it is suspended in Python code.
bool python_read_greenlet(struct python_heap *heap, uint64_t greenlet, struct python_chain *chain);
