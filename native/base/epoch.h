// Deferred freeing, so that shared tables can be read without a lock.
//
// A thread uses shared objects only between epoch_enter and epoch_leave. Whoever takes an object out of a
// table retires it, and it is destroyed once every thread that might have seen it has left.
#pragma once

struct epoch_guard;

// One for each thread. It lasts as long as the helper.
struct epoch_guard *epoch_guard_new(void);
void epoch_enter(struct epoch_guard *guard);
void epoch_leave(struct epoch_guard *guard);

void epoch_retire(void *object, void (*destroy)(void *object));
// Destroys what has become safe to destroy.
void epoch_reclaim(void);
