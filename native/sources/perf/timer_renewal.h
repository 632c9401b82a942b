// Gives every thread new sampling timers: to change the period, or so that it can vary.
//
// The kernel lets us set the period only of timers that we opened, and inherited ones can be closed only all
// together. So new ones are opened for each thread, switched off, and then take over. That can take a second on
// a large host, so it has a thread of its own.
#pragma once

#include "sources/perf/perf_events.h"
#include "target/tasks.h"

// Call it once sampling has begun. Until timer_renewal_stop, nobody else may open, close or switch events.
void timer_renewal_start(struct perf_events *events);
void timer_renewal_stop(void);

// Call it now and then, as a renewal that has failed may succeed later.
void timer_renewal_set_period(uint64_t period_ns);

// Any thread may call the rest.
// Says that a fixed period may have biased this many samples.
void timer_renewal_vary(uint32_t sample_count);
// Says that a thread may lack timers, as when it was found only after a loss of records.
void timer_renewal_check_threads(void);
// A fork_observer.
void timer_renewal_inherit(struct thread *thread, const struct thread *creator, uint64_t time_ns);

// How many such samples were taken while the timers could not be renewed.
uint64_t timer_renewal_unvaried_samples(void);
