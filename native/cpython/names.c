#include "cpython/names.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "cpython/dicts.h"
#include "cpython/reader_state.h"
#include "cpython/tasks.h"

#define MAX_NAMED_THREADS 16384
#define DIGIT_BITS 30

bool python_has_gil(const struct python_process *process) { return !process->layout.free_threaded; }

// 0 unless it is a positive int below 2^60.
static uint64_t read_int(const struct python_heap *heap, uint64_t object) {
    struct {
        uint64_t size;
        uint32_t digits[2];
    } body;
    if (!python_read(heap, object + heap->layout->object_body, &body, sizeof body))
        return 0;
    uint64_t count = heap->layout->minor < 12 ? body.size : body.size >> 3;
    return count == 1 ? body.digits[0] : count == 2 ? body.digits[0] | (uint64_t)body.digits[1] << DIGIT_BITS : 0;
}

// threading._active maps each pthread_t to its Thread. Only the main interpreter's is read, which is listed last.
static uint64_t find_active_threads(struct python_heap *heap) {
    const struct python_layout *layout = heap->layout;
    uint64_t interpreter = python_read_word(heap, heap->process->runtime + layout->runtime_interpreters), next;
    for (int step = 0; step < PYTHON_MAX_INTERPRETERS; step++)
        if ((next = python_read_word(heap, interpreter + layout->interpreter_next)))
            interpreter = next;
    uint64_t modules = python_read_word(heap, interpreter + layout->interpreter_modules);
    uint64_t module = python_dict_item(heap, modules, "threading");
    return module ? python_dict_item(heap, python_read_word(heap, module + layout->module_dict), "_active") : 0;
}

void python_each_thread_name(struct python_reader *reader, struct python_process *process,
                             void (*visit)(void *context, uint64_t pthread, const char *name), void *context) {
    struct python_heap *heap = &reader->heap;
    struct python_item *items = process->status == PYTHON_READABLE ? calloc(MAX_NAMED_THREADS, sizeof *items) : NULL;
    if (!items)
        return;
    python_reader_turn_to(reader, process);
    size_t count = python_dict_items(heap, find_active_threads(heap), items, MAX_NAMED_THREADS);
    struct python_text name;
    for (size_t i = 0; i < count; i++)
        if (python_read_text(heap, python_attribute(heap, items[i].value, "_name"), &name))
            visit(context, read_int(heap, items[i].key), name.utf8);
    free(items);
}

uint64_t python_pthread(struct python_reader *reader) {
    return python_read_word(&reader->heap, reader->innermost_state.address + reader->heap.layout->thread_pthread);
}

// A task keeps its name just after its coroutine. From 3.12, that is a number until somebody asks for the name.
// False if it has neither, as it has ended meanwhile.
static bool read_task_name(struct python_heap *heap, uint64_t task, struct python_text *name) {
    uint64_t object = python_kind_of(heap, task) == PYTHON_PURE_TASK
                          ? python_attribute(heap, task, "_name")
                          : python_read_word(heap, task + 8 * (heap->process->task_coroutine_word + 1));
    if (python_read_text(heap, object, name))
        return true;
    uint64_t number = read_int(heap, object);
    snprintf(name->utf8, sizeof name->utf8, "Task-%" PRIu64, number);
    return number != 0;
}

bool python_each_task(struct python_reader *reader,
                      void (*visit)(void *context, const char *name, const struct python_stack *stack), void *context) {
    struct python_heap *heap = &reader->heap;
    if (reader->loop.scheduler != PYTHON_ASYNCIO)
        return true;
    struct python_survey *survey = &reader->survey;
    python_survey_clear(survey, false);
    python_survey_asyncio(heap, &reader->innermost_state, reader->loop.anchor, survey);
    for (size_t i = 0; i < survey->count; i++) {
        uint64_t task = survey->tasks[i].address;
        struct python_chain chain;
        struct python_frame frames[PYTHON_MAX_CHAIN];
        struct python_text name;
        if (!python_read_chain(heap, task, survey->loop, &chain) ||
            !python_codes_resolve(&reader->codes, heap, chain.frames, chain.depth, python_now_ns()))
            continue;
        for (size_t level = 0; level < chain.depth; level++)
            frames[chain.depth - 1 - level] =
                (struct python_frame){.code = chain.frames[level].code->id, .line = chain.frames[level].line};
        if (read_task_name(heap, task, &name))
            visit(context, name.utf8, &(struct python_stack){.frames = frames, .depth = (uint32_t)chain.depth});
    }
    return !survey->is_partial;
}
