#include "output/intern.h"

#include <stdlib.h>
#include <string.h>

#include "base/epoch.h"
#include "base/support.h"
#include "output/writer.h"

// The table starts small because a lookup that misses the caches costs more than all the rest of a frame.
#define FIRST_NODE_CAPACITY (1 << 13)
#define MAX_NODE_CAPACITY (1 << 19)
#define GROWTH 4
#define MAX_MEMOS (1 << 15)
#define MEMO_SLOTS (2 * MAX_MEMOS)

struct node {
    struct frame frame;
    uint32_t parent, id;
};

struct node_table {
    _Atomic uint32_t count;
    uint32_t capacity;
    struct node *nodes;       // In the order of their ids, from index 1.
    _Atomic uint32_t slots[]; // Twice the capacity. Each is an index into `nodes`, or 0.
};

#define BYTES_PER_NODE (2 * sizeof(uint32_t) + sizeof(struct node))

static _Atomic(struct node_table *) node_table;
static pthread_mutex_t node_lock = PTHREAD_MUTEX_INITIALIZER;

// Code ids and text offsets, by a hash of their contents.
static struct memo {
    uint64_t hash;
    uint32_t value;
} memos[MEMO_SLOTS];
static size_t memo_count;
static pthread_mutex_t memo_lock = PTHREAD_MUTEX_INITIALIZER;

static struct node_table *new_node_table(uint32_t capacity) {
    struct node_table *table = allocate(sizeof *table + capacity * BYTES_PER_NODE);
    table->capacity = capacity;
    table->nodes = (struct node *)&table->slots[2 * capacity];
    return table;
}

// A page fault takes as long as a whole sample's work, so it is better taken before any thread waits for it.
static void touch_pages(volatile void *memory, size_t size) {
    for (size_t offset = 0; offset < size; offset += 4096)
        ((volatile char *)memory)[offset] = 0;
}

void intern_start(void) {
    node_table = new_node_table(FIRST_NODE_CAPACITY);
    touch_pages(node_table->slots, FIRST_NODE_CAPACITY * BYTES_PER_NODE);
    touch_pages(memos, sizeof memos);
}

static bool is_node(const struct node *node, uint32_t parent, struct frame frame) {
    return node->parent == parent && memcmp(&node->frame, &frame, sizeof frame) == 0;
}

// Returns the node's id, or 0 with the slot in which it belongs.
static uint32_t find_node(struct node_table *table, uint32_t parent, struct frame frame, size_t *slot) {
    size_t mask = 2 * table->capacity - 1;
    *slot = mix_hash(mix_hash(frame.type, frame.address), (uint64_t)parent << 32 | frame.owner) & mask;
    for (uint32_t index; (index = table->slots[*slot]); *slot = (*slot + 1) & mask) {
        const struct node *node = &table->nodes[index];
        if (is_node(node, parent, frame))
            return node->id;
    }
    return 0;
}

static void add_node(struct node_table *table, size_t slot, struct node node) {
    uint32_t index = table->count + 1;
    table->nodes[index] = node;
    atomic_store_explicit(&table->count, index, memory_order_release);
    atomic_store_explicit(&table->slots[slot], index, memory_order_release);
}

static void replace_full_table(void) {
    struct node_table *full = node_table, *next = new_node_table(MIN(GROWTH * full->capacity, MAX_NODE_CAPACITY));
    for (uint32_t index = 1; next->capacity > full->capacity && index <= full->count; index++) {
        size_t slot;
        find_node(next, full->nodes[index].parent, full->nodes[index].frame, &slot);
        add_node(next, slot, full->nodes[index]);
    }
    node_table = next;
    epoch_retire(full, free);
}

// Most nodes were made right after their parent, and reading on from there spares two cache misses.
static bool follows_parent(const struct node_table *table, uint32_t parent, struct frame frame) {
    uint32_t count = table->count, index = count ? parent + 2 - table->nodes[1].id : 0;
    return index >= 1 && index <= count && is_node(&table->nodes[index], parent, frame);
}

static _Atomic bool modules_in_stacks[1 << 16];

bool intern_has_module(uint32_t module) { return modules_in_stacks[module % COUNT_OF(modules_in_stacks)]; }

uint32_t intern_node(uint32_t parent, struct frame frame) {
    size_t slot;
    uint32_t id = follows_parent(node_table, parent, frame) ? parent + 1 : find_node(node_table, parent, frame, &slot);
    if (id)
        return id;

    pthread_mutex_lock(&node_lock);
    if (node_table->count == node_table->capacity - 1)
        replace_full_table();
    if (!(id = find_node(node_table, parent, frame, &slot))) {
        id = writer_add(TABLE_NODES, &(struct node_record){frame.address, parent, frame.owner, frame.type});
        if (frame.type == NODE_NATIVE || frame.type == NODE_NATIVE_RETURN)
            modules_in_stacks[frame.owner % COUNT_OF(modules_in_stacks)] = true;
        add_node(node_table, slot, (struct node){frame, parent, id});
    }
    pthread_mutex_unlock(&node_lock);
    return id;
}

// Returns whether the hash was known. If not, the caller sets `**value`.
static bool recall(uint64_t hash, uint32_t **value) {
    if (memo_count == MAX_MEMOS) {
        memset(memos, 0, sizeof memos);
        memo_count = 0;
    }
    hash |= UINT64_C(1) << 63; // Zero marks a free slot.
    size_t slot = hash % MEMO_SLOTS;
    while (memos[slot].hash && memos[slot].hash != hash)
        slot = (slot + 1) % MEMO_SLOTS;
    bool known = memos[slot].hash;
    memo_count += !known;
    memos[slot].hash = hash;
    *value = &memos[slot].value;
    return known;
}

static struct text_ref intern_text(const char *text, uint32_t size) {
    uint64_t hash = mix_hash(1, size);
    for (uint32_t index = 0; index < size; index++)
        hash = mix_hash(hash, (uint8_t)text[index]);
    uint32_t *offset;
    if (!recall(hash, &offset))
        *offset = writer_add_text(text, size).offset;
    return (struct text_ref){*offset, size};
}

uint32_t intern_code(void *context, const struct python_code *code) {
    (void)context;
    pthread_mutex_lock(&memo_lock);
    struct code_record row = {.first_line = code->first_line, .flags = code->flags};
    row.name = intern_text(code->name, code->name_size);
    row.file = intern_text(code->file, code->file_size);
    uint64_t hash = mix_hash(2, (uint64_t)row.name.offset << 32 | row.name.length);
    hash = mix_hash(hash, (uint64_t)row.file.offset << 32 | row.file.length);
    hash = mix_hash(hash, (uint64_t)row.first_line << 32 | row.flags);
    struct code_label_record label = {0};
    if (code->label) {
        label.kind = code->label->kind;
        label.text = intern_text(code->label->text, (uint32_t)strlen(code->label->text));
        label.pattern = intern_text(code->label->pattern, (uint32_t)strlen(code->label->pattern));
        hash = mix_hash(mix_hash(hash, (uint64_t)label.text.offset << 32 | label.pattern.offset), label.kind + 1u);
    }
    uint32_t *known_id;
    if (!recall(hash, &known_id)) {
        label.code = *known_id = writer_add(TABLE_CODES, &row);
        if (code->label)
            writer_add(TABLE_CODE_LABELS, &label);
    }
    uint32_t id = *known_id;
    pthread_mutex_unlock(&memo_lock);
    return id;
}
