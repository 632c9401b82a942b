#include "cpython/slots.h"

#include "cpython/dicts.h"

#define MAX_SLOTS 64
#define MAX_NAME_WORDS 4
#define MEMBERS_BEFORE_BASE 16 // In every version, tp_members and tp_getset come just before tp_base.

// PyMemberDef, which is part of the stable ABI.
struct member {
    uint64_t name, type, offset, flags, doc;
};

static uint32_t find_slot(const struct python_heap *heap, uint64_t type, const char *name) {
    uint64_t members = python_read_word(heap, type + heap->layout->type_base - MEMBERS_BEFORE_BASE);
    struct member member;
    for (size_t i = 0; i < MAX_SLOTS && python_read(heap, members + i * sizeof member, &member, sizeof member); i++) {
        uint64_t text[MAX_NAME_WORDS + 1] = {0};
        if (!python_read_words(heap, member.name, text, MAX_NAME_WORDS))
            break;
        if (!strcmp((const char *)text, name))
            return (uint32_t)member.offset;
    }
    return 0;
}

uint64_t python_member(struct python_heap *heap, uint64_t object, const char *name) {
    uint64_t type = python_read_word(heap, object + heap->layout->object_type);
    if (!type)
        return 0;
    uint64_t hash = (type ^ (uintptr_t)name) * 0x9E3779B97F4A7C15 >> 32;
    struct python_known_slot *known = &heap->slots[hash % PYTHON_KNOWN_SLOTS];
    if (known->type != type || known->name != name || known->process_serial != heap->process->serial)
        *known = (struct python_known_slot){type, name, heap->process->serial, find_slot(heap, type, name)};
    return known->offset ? python_read_word(heap, object + known->offset) : python_attribute(heap, object, name);
}
