// Gives every thread sampling timers of its own once a fixed period might mislead, so that it can vary.
//
// Inherited timers can be closed only all together. So the new ones are opened first, switched off, and take
// over in a later round if no thread has appeared that might lack them. For the helper's main thread only.
#pragma once

#include "sources/perf/perf_events.h"

// One round. Call it inside an epoch, at intervals longer than a fork takes.
void timer_renewal_advance(struct perf_events *events);
