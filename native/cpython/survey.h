// What a look at a waiting event loop finds: the tasks or greenlets that it may resume next.
#pragma once

#include "cpython/objects.h"

#define PYTHON_MAX_TASKS 2048
#define PYTHON_NO_DESCRIPTOR (-1)

enum python_scheduler { PYTHON_NO_SCHEDULER, PYTHON_ASYNCIO, PYTHON_TRIO, PYTHON_GEVENT, PYTHON_EVENTLET };

// How likely a task is to be the one that the loop wakes for, when no timer is due. Likeliest first.
enum python_rank { PYTHON_AWAITS_THE_WORLD, PYTHON_AWAITS_A_PEER, PYTHON_SLEEPS, PYTHON_AWAITS_CHILDREN };

struct python_pending {
    uint64_t address;     // First, to sort by.
    uint64_t deadline_ns; // Of a timer that resumes it, or 0.
    int descriptor;       // That it waits for.
    enum python_rank rank;
};

struct python_survey {
    uint64_t loop;
    uint64_t deadline_ns; // Of the loop's earliest timer, or 0.
    // Set beforehand when there is no time for more than whom that timer resumes, and afterwards if there are too many.
    bool is_partial;
    size_t count;
    struct python_pending tasks[PYTHON_MAX_TASKS]; // One may appear several times.
};

static inline void python_survey_clear(struct python_survey *survey, bool is_partial) {
    survey->loop = survey->deadline_ns = survey->count = 0;
    survey->is_partial = is_partial;
}

static inline void python_survey_add(struct python_survey *survey, struct python_pending task) {
    if (survey->count == PYTHON_MAX_TASKS)
        survey->is_partial = true;
    else if (task.address)
        survey->tasks[survey->count++] = task;
}

// A time on CLOCK_MONOTONIC, or 0 if it cannot be one: a timer that is long overdue is on some other clock.
static inline uint64_t python_deadline_ns(double seconds) {
    bool is_plausible = seconds * 1e9 > (double)python_now_ns() - 60e9 && seconds > 1 && seconds < 1e10;
    return is_plausible ? (uint64_t)(seconds * 1e9) : 0;
}

static inline double python_as_double(uint64_t bits) {
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

// 0 for any other object.
static inline double python_float_value(struct python_heap *heap, uint64_t object) {
    bool is_float = python_kind_of(heap, object) == PYTHON_FLOAT;
    return is_float ? python_as_double(python_read_word(heap, object + heap->layout->object_body)) : 0;
}
