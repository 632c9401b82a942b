#include "cpython/trio.h"

#include "cpython/slots.h"

#define RUN_LOCALS 16

static uint64_t find_runner(struct python_heap *heap, uint64_t frame) {
    uint64_t locals[RUN_LOCALS];
    size_t count = python_read_words(heap, frame + heap->layout->frame_locals, locals, RUN_LOCALS);
    for (size_t i = 0; i < count; i++)
        if (python_kind_of(heap, python_untagged(locals[i])) == PYTHON_RUNNER)
            return python_untagged(locals[i]);
    return 0;
}

uint64_t python_trio_parent(struct python_heap *heap, uint64_t task) {
    return python_member(heap, python_member(heap, task, "_parent_nursery"), "_parent_task");
}

static void add_task(struct python_survey *survey, uint64_t task, uint64_t deadline_ns) {
    python_survey_add(survey, (struct python_pending){task, deadline_ns, PYTHON_NO_DESCRIPTOR, 0});
}

// Every timer is a cancel scope's deadline, on a clock that is ahead of the system's by a random offset.
static void add_earliest_timer(struct python_heap *heap, struct python_survey *survey) {
    uint64_t earliest = 0, entry[3] = {0}, task = 0;
    uint64_t deadlines = python_member(heap, survey->loop, "deadlines");
    python_read_members(heap, python_member(heap, deadlines, "_heap"), &earliest, 1);
    python_read_members(heap, earliest, entry, 3);
    double offset = python_float_value(heap, python_member(heap, python_member(heap, survey->loop, "clock"), "offset"));
    if (!offset || !(survey->deadline_ns = python_deadline_ns(python_float_value(heap, entry[0]) - offset)))
        return;
    uint64_t tasks_in_scope = python_member(heap, python_member(heap, entry[2], "_cancel_status"), "_tasks");
    if (python_read_members(heap, tasks_in_scope, &task, 1) != 1)
        return;
    add_task(survey, task, survey->deadline_ns);
    for (int level = 0; level < PYTHON_MAX_ANCESTORS && (task = python_trio_parent(heap, task)); level++)
        add_task(survey, task, 0);
}

void python_survey_trio(struct python_heap *heap, uint64_t frame, struct python_survey *survey) {
    survey->loop = find_runner(heap, frame);
    add_earliest_timer(heap, survey);
    if (survey->is_partial)
        return;
    uint64_t tasks[PYTHON_MAX_TASKS];
    size_t count = python_read_members(heap, python_member(heap, survey->loop, "tasks"), tasks, PYTHON_MAX_TASKS);
    survey->is_partial = count > PYTHON_MAX_TASKS;
    for (size_t i = 0; i < count && !survey->is_partial; i++)
        add_task(survey, tasks[i], 0);
}

bool python_read_trio_task(struct python_heap *heap, uint64_t task, struct python_chain *chain) {
    // It counts its steps. The count's digits follow a word for their number.
    uint64_t steps = python_member(heap, task, "_schedule_points");
    python_chain_clear(chain);
    python_chain_digest(chain, (uint32_t)python_read_word(heap, steps + heap->layout->object_body + 8));
    return python_follow_awaits(heap, python_member(heap, task, "coro"), chain);
}
