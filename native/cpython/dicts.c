#include "cpython/dicts.h"

#define MAX_KEYS 20000
#define KEYS_PER_READ 64
#define INLINE_VALUES_FLAG (1 << 2)
#define MANAGED_DICT_FLAG (1 << 4)

// CPython installs no header for a dictionary's keys before 3.11.
enum { OLD_KEYS_SLOTS = 8, OLD_KEYS_COUNT = 32, OLD_KEYS_INDICES = 40 };

struct entries {
    uint64_t address, count;
    size_t words; // Each ends with its key and its value. Some start with a hash.
};

static struct entries find_entries(const struct python_heap *heap, uint64_t keys) {
    const struct python_layout *layout = heap->layout;
    uint8_t header[64];
    if (!python_read(heap, keys, header, layout->keys_indices ? layout->keys_indices : OLD_KEYS_INDICES))
        return (struct entries){0};
    if (layout->keys_indices)
        return (struct entries){keys + layout->keys_indices +
                                    (UINT64_C(1) << header[layout->keys_log2_index_bytes] % 64),
                                python_word(header, layout->keys_count), header[layout->keys_kind] ? 2 : 3};
    uint64_t slots = python_word(header, OLD_KEYS_SLOTS), index_bytes = slots <= 0xFF ? 1 : slots <= 0xFFFF ? 2 : 4;
    return (struct entries){keys + OLD_KEYS_INDICES + slots * index_bytes, python_word(header, OLD_KEYS_COUNT), 3};
}

// Instances of a class share their keys, and keep their values apart.
static uint64_t look_up(struct python_heap *heap, uint64_t keys, uint64_t separate_values, const char *key) {
    struct entries entries = find_entries(heap, keys);
    uint64_t words[KEYS_PER_READ * 3];
    for (uint64_t i = 0; i < entries.count && entries.count <= MAX_KEYS; i++) {
        size_t batch = entries.count - i < KEYS_PER_READ ? entries.count - i : KEYS_PER_READ;
        if (i % KEYS_PER_READ == 0 &&
            !python_read(heap, entries.address + i * entries.words * 8, words, batch * entries.words * 8))
            return 0;
        const uint64_t *end = words + (i % KEYS_PER_READ + 1) * entries.words;
        if (python_text_equals(heap, end[-2], key))
            return separate_values ? python_read_word(heap, separate_values + heap->layout->values_items + 8 * i)
                                   : end[-1];
    }
    return 0;
}

uint64_t python_dict_item(struct python_heap *heap, uint64_t dict, const char *key) {
    if (python_kind_of(heap, dict) != PYTHON_DICT)
        return 0;
    uint64_t keys = python_read_word(heap, dict + heap->layout->dict_keys);
    return look_up(heap, keys, python_read_word(heap, dict + heap->layout->dict_values), key);
}

size_t python_dict_items(struct python_heap *heap, uint64_t dict, struct python_item *items, size_t capacity) {
    if (python_kind_of(heap, dict) != PYTHON_DICT)
        return 0;
    struct entries entries = find_entries(heap, python_read_word(heap, dict + heap->layout->dict_keys));
    size_t count = 0;
    for (uint64_t i = 1; i <= entries.count && i <= MAX_KEYS && count < capacity; i++) {
        if (!python_read(heap, entries.address + i * entries.words * 8 - sizeof *items, &items[count], sizeof *items))
            break;
        count += items[count].value != 0; // Else it was deleted.
    }
    return count;
}

uint64_t python_attribute(struct python_heap *heap, uint64_t object, const char *name) {
    const struct python_layout *layout = heap->layout;
    uint64_t type = python_read_word(heap, object + layout->object_type);
    uint64_t flags = python_read_word(heap, type + layout->type_flags);
    if (!layout->managed_dict_before || !(flags & MANAGED_DICT_FLAG)) {
        int64_t offset = (int64_t)python_read_word(heap, type + layout->type_dict_offset);
        return offset > 0 ? python_dict_item(heap, python_read_word(heap, object + (uint64_t)offset), name) : 0;
    }
    // Until somebody asks for the dictionary, there are only values.
    uint64_t dict = python_read_word(heap, object - layout->managed_dict_before), values = 0;
    if (layout->minor == 11 && !dict)
        values = python_read_word(heap, object - layout->managed_dict_before - 8);
    else if (layout->minor == 12 && dict & 1)
        values = dict + 1;
    else if (layout->minor >= 13 && !dict && flags & INLINE_VALUES_FLAG)
        values = object + python_read_word(heap, type + layout->type_size);
    if (!values)
        return python_dict_item(heap, dict, name);
    return look_up(heap, python_read_word(heap, type + layout->type_shared_keys), values, name);
}
