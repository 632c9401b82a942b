#include "waits/peers.h"

#include <stdlib.h>

#include "output/writer.h"

#define CACHED_GROUPS 4096 // A set that has been pushed out is written again, as a new group.

static struct {
    uint64_t hash;
    uint32_t group;
} cached[CACHED_GROUPS];
static uint32_t group_count;

static int ascending(const void *left, const void *right) {
    uint32_t one = *(const uint32_t *)left, other = *(const uint32_t *)right;
    return (one > other) - (one < other);
}

uint32_t peers_intern(uint32_t *pids, size_t count) {
    if (!count)
        return 0;
    qsort(pids, count, sizeof *pids, ascending);
    size_t distinct = 0;
    uint64_t hash = 0;
    for (size_t index = 0; index < count; index++) {
        if (distinct && pids[index] == pids[distinct - 1])
            continue;
        pids[distinct++] = pids[index];
        hash = mix_hash(hash, pids[index]);
    }
    size_t slot = hash % CACHED_GROUPS;
    if (cached[slot].hash != hash) {
        cached[slot].hash = hash;
        cached[slot].group = ++group_count;
        for (size_t index = 0; index < distinct; index++)
            writer_add(TABLE_PEERS, &(struct peer_record){group_count, pids[index]});
    }
    return cached[slot].group;
}
