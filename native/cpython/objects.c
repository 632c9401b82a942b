#include "cpython/objects.h"

#include <stdlib.h>

#include "base/target_memory.h"

#define MAX_BASES 16
#define MAX_HEADER_BYTES 96
#define MAX_NAME_BYTES 56
#define MAX_RECENT_PAGES 64

bool python_read(const struct python_heap *heap, uint64_t address, void *buffer, size_t size) {
    if (address < PYTHON_PAGE_BYTES)
        return false;
    if (!heap->recent_pages || size > PYTHON_MAX_PEEK_BYTES)
        return target_read(heap->process->pid, address, buffer, size);
    if (heap->recent_pages->count >= MAX_RECENT_PAGES)
        python_snapshot_clear(heap->recent_pages, heap->process->pid);
    const uint8_t *bytes = python_snapshot_peek(heap->recent_pages, address, size);
    return bytes && memcpy(buffer, bytes, size);
}

uint64_t python_read_word(const struct python_heap *heap, uint64_t address) {
    uint64_t word;
    return python_read(heap, address, &word, sizeof word) ? word : 0;
}

// Reads at most a page's worth, of which the part in the next page may be missing.
static size_t read_mapped(const struct python_heap *heap, uint64_t address, void *buffer, size_t size) {
    size_t room = PYTHON_PAGE_BYTES - address % PYTHON_PAGE_BYTES;
    if (python_read(heap, address, buffer, size))
        return size;
    return room < size && python_read(heap, address, buffer, room) ? room : 0;
}

size_t python_read_words(const struct python_heap *heap, uint64_t address, uint64_t *words, size_t count) {
    return read_mapped(heap, address, words, count * sizeof *words) / sizeof *words;
}

// By name, since a program that embeds Python can move the exported type objects, and asyncio exports none.
static enum python_kind kind_named(const char *name) {
    static const struct {
        const char *name;
        enum python_kind kind;
    } kinds[] = {
        {"NoneType", PYTHON_NONE},
        {"code", PYTHON_CODE},
        {"str", PYTHON_TEXT},
        {"bytes", PYTHON_BYTES},
        {"float", PYTHON_FLOAT},
        {"tuple", PYTHON_TUPLE},
        {"list", PYTHON_LIST},
        {"set", PYTHON_SET},
        {"dict", PYTHON_DICT},
        {"coroutine", PYTHON_COROUTINE},
        {"generator", PYTHON_COROUTINE},
        {"async_generator", PYTHON_COROUTINE},
        {"coroutine_wrapper", PYTHON_COROUTINE_WRAPPER},
        {"async_generator_asend", PYTHON_COROUTINE_WRAPPER},
        {"async_generator_athrow", PYTHON_COROUTINE_WRAPPER},
        {"anext_awaitable", PYTHON_COROUTINE_WRAPPER},
        {"_asyncio.Task", PYTHON_TASK},
        {"Task", PYTHON_PURE_TASK},
        {"TimerHandle", PYTHON_TIMER},
        {"uvloop.loop.TimerHandle", PYTHON_TIMER},
        {"Runner", PYTHON_RUNNER},
        {"frame", PYTHON_FRAME},
        {"method", PYTHON_METHOD},
        {"builtin_function_or_method", PYTHON_METHOD},
        {"greenlet.greenlet", PYTHON_GREENLET},
        {"gevent._gevent_c_waiter.Waiter", PYTHON_GREENLET_RELAY},
        {"gevent._gevent_c_abstract_linkable.AbstractLinkable", PYTHON_GREENLET_RELAY},
        {"ThreadResult", PYTHON_GREENLET_RELAY},
        {"gevent.libev.corecext.async_", PYTHON_EV_ASYNC},
        {"Module", PYTHON_LAYER},
    };
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++)
        if (strcmp(name, kinds[i].name) == 0)
            return kinds[i].kind;
    return PYTHON_OTHER;
}

enum python_kind python_kind_of_type(struct python_heap *heap, uint64_t type) {
    struct python_known_type *known = &heap->types[(type * 0x9E3779B97F4A7C15 >> 32) % PYTHON_KNOWN_TYPES];
    if (known->address == type && known->process_serial == heap->process->serial)
        return known->kind;
    enum python_kind kind = PYTHON_OTHER;
    uint64_t base = type;
    for (int depth = 0; base && depth < MAX_BASES; depth++) {
        char name[MAX_NAME_BYTES + 1] = {0};
        if (!read_mapped(heap, python_read_word(heap, base + heap->layout->type_name), name, MAX_NAME_BYTES))
            return PYTHON_OTHER;
        // A subclass can have any name, so a base class overrules it.
        enum python_kind named = kind_named(name);
        kind = named == PYTHON_OTHER ? kind : named;
        base = python_read_word(heap, base + heap->layout->type_base);
    }
    *known = (struct python_known_type){type, heap->process->serial, kind};
    return kind;
}

enum python_kind python_kind_of(struct python_heap *heap, uint64_t object) {
    uint64_t type = object % 8 ? 0 : python_read_word(heap, object + heap->layout->object_type);
    return type ? python_kind_of_type(heap, type) : PYTHON_OTHER;
}

static bool read_header(struct python_heap *heap, uint64_t object, enum python_kind kind, uint8_t *header,
                        size_t size) {
    return python_read(heap, object, header, size) &&
           python_kind_of_type(heap, python_word(header, heap->layout->object_type)) == kind;
}

static size_t encode_utf8(uint32_t point, char *out) {
    if (point < 0x80 || (point >= 0xDC80 && point <= 0xDCFF)) {
        out[0] = (char)point;
        return 1;
    }
    if (point > 0x10FFFF || (point >= 0xD800 && point <= 0xDFFF))
        point = 0xFFFD;
    size_t size = point < 0x800 ? 2 : point < 0x10000 ? 3 : 4;
    for (size_t i = size - 1; i > 0; i--, point >>= 6)
        out[i] = (char)(0x80 | (point & 0x3F));
    out[0] = (char)(0xF00 >> size | point);
    return size;
}

bool python_read_text(struct python_heap *heap, uint64_t object, struct python_text *text) {
    const struct python_layout *layout = heap->layout;
    uint8_t header[MAX_HEADER_BYTES], data[4 * PYTHON_MAX_TEXT_CHARACTERS];
    if (!read_header(heap, object, PYTHON_TEXT, header, layout->text_ascii))
        return false;
    // The bit fields after `interned`, which takes a whole byte where threads share it.
    uint32_t state = (uint32_t)python_int(header, layout->text_state) >> (layout->free_threaded ? 8 : 2);
    uint32_t width = state & 7;
    bool is_compact = state & 8, is_ascii = state & 16;
    uint64_t length = python_word(header, layout->object_body);
    if (width != 1 && width != 2 && width != 4)
        return false;
    if (length > PYTHON_MAX_TEXT_CHARACTERS)
        length = PYTHON_MAX_TEXT_CHARACTERS;
    text->data_address = is_compact ? object + (is_ascii ? layout->text_ascii : layout->text_compact)
                                    : python_read_word(heap, object + layout->text_compact);
    text->data_bytes = (uint32_t)length * width;
    if (!python_read(heap, text->data_address, data, text->data_bytes))
        return false;
    text->size = 0;
    for (size_t i = 0; i < length; i++) {
        uint32_t point = 0;
        memcpy(&point, data + i * width, width);
        text->size += (uint32_t)encode_utf8(point, text->utf8 + text->size);
    }
    text->utf8[text->size] = '\0';
    return true;
}

bool python_text_equals(const struct python_heap *heap, uint64_t object, const char *ascii) {
    const struct python_layout *layout = heap->layout;
    uint8_t bytes[MAX_HEADER_BYTES + MAX_NAME_BYTES];
    size_t length = strlen(ascii);
    return object && length <= MAX_NAME_BYTES && python_read(heap, object, bytes, layout->text_ascii + length) &&
           python_word(bytes, layout->object_body) == length && !memcmp(bytes + layout->text_ascii, ascii, length);
}

uint8_t *python_read_bytes(struct python_heap *heap, uint64_t object, size_t max_size, size_t *size) {
    uint8_t header[MAX_HEADER_BYTES];
    if (!read_header(heap, object, PYTHON_BYTES, header, heap->layout->bytes_data))
        return NULL;
    *size = python_word(header, heap->layout->object_body);
    uint8_t *copy = *size <= max_size ? malloc(*size + 1) : NULL;
    if (copy && python_read(heap, object + heap->layout->bytes_data, copy, *size))
        return copy;
    free(copy);
    return NULL;
}

static size_t read_set(const struct python_heap *heap, uint64_t set, uint64_t *members, size_t capacity) {
    struct {
        uint64_t key;
        int64_t hash; // -1 where a member was removed.
    } entries[256];
    uint64_t slots = python_read_word(heap, set + heap->layout->set_mask) + 1;
    uint64_t table = python_read_word(heap, set + heap->layout->set_table);
    // A set does not shrink as members leave, so its table may be far larger than they need.
    if (slots > 64 * capacity)
        return capacity + 1;
    size_t count = 0;
    for (uint64_t done = 0; done < slots; done += 256) {
        size_t batch = slots - done < 256 ? slots - done : 256;
        if (!python_read(heap, table + done * sizeof *entries, entries, batch * sizeof *entries))
            return 0;
        for (size_t i = 0; i < batch; i++) {
            if (!entries[i].key || entries[i].hash == -1)
                continue;
            if (count == capacity)
                return capacity + 1;
            members[count++] = entries[i].key;
        }
    }
    return count;
}

size_t python_read_members(struct python_heap *heap, uint64_t object, uint64_t *members, size_t capacity) {
    const struct python_layout *layout = heap->layout;
    enum python_kind kind = python_kind_of(heap, object);
    if (kind == PYTHON_SET)
        return read_set(heap, object, members, capacity);
    if (kind != PYTHON_TUPLE && kind != PYTHON_LIST)
        return 0;
    uint64_t count = python_read_word(heap, object + layout->object_body);
    uint64_t items =
        kind == PYTHON_TUPLE ? object + layout->tuple_items : python_read_word(heap, object + layout->list_items);
    size_t size = (count < capacity ? count : capacity) * sizeof *members;
    return python_read(heap, items, members, size) ? count : 0;
}
