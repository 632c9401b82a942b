#include "python_reader_state.h"

struct python_await *python_await_begin(struct python_reader *reader, struct python_process *process, pid_t tid)
{
    (void)reader, (void)process, (void)tid;
    return NULL;
}

bool python_await_end(struct python_reader *reader, struct python_process *process, struct python_await *await,
    uint64_t resumed_ns, struct python_stack *stack, bool *is_timer)
{
    (void)reader, (void)process, (void)await, (void)resumed_ns, (void)stack, (void)is_timer;
    return false;
}

uint64_t python_awaits_over_limit(const struct python_reader *reader)
{
    return reader->awaits_over_limit;
}
