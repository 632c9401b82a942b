#include "cpython/labels.h"

#include <stdio.h>

#include "cpython/layers.h"
#include "cpython/reader_state.h"

#define MAX_NESTED_LAYERS 24
#define WAYS 4
// An object may be freed, and its address reused. As with code objects, one that has lived long is trusted longer.
#define TRUSTED_SHARE_OF_AGE 4
#define MIN_TRUSTED_NS 20000000
#define MAX_TRUSTED_NS 4000000000
// Searches take one part in COST_MULTIPLE of the time, after a first credit.
#define COST_MULTIPLE 50
#define MAX_SEARCH_NS 3000000 // More is mostly time without a CPU.
#define CREDIT_NS (COST_MULTIPLE * UINT64_C(60000000))

static uint64_t key_with(uint64_t key, uint64_t word) {
    key = (key ^ word) * 0x9E3779B97F4A7C15;
    return key ^ key >> 29;
}

// The key's entry, or an empty one in place of the stalest of its set.
static struct python_known_label *entry_for(struct python_labels *labels, uint64_t key) {
    struct python_known_label *set = &labels->known[key % (PYTHON_KNOWN_LABELS / WAYS) * WAYS], *stalest = set;
    for (struct python_known_label *entry = set; entry < set + WAYS; entry++) {
        if (entry->key == key)
            return entry;
        stalest = entry->trusted_until_ns < stalest->trusted_until_ns ? entry : stalest;
    }
    *stalest = (struct python_known_label){.key = key};
    return stalest;
}

static void renew(struct python_reader *reader, struct python_known_label *entry, const struct python_raw_frame *frame,
                  const struct python_label *label, uint64_t now_ns) {
    if (!entry->code_id || strcmp(entry->text, label->text)) {
        entry->object = frame->first_local;
        entry->first_seen_ns = now_ns;
        entry->kind = label->kind;
        snprintf(entry->text, sizeof entry->text, "%s", label->text);
        snprintf(entry->pattern, sizeof entry->pattern, "%s", label->pattern);
        entry->code_id = python_codes_intern_labelled(&reader->codes, &reader->heap, frame->code, label);
    }
    uint64_t trusted_ns = MIN_TRUSTED_NS + (now_ns - entry->first_seen_ns) / TRUSTED_SHARE_OF_AGE;
    entry->trusted_until_ns = now_ns + (trusted_ns < MAX_TRUSTED_NS ? trusted_ns : MAX_TRUSTED_NS);
}

static void label_import(struct python_reader *reader, struct python_raw_frame *frame, bool is_innermost,
                         uint64_t now_ns) {
    uint64_t key = key_with(key_with(reader->heap.process->serial, frame->address), frame->first_local);
    struct python_known_label *entry = entry_for(&reader->labels, key);
    struct python_text name;
    // The name of a module that was not found is freed at once.
    if ((is_innermost || now_ns >= entry->trusted_until_ns) &&
        python_read_text(&reader->heap, frame->first_local, &name)) {
        name.utf8[strcspn(name.utf8, ".")] = name.utf8[PYTHON_MAX_LABEL_BYTES - 1] = '\0';
        renew(reader, entry, frame, &(struct python_label){PYTHON_LABEL_IMPORT, name.utf8, ""}, now_ns);
    }
    if (entry->code_id)
        frame->code_id = entry->code_id;
}

static void start_path(struct python_layer_path *path, const struct python_known_label *parent) {
    bool has_path = parent && parent->kind == PYTHON_LABEL_LAYER;
    snprintf(path->text, sizeof path->text, "%s", has_path ? parent->text : "");
    snprintf(path->pattern, sizeof path->pattern, "%s", has_path ? parent->pattern : "");
}

// A module is named by the innermost running one that holds it. If none runs, a method other than forward may have
// called it, as `generate` calls an encoder: then the outermost `self` that holds it is the model.
static enum python_label_kind find_path(struct python_heap *heap, const struct python_raw_frame *frame,
                                        const struct python_raw_frame *frames_end,
                                        const struct python_known_label *running, size_t depth,
                                        struct python_layer_path *path) {
    uint32_t visits_left = PYTHON_MAX_LAYER_VISITS;
    for (size_t level = depth; level--;) {
        start_path(path, &running[level]);
        if (python_find_layer(heap, running[level].object, frame->first_local, path, &visits_left))
            return PYTHON_LABEL_LAYER;
    }
    start_path(path, depth ? &running[depth - 1] : NULL);
    for (const struct python_raw_frame *caller = frames_end - 1; !depth && caller > frame; caller--)
        if (caller->first_local != frame->first_local &&
            python_find_layer(heap, caller->first_local, frame->first_local, path, &visits_left))
            return PYTHON_LABEL_LAYER;
    python_add_class_name(heap, frame->first_local, path);
    return depth ? PYTHON_LABEL_LAYER : PYTHON_LABEL_MODEL;
}

static void search(struct python_reader *reader, struct python_known_label *entry, const struct python_raw_frame *frame,
                   const struct python_raw_frame *frames_end, const struct python_known_label *running, size_t depth,
                   uint64_t now_ns) {
    struct python_labels *labels = &reader->labels;
    struct python_heap *heap = &reader->heap;
    struct python_layer_path path;
    if (labels->cost_repaid_ns > now_ns + CREDIT_NS)
        return;
    uint64_t start_ns = python_now_ns();
    python_snapshot_clear(&reader->snapshot, heap->process->pid);
    heap->recent_pages = &reader->snapshot;
    if (python_kind_of(heap, frame->first_local) == PYTHON_LAYER) {
        enum python_label_kind kind = find_path(heap, frame, frames_end, running, depth, &path);
        renew(reader, entry, frame, &(struct python_label){kind, path.text, path.pattern}, now_ns);
    }
    heap->recent_pages = NULL;
    uint64_t cost_ns = python_now_ns() - start_ns;
    labels->cost_repaid_ns = (labels->cost_repaid_ns > now_ns ? labels->cost_repaid_ns : now_ns) +
                             COST_MULTIPLE * (cost_ns < MAX_SEARCH_NS ? cost_ns : MAX_SEARCH_NS);
}

static void label_layers(struct python_reader *reader, struct python_raw_frame *frames, size_t count, uint64_t now_ns) {
    struct python_known_label running[MAX_NESTED_LAYERS];
    uint64_t key = reader->heap.process->serial;
    for (size_t i = count, depth = 0; i-- && depth < MAX_NESTED_LAYERS;) {
        // Newer versions of torch call through two such functions, and the inner one keeps `self` in a cell.
        if (frames[i].code->role != PYTHON_ROLE_CALL_LAYER ||
            (i + 1 < count && frames[i + 1].code->role == PYTHON_ROLE_CALL_LAYER))
            continue;
        struct python_known_label *entry = entry_for(&reader->labels, key = key_with(key, frames[i].first_local));
        if (now_ns >= entry->trusted_until_ns)
            search(reader, entry, &frames[i], frames + count, running, depth, now_ns);
        if (!entry->code_id)
            return;
        frames[i].code_id = entry->code_id;
        running[depth++] = *entry;
    }
}

void python_label_frames(struct python_reader *reader, struct python_raw_frame *frames, size_t count, uint64_t now_ns) {
    bool has_layers = false, is_innermost_import = true;
    for (struct python_raw_frame *frame = frames; frame < frames + count; frame++) {
        has_layers |= frame->code->role == PYTHON_ROLE_CALL_LAYER;
        if (frame->code->role == PYTHON_ROLE_IMPORT) {
            label_import(reader, frame, is_innermost_import, now_ns);
            is_innermost_import = false;
        }
    }
    if (has_layers)
        label_layers(reader, frames, count, now_ns);
}
