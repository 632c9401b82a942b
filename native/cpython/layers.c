#include "cpython/layers.h"

#include <stdio.h>

#include "cpython/dicts.h"

#define MAX_CHILDREN 1024
#define MAX_FOUND 2048
#define MAX_CLASS_NAME_BYTES 64

// A module that the search has come upon.
struct found_layer {
    struct python_item item;
    uint32_t holder, first_sibling, sibling_count; // Indices among those found.
};

// A path that has no room is cut.
static void add_step(char *path, const char *step) {
    size_t size = strlen(path);
    if (size && size + 1 < PYTHON_MAX_LABEL_BYTES)
        path[size++] = '.';
    size_t step_size = strnlen(step, PYTHON_MAX_LABEL_BYTES - 1 - size);
    memcpy(path + size, step, step_size);
    path[size + step_size] = '\0';
}

static bool has_only_its_like_beside(const struct python_heap *heap, const struct found_layer *found, uint32_t index) {
    uint64_t type = python_read_word(heap, found[index].item.value + heap->layout->object_type);
    const struct found_layer *siblings = &found[found[index].first_sibling];
    for (uint32_t i = 0; i < found[index].sibling_count; i++)
        if (python_read_word(heap, siblings[i].item.value + heap->layout->object_type) != type)
            return false;
    return found[index].sibling_count > 1;
}

static void add_steps(struct python_heap *heap, const struct found_layer *found, uint32_t index,
                      struct python_layer_path *path) {
    uint32_t steps[PYTHON_MAX_LABEL_BYTES / 2], count = 0;
    for (; index && count < sizeof steps / sizeof *steps; index = found[index].holder)
        steps[count++] = index;
    while (count--) {
        struct python_text key;
        const char *name = python_read_text(heap, found[steps[count]].item.key, &key) ? key.utf8 : "?";
        bool is_number = *name && !name[strspn(name, "0123456789")];
        add_step(path->text, name);
        add_step(path->pattern, is_number && has_only_its_like_beside(heap, found, steps[count]) ? "*" : name);
    }
}

// Breadth first, as a module mostly calls its children, or those of a list that it holds.
bool python_find_layer(struct python_heap *heap, uint64_t holder, uint64_t layer, struct python_layer_path *path,
                       uint32_t *visits_left) {
    struct found_layer found[MAX_FOUND];
    struct python_item children[MAX_CHILDREN];
    found[0] = (struct found_layer){.item.value = holder};
    for (uint32_t visited = 0, count = 1; visited < count && *visits_left; visited++) {
        if (python_kind_of(heap, found[visited].item.value) != PYTHON_LAYER)
            continue;
        --*visits_left;
        uint64_t modules = python_attribute(heap, found[visited].item.value, "_modules");
        uint32_t first = count, room = MAX_FOUND - count < MAX_CHILDREN ? MAX_FOUND - count : MAX_CHILDREN;
        uint32_t child_count = (uint32_t)python_dict_items(heap, modules, children, room);
        for (uint32_t i = 0; i < child_count; i++)
            found[count++] = (struct found_layer){children[i], visited, first, child_count};
        for (uint32_t index = first; index < count; index++) {
            if (found[index].item.value == layer) {
                add_steps(heap, found, index, path);
                return true;
            }
        }
    }
    return false;
}

void python_add_class_name(const struct python_heap *heap, uint64_t layer, struct python_layer_path *path) {
    uint64_t name[MAX_CLASS_NAME_BYTES / 8 + 1] = {0}, type = python_read_word(heap, layer + heap->layout->object_type);
    char step[sizeof name + 2];
    python_read_words(heap, python_read_word(heap, type + heap->layout->type_name), name, MAX_CLASS_NAME_BYTES / 8);
    snprintf(step, sizeof step, "(%s)", (const char *)name);
    add_step(path->text, step);
    add_step(path->pattern, step);
}
