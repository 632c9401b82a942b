// A greenlet keeps its state in a C++ object that differs between builds, so members are recognised by their types.
#include "cpython/greenlets.h"

#define STATE_WORDS 48
#define FIRST_STATE_WORD 2 // After its table of methods, and the greenlet itself.
#define LAST_FRAME_WORD 18
#define MAX_OBJECTS_SEARCHED 48
#define MAX_REFERENCES 12
#define LOCALS_DIGESTED 3 // Every frame that makes a call has this many words.

// The first member of that kind. `known_word` remembers its place.
static uint64_t state_member(struct python_heap *heap, uint64_t greenlet, enum python_kind kind, uint32_t last_word,
                             _Atomic uint32_t *known_word) {
    uint64_t state = python_read_word(heap, greenlet + heap->layout->object_body + 16);
    uint32_t known = *known_word;
    for (uint32_t word = known ? known : FIRST_STATE_WORD; state && word <= (known ? known : last_word); word++) {
        uint64_t member = python_read_word(heap, state + 8 * word);
        if (python_kind_of(heap, member) == kind) {
            *known_word = word;
            return member;
        }
    }
    return 0;
}

uint64_t python_main_greenlet(struct python_heap *heap, uint64_t hub) {
    return state_member(heap, hub, PYTHON_GREENLET, STATE_WORDS, &heap->process->main_greenlet_word);
}

// From 3.12 greenlet links a suspended stack's frames past the interpreter's shim frames, which lie on the C stack.
bool python_read_greenlet(struct python_heap *heap, uint64_t greenlet, struct python_chain *chain) {
    const struct python_layout *layout = heap->layout;
    uint64_t frame = state_member(heap, greenlet, PYTHON_FRAME, LAST_FRAME_WORD, &heap->process->greenlet_frame_word);
    python_chain_clear(chain);
    python_chain_digest(chain, frame);
    if (frame && layout->minor >= 11)
        frame = python_read_word(heap, frame + layout->object_body + 8);
    for (uint8_t bytes[PYTHON_MAX_FRAME_BYTES]; frame && chain->depth < PYTHON_MAX_CHAIN;) {
        uint64_t locals[LOCALS_DIGESTED];
        if (!python_read(heap, frame, bytes, python_frame_bytes(layout)) ||
            !python_read(heap, frame + layout->frame_locals, locals, sizeof locals))
            return false;
        chain->frames[chain->depth++] = python_parse_frame(layout, frame, bytes);
        python_chain_digest(chain, python_word(bytes, layout->frame_instruction));
        for (size_t i = 0; i < LOCALS_DIGESTED; i++)
            python_chain_digest(chain, locals[i]);
        frame = python_word(bytes, layout->frame_previous);
    }
    chain->lacks_root = frame != 0;
    for (size_t i = 0; i < chain->depth / 2; i++) {
        struct python_raw_frame inner = chain->frames[i];
        chain->frames[i] = chain->frames[chain->depth - 1 - i];
        chain->frames[chain->depth - 1 - i] = inner;
    }
    return chain->depth > 0;
}

static size_t read_references(struct python_heap *heap, uint64_t object, uint64_t *references) {
    const struct python_layout *layout = heap->layout;
    enum python_kind kind = python_kind_of(heap, object);
    if (kind == PYTHON_METHOD)
        return python_read_words(heap, object + layout->method_self, references, 1);
    size_t count = 0;
    if (kind == PYTHON_TUPLE || kind == PYTHON_LIST)
        count = python_read_members(heap, object, references, MAX_REFERENCES);
    if (kind != PYTHON_GREENLET_RELAY)
        return count < MAX_REFERENCES ? count : MAX_REFERENCES;
    uint64_t type = python_read_word(heap, object + layout->object_type);
    count = (python_read_word(heap, type + layout->type_size) - layout->object_body) / 8;
    return python_read_words(heap, object + layout->object_body, references,
                             count < MAX_REFERENCES ? count : MAX_REFERENCES);
}

// The nearest one, through bound methods and the objects that pass a result on.
uint64_t python_greenlet_resumed_by(struct python_heap *heap, uint64_t hub, uint64_t callback, uint64_t arguments) {
    uint64_t objects[MAX_OBJECTS_SEARCHED + MAX_REFERENCES] = {callback, arguments};
    for (size_t i = 0, count = 2; i < count; i++) {
        if (objects[i] != hub && python_kind_of(heap, objects[i]) == PYTHON_GREENLET)
            return objects[i];
        if (count <= MAX_OBJECTS_SEARCHED)
            count += read_references(heap, objects[i], objects + count);
    }
    return 0;
}
