// Reads plain Python objects. The target may be changing or freeing them, so any address may be garbage:
// the answer is then 0, empty or meaningless, but always within its bounds.
#pragma once

#include "cpython/process.h"
#include "cpython/snapshot.h"

// The types that we look inside, subclasses included.
enum python_kind {
    PYTHON_OTHER,
    PYTHON_NONE,
    PYTHON_CODE,
    PYTHON_TEXT,
    PYTHON_BYTES,
    PYTHON_FLOAT,
    PYTHON_TUPLE,
    PYTHON_LIST,
    PYTHON_SET,
    PYTHON_DICT,
    PYTHON_COROUTINE,         // Or any kind of generator.
    PYTHON_COROUTINE_WRAPPER, // Its first member leads to a coroutine.
    PYTHON_TASK,
    PYTHON_PURE_TASK, // asyncio's version in Python, which nest_asyncio switches to.
    PYTHON_TIMER,
    PYTHON_RUNNER, // trio's.
    PYTHON_FRAME,
    PYTHON_METHOD,
    PYTHON_GREENLET,
    PYTHON_GREENLET_RELAY, // An object of gevent's that passes a result on to a greenlet.
    PYTHON_EV_ASYNC,
    PYTHON_LAYER, // torch.nn.Module.
};

#define PYTHON_KNOWN_TYPES 128

struct python_known_type {
    uint64_t address;
    uint32_t process_serial;
    enum python_kind kind;
};

#define PYTHON_KNOWN_SLOTS 128

struct python_known_slot {
    uint64_t type;
    const char *name;
    uint32_t process_serial, offset;
};

// One reader's view of the process that it is reading.
struct python_heap {
    struct python_process *process;
    const struct python_layout *layout;
    struct python_snapshot *recent_pages; // Set while the objects stand still, to spare most system calls.
    struct python_known_type types[PYTHON_KNOWN_TYPES];
    struct python_known_slot slots[PYTHON_KNOWN_SLOTS];
};

bool python_read(const struct python_heap *heap, uint64_t address, void *buffer, size_t size);
uint64_t python_read_word(const struct python_heap *heap, uint64_t address);
// Reads what is mapped of `count` words, and returns how many that is.
size_t python_read_words(const struct python_heap *heap, uint64_t address, uint64_t *words, size_t count);

enum python_kind python_kind_of_type(struct python_heap *heap, uint64_t type);
enum python_kind python_kind_of(struct python_heap *heap, uint64_t object);

#define PYTHON_MAX_TEXT_CHARACTERS 2048 // Longer strings are cut.

struct python_text {
    uint64_t data_address; // Where the target keeps the characters.
    uint32_t data_bytes;
    uint32_t size;
    char utf8[4 * PYTHON_MAX_TEXT_CHARACTERS + 1]; // Terminated.
};

// Surrogate escapes become the bytes that they stand for.
bool python_read_text(struct python_heap *heap, uint64_t object, struct python_text *text);
bool python_text_equals(const struct python_heap *heap, uint64_t object, const char *ascii);

// A malloc'ed copy of the contents, or NULL.
uint8_t *python_read_bytes(struct python_heap *heap, uint64_t object, size_t max_size, size_t *size);

// Copies the members of a tuple, list or set. Returns their number. If that is more than `capacity`, only a
// tuple or list has given its first ones.
size_t python_read_members(struct python_heap *heap, uint64_t object, uint64_t *members, size_t capacity);
