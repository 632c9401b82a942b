#include "intern.h"

#include <stdlib.h>
#include <string.h>

#include "epoch.h"
#include "support.h"
#include "writer.h"

#define MAX_NODES (1 << 19)
#define NODE_SLOTS (2 * MAX_NODES)
#define MAX_MEMOS (1 << 16)
#define MEMO_SLOTS (2 * MAX_MEMOS)

struct node {
    struct frame frame;
    uint32_t parent, id;
};

struct node_table {
    _Atomic uint32_t slots[NODE_SLOTS]; // An index into `nodes`, or 0.
    struct node nodes[MAX_NODES];
    uint32_t count;
};

static _Atomic(struct node_table *) node_table;
static pthread_mutex_t node_lock = PTHREAD_MUTEX_INITIALIZER;

// Code ids and text offsets, by a hash of their contents.
static struct memo {
    uint64_t hash;
    uint32_t value;
} memos[MEMO_SLOTS];
static size_t memo_count;
static pthread_mutex_t memo_lock = PTHREAD_MUTEX_INITIALIZER;

void intern_start(void) {
    node_table = allocate(sizeof(struct node_table));
    // The slots are hit at random. Their page faults are better taken now than while a thread waits.
    for (size_t slot = 0; slot < NODE_SLOTS; slot += 1024)
        node_table->slots[slot] = 0;
}

// Returns the node's id, or 0 with the slot in which it belongs.
static uint32_t find_node(struct node_table *table, uint32_t parent, struct frame frame, size_t *slot) {
    *slot = mix_hash(mix_hash(frame.type, frame.address), (uint64_t)parent << 32 | frame.owner) % NODE_SLOTS;
    for (uint32_t index; (index = table->slots[*slot]); *slot = (*slot + 1) % NODE_SLOTS) {
        const struct node *node = &table->nodes[index];
        if (node->parent == parent && memcmp(&node->frame, &frame, sizeof frame) == 0)
            return node->id;
    }
    return 0;
}

uint32_t intern_node(uint32_t parent, struct frame frame) {
    size_t slot;
    uint32_t id = find_node(node_table, parent, frame, &slot);
    if (id)
        return id;

    pthread_mutex_lock(&node_lock);
    if (node_table->count == MAX_NODES - 1)
        epoch_retire(atomic_exchange(&node_table, allocate(sizeof(struct node_table))), free);
    struct node_table *table = node_table;
    if (!(id = find_node(table, parent, frame, &slot))) {
        id = writer_add(TABLE_NODES, &(struct node_record){frame.address, parent, frame.owner, frame.type});
        table->nodes[++table->count] = (struct node){frame, parent, id};
        table->slots[slot] = table->count;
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
    uint32_t *known_id;
    if (!recall(hash, &known_id))
        *known_id = writer_add(TABLE_CODES, &row);
    uint32_t id = *known_id;
    pthread_mutex_unlock(&memo_lock);
    return id;
}
