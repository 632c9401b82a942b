// How the sampling rate falls as a recording grows.
//
// The period doubles whenever the recording's length has. Each doubling then adds as many samples as the last,
// so the margin of error never rises above what it was when the rate first fell.
#pragma once

#include "base/support.h"

// The period that is due at this age of the recording. A `full_rate_ns` of 0 pins it.
static inline uint64_t due_period_ns(uint64_t first_period_ns, uint64_t full_rate_ns, uint64_t age_ns) {
    const uint64_t most_times = 12;
    uint64_t times = 1;
    while (full_rate_ns && times < most_times && age_ns / times >= full_rate_ns)
        times *= 2;
    return first_period_ns * MIN(times, most_times);
}
