#include "preload/python_frames.h"

#include <sys/uio.h>

#include "preload/process.h"

#define MAX_SEARCHED_STATES 4096

static struct python_recipe recipe; // A copy, which a forked child keeps.
static _Atomic enum { NO_RECIPE, COPYING_RECIPE, HAS_RECIPE } recipe_state;

size_t read_own_memory(uint64_t address, void *buffer, size_t size) {
    struct iovec local = {buffer, size}, remote = {(void *)address, size};
    // The main thread may have ended, and its id then leads to no memory.
    long count = RAW_SYSCALL(SYS_process_vm_readv, RAW_SYSCALL(SYS_gettid), &local, 1, &remote, 1, 0);
    return count < 0 ? 0 : (size_t)count;
}

static uint64_t read_word(uint64_t address) {
    uint64_t word = 0;
    return read_own_memory(address, &word, sizeof word) == sizeof word ? word : 0;
}

// Here a snapshot is the last few pages that were needed. They take turns, as `last_used` counts.
static const uint8_t *peek_in_page(struct python_snapshot *snapshot, uint64_t address) {
    uint64_t offset = address % PYTHON_PAGE_BYTES, page = address - offset;
    for (size_t index = 0; index < snapshot->count; index++)
        if (snapshot->copies[index].wanted.page == page)
            return snapshot->bytes[index] + offset;
    size_t index = snapshot->last_used % PYTHON_SNAPSHOT_PAGES;
    if (read_own_memory(page, snapshot->bytes[index], PYTHON_PAGE_BYTES) < PYTHON_PAGE_BYTES)
        return NULL;
    snapshot->copies[index].wanted.page = page;
    snapshot->last_used++;
    snapshot->count = MIN(snapshot->last_used, PYTHON_SNAPSHOT_PAGES);
    return snapshot->bytes[index] + offset;
}

const uint8_t *python_snapshot_peek(struct python_snapshot *snapshot, uint64_t address, size_t size) {
    if (size <= PYTHON_PAGE_BYTES - address % PYTHON_PAGE_BYTES)
        return peek_in_page(snapshot, address);
    bool is_whole = size <= sizeof snapshot->joined && read_own_memory(address, snapshot->joined, size) == size;
    return is_whole ? snapshot->joined : NULL;
}

static bool has_recipe(void) {
    if (recipe_state == NO_RECIPE && process.segment->has_recipe &&
        atomic_compare_exchange_strong(&recipe_state, &(__typeof__(recipe_state + 0)){NO_RECIPE}, COPYING_RECIPE)) {
        recipe = process.segment->recipe;
        recipe_state = HAS_RECIPE;
    }
    return recipe_state == HAS_RECIPE;
}

// The newest state of the main interpreter, which is the last in the list of them. Its id is not filled in.
static struct python_thread newest_state(void) {
    const struct python_layout *layout = &recipe.layout;
    struct python_thread state = {.gil = recipe.runtime + layout->runtime_gil};
    uint64_t next = read_word(recipe.runtime + layout->runtime_interpreters);
    for (int count = 0; next && count < PYTHON_MAX_INTERPRETERS; count++)
        next = read_word((state.interpreter = next) + layout->interpreter_next);
    if (state.interpreter)
        state.address = read_word(state.interpreter + layout->interpreter_threads);
    if (state.address && layout->interpreter_gil)
        state.gil = read_word(state.interpreter + layout->interpreter_gil);
    return state;
}

void python_search_from_birth(struct python_search *search) {
    if (has_recipe() && (search->state = newest_state()).address)
        search->state.id = read_word(search->state.address + recipe.layout.thread_id);
}

// Up to 3.11 a new thread's state bears its parent's ids until the thread has taken it over.
static bool is_taken_over(const uint8_t *state) {
    const struct python_layout *layout = &recipe.layout;
    return python_int(state, layout->thread_gilstate_count ? layout->thread_gilstate_count : layout->thread_tid);
}

static bool belongs_to(const uint8_t *state, const struct python_search *search) {
    return state && is_taken_over(state) && python_word(state, recipe.layout.thread_pthread) == search->pthread;
}

static const uint8_t *peek_state(struct python_snapshot *snapshot, uint64_t address) {
    return address ? python_snapshot_peek(snapshot, address, recipe.layout.thread_id + 8) : NULL;
}

// Looks at each state once. A thread that calls back from C gets a new one each time.
static bool find_newer_state(struct python_search *search, struct python_snapshot *snapshot) {
    const struct python_layout *layout = &recipe.layout;
    struct python_thread state = newest_state();
    uint64_t searched_id = search->searched_id, newest_id = 0;
    bool is_found = false;
    state.id = UINT64_MAX;
    for (int count = 0; count < MAX_SEARCHED_STATES && !is_found; count++) {
        const uint8_t *bytes = peek_state(snapshot, state.address);
        uint64_t id = bytes ? python_word(bytes, layout->thread_id) : 0;
        if (state.address && (!id || id >= state.id)) // The list is being changed.
            return false;
        if (id <= searched_id)
            break;
        state.id = id;
        newest_id = !is_taken_over(bytes) ? 0 : MAX(newest_id, id);
        if ((is_found = belongs_to(bytes, search)))
            search->state = state;
        state.address = python_word(bytes, layout->thread_next);
    }
    search->searched_id = MAX(searched_id, newest_id);
    return is_found;
}

static void walk_frames(const struct python_search *search, struct python_snapshot *snapshot,
                        struct timer_sample *sample) {
    struct python_walk walk = {.frames = sample->frames, .capacity = TIMER_MAX_FRAMES};
    enum python_walk_result result = PYTHON_WALK_STATE_GONE;
    if (belongs_to(peek_state(snapshot, search->state.address), search))
        result = python_walk_frames(&walk, snapshot, &recipe.layout, &search->state);
    sample->python = (struct python_copied){
        .count = result == PYTHON_WALKED ? (uint32_t)walk.count : 0,
        .result = result == PYTHON_WALK_TORN ? PYTHON_NOT_COPIED : PYTHON_COPIED,
        .holds_gil = walk.holds_gil,
        .is_collecting = walk.is_collecting,
    };
}

void python_copy_frames(struct python_search search, struct python_snapshot *snapshot, struct timer_sample *sample) {
    snapshot->count = snapshot->last_used = 0;
    sample->python = (struct python_copied){.result = PYTHON_NOT_COPIED};
    if (has_recipe())
        walk_frames(&search, snapshot, sample);
}

void python_copy_own_frames(struct python_search *search, struct python_snapshot *snapshot,
                            struct timer_sample *sample) {
    python_copy_frames(*search, snapshot, sample);
    if (recipe_state == HAS_RECIPE && !sample->python.count && find_newer_state(search, snapshot))
        walk_frames(search, snapshot, sample);
}
