#include "base/epoch.h"

#include <stdlib.h>

#include "base/support.h"

struct epoch_guard {
    _Atomic uint64_t entered; // The epoch at which its thread entered, or 0.
    struct epoch_guard *next;
    char padding[112]; // Keeps two CPUs' guards out of one cache line.
};

struct retired {
    void *object;
    void (*destroy)(void *object);
    uint64_t epoch;
    struct retired *next;
};

static _Atomic uint64_t current_epoch = 1;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct epoch_guard *guards;
static struct retired *newest_retired;

struct epoch_guard *epoch_guard_new(void) {
    struct epoch_guard *guard = allocate(sizeof *guard);
    pthread_mutex_lock(&lock);
    guard->next = guards;
    guards = guard;
    pthread_mutex_unlock(&lock);
    return guard;
}

void epoch_enter(struct epoch_guard *guard) { guard->entered = current_epoch; }

void epoch_leave(struct epoch_guard *guard) { atomic_store_explicit(&guard->entered, 0, memory_order_release); }

void epoch_retire(void *object, void (*destroy)(void *object)) {
    struct retired *retired = allocate(sizeof *retired);
    pthread_mutex_lock(&lock);
    *retired = (struct retired){object, destroy, current_epoch++, newest_retired};
    newest_retired = retired;
    pthread_mutex_unlock(&lock);
}

void epoch_reclaim(void) {
    pthread_mutex_lock(&lock);
    uint64_t oldest_in_use = UINT64_MAX;
    for (struct epoch_guard *guard = guards; guard && newest_retired; guard = guard->next) {
        uint64_t entered = guard->entered;
        if (entered)
            oldest_in_use = MIN(oldest_in_use, entered);
    }
    struct retired **link = &newest_retired;
    while (*link && (*link)->epoch >= oldest_in_use)
        link = &(*link)->next;
    struct retired *safe = *link;
    *link = NULL;
    pthread_mutex_unlock(&lock);

    for (struct retired *next; safe; safe = next) {
        next = safe->next;
        safe->destroy(safe->object);
        free(safe);
    }
}
