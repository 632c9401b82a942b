// Finds the watchers of gevent's libev loop. The layout of `struct ev_loop` depends on how libev was configured, so
// its arrays are recognised by what they hold. Each is a pointer, followed by its capacity and perhaps its length.
#include "cpython/greenlets.h"

#define LOOP_OBJECT_WORDS 32
#define EV_LOOP_WORDS 128
#define MAX_CAPACITY (1 << 20)
#define FIRST_TIMER 3 // The root of libev's 4-heap, whose entries are a time and a watcher.
#define DESCRIPTORS_PER_READ 256
#define MAX_ASYNCS 64
#define MAX_OWN_ASYNCS 4 // The loop's own have no object.
#define MAX_WATCHERS_PER_DESCRIPTOR 8

// What follows the header of a gevent watcher. libev's own struct comes next, and ends the object.
struct watcher_object {
    uint64_t loop, callback, arguments, ev_watcher, methods, flags;
};

struct watcher {
    struct watcher_object fields;
    uint64_t object;
    uint32_t position; // In its array: libev calls it `active`.
};

// How an ev_io ends.
struct io_tail {
    uint64_t next;
    int32_t descriptor, events;
};

struct ev_array {
    uint64_t items;
    uint32_t capacity, length;
};

struct search {
    struct python_heap *heap;
    struct python_survey *survey;
    uint64_t hub, ev_loop, words[EV_LOOP_WORDS];
    size_t word_count;
};

// Returns whether the array is the one that it reads.
typedef bool array_reader(struct search *search, struct ev_array array);

static bool read_watcher(const struct search *search, uint64_t address, struct watcher *watcher) {
    uint64_t body = address - sizeof watcher->fields;
    watcher->object = body - search->heap->layout->object_body;
    return address && python_read(search->heap, body, &watcher->fields, sizeof watcher->fields) &&
           watcher->fields.loop == search->survey->loop && watcher->fields.ev_watcher == address &&
           python_read(search->heap, address, &watcher->position, sizeof watcher->position);
}

static void add(struct search *search, const struct watcher *watcher, uint64_t deadline_ns, int descriptor) {
    uint64_t greenlet =
        python_greenlet_resumed_by(search->heap, search->hub, watcher->fields.callback, watcher->fields.arguments);
    python_survey_add(search->survey, (struct python_pending){greenlet, deadline_ns, descriptor,
                                                              deadline_ns ? PYTHON_SLEEPS : PYTHON_AWAITS_THE_WORLD});
}

static bool add_earliest_timer(struct search *search, struct ev_array heap) {
    uint64_t entry[2];
    struct watcher timer;
    if (!heap.length || !python_read(search->heap, heap.items + FIRST_TIMER * sizeof entry, entry, sizeof entry) ||
        !read_watcher(search, entry[1], &timer) || timer.position != FIRST_TIMER ||
        !(search->survey->deadline_ns = python_deadline_ns(python_as_double(entry[0]))))
        return false;
    add(search, &timer, search->survey->deadline_ns, PYTHON_NO_DESCRIPTOR);
    return true;
}

// The thread pool's results come back through these.
static bool add_asyncs(struct search *search, struct ev_array asyncs) {
    uint32_t found = 0;
    for (uint32_t i = 0; i < asyncs.length && i < found + MAX_OWN_ASYNCS && found < MAX_ASYNCS; i++) {
        struct watcher async;
        if (read_watcher(search, python_read_word(search->heap, asyncs.items + 8 * i), &async) &&
            async.position == i + 1 && python_kind_of(search->heap, async.object) == PYTHON_EV_ASYNC) {
            add(search, &async, 0, PYTHON_NO_DESCRIPTOR);
            found++;
        }
    }
    return found > 0;
}

static bool add_descriptor(struct search *search, uint64_t head, int descriptor) {
    struct python_heap *heap = search->heap;
    struct io_tail tail = {.next = head};
    int count = 0;
    for (struct watcher io; count < MAX_WATCHERS_PER_DESCRIPTOR && read_watcher(search, tail.next, &io); count++) {
        uint64_t type = python_read_word(heap, io.object + heap->layout->object_type);
        uint64_t end = io.object + python_read_word(heap, type + heap->layout->type_size);
        if (!python_read(heap, end - sizeof tail, &tail, sizeof tail) || tail.descriptor != descriptor || !tail.events)
            break;
        add(search, &io, 0, descriptor);
    }
    return count > 0;
}

// An entry for each descriptor starts with the list of its watchers.
static bool add_descriptors(struct search *search, struct ev_array table) {
    uint64_t entries[DESCRIPTORS_PER_READ][2];
    bool is_recognised = false;
    for (uint32_t first = 0; first < table.capacity && !search->survey->is_partial; first += DESCRIPTORS_PER_READ) {
        uint32_t count = table.capacity - first < DESCRIPTORS_PER_READ ? table.capacity - first : DESCRIPTORS_PER_READ;
        if (!python_read(search->heap, table.items + first * sizeof *entries, entries, count * sizeof *entries))
            break;
        for (uint32_t i = 0; i < count; i++) {
            uint64_t head = entries[i][0];
            bool is_libevs_own = head - search->ev_loop < sizeof search->words;
            if (head && !is_libevs_own && !(is_recognised |= add_descriptor(search, head, (int)(first + i))))
                return false;
        }
    }
    return is_recognised;
}

static bool add_recent_descriptors(struct search *search, struct ev_array table) {
    bool is_recognised = false;
    for (size_t i = 0; i < PYTHON_RECENT_DESCRIPTORS; i++) {
        uint32_t descriptor = search->heap->process->recent_descriptors[i];
        if (descriptor && descriptor < table.capacity)
            is_recognised |=
                add_descriptor(search, python_read_word(search->heap, table.items + 16 * descriptor), (int)descriptor);
    }
    return is_recognised;
}

static void read_array(struct search *search, array_reader *read, _Atomic uint32_t *known_word) {
    uint32_t known = *known_word;
    for (uint32_t word = known; word + 1 < search->word_count && (!known || word == known); word++) {
        struct ev_array array;
        memcpy(&array, search->words + word, sizeof array);
        if (array.items >= PYTHON_PAGE_BYTES && array.capacity && array.capacity <= MAX_CAPACITY && read(search, array))
            known = *known_word = word;
    }
}

// In the loop's object it follows the error handler, which is the hub.
static uint64_t find_ev_loop(struct python_heap *heap, uint64_t loop, uint64_t hub) {
    uint64_t words[LOOP_OBJECT_WORDS];
    size_t count = python_read_words(heap, loop, words, LOOP_OBJECT_WORDS);
    for (size_t i = 0; i + 1 < count; i++)
        if (words[i] == hub)
            return words[i + 1];
    return 0;
}

void python_survey_gevent(struct python_heap *heap, uint64_t frame, struct python_survey *survey) {
    struct python_process *process = heap->process;
    uint64_t locals[2] = {0}; // `self` and `loop`.
    python_read_words(heap, frame + heap->layout->frame_locals, locals, 2);
    struct search search = {.heap = heap, .survey = survey, .hub = python_untagged(locals[0])};
    survey->loop = python_untagged(locals[1]);
    search.ev_loop = find_ev_loop(heap, survey->loop, search.hub);
    search.word_count = python_read_words(heap, search.ev_loop, search.words, EV_LOOP_WORDS);
    read_array(&search, add_earliest_timer, &process->ev_timers_word);
    if (!search.word_count)
        return;
    read_array(&search, survey->is_partial ? add_recent_descriptors : add_descriptors, &process->ev_descriptors_word);
    read_array(&search, add_asyncs, &process->ev_asyncs_word);
    python_survey_add(survey, (struct python_pending){python_main_greenlet(heap, search.hub), 0, PYTHON_NO_DESCRIPTOR,
                                                      PYTHON_AWAITS_CHILDREN});
}
