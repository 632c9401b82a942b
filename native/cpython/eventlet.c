// eventlet's hub is written in Python.
#include "cpython/dicts.h"
#include "cpython/greenlets.h"
#include "cpython/slots.h"

#define DIRECTIONS 2 // Reading and writing.

void python_survey_eventlet(struct python_heap *heap, uint64_t hub, struct python_survey *survey) {
    uint64_t greenlet = python_member(heap, hub, "greenlet"), earliest = 0, entry[2] = {0}, call[2] = {0};
    survey->loop = hub;
    python_read_members(heap, python_member(heap, hub, "timers"), &earliest, 1);
    python_read_members(heap, earliest, entry, 2);
    python_read_members(heap, python_member(heap, entry[1], "tpl"), call, 2);
    survey->deadline_ns = python_deadline_ns(python_float_value(heap, entry[0]));
    python_survey_add(survey, (struct python_pending){python_greenlet_resumed_by(heap, greenlet, call[0], call[1]),
                                                      survey->deadline_ns, PYTHON_NO_DESCRIPTOR, PYTHON_SLEEPS});

    struct python_item directions[DIRECTIONS], listeners[PYTHON_MAX_TASKS];
    size_t direction_count = python_dict_items(heap, python_member(heap, hub, "listeners"), directions, DIRECTIONS);
    for (size_t direction = 0; direction < direction_count && !survey->is_partial; direction++) {
        size_t count = python_dict_items(heap, directions[direction].value, listeners, PYTHON_MAX_TASKS);
        survey->is_partial = count == PYTHON_MAX_TASKS;
        for (size_t i = 0; i < count && !survey->is_partial; i++)
            python_survey_add(survey, (struct python_pending){python_member(heap, listeners[i].value, "greenlet"), 0,
                                                              PYTHON_NO_DESCRIPTOR, PYTHON_AWAITS_THE_WORLD});
    }
    python_survey_add(survey, (struct python_pending){python_main_greenlet(heap, greenlet), 0, PYTHON_NO_DESCRIPTOR,
                                                      PYTHON_AWAITS_CHILDREN});
}
