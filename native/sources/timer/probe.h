// Tries, in a child process, what the library would do in the target.
#pragma once

#include <stdint.h>

// The time between two of the scheduler's ticks.
uint64_t timer_tick_ns(void);

// Returns NULL if sampling on a CPU-time timer is safe here. Otherwise the step that failed, with errno set:
// "calls", if one that the library needs is denied, or "interrupts", if the signal can cut a system call short.
const char *timer_probe(void);
