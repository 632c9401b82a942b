// The periods of the sampling timers on one CPU.
//
// A sample holds up a pool at its barrier in some phases of a loop and not in others. After a fixed period the
// next sample would then favour some phases, by several points. So while threads work side by side, each period
// is drawn at random. The kernel allows that only for timers that we opened (see timer_renewal.h). A new thread
// keeps the period that it inherits.
#pragma once

#include "perf_record.h"
#include "support.h"

#define REMEMBERED_TIMERS 64

struct sample_timers {
    uint64_t usual_period_ns;
    pthread_mutex_t lock;
    struct buffer own; // Those whose period may vary, by rising id.
    _Atomic uint64_t inherited_pool_samples; // Samples of a pool's threads by other timers than those.
    struct {
        uint32_t tid;
        uint64_t period_ns;
    } remembered[REMEMBERED_TIMERS];
};

void sample_timers_add(struct sample_timers *timers, int fd);
// Call it before their descriptors are closed.
void sample_timers_clear(struct sample_timers *timers);

// The rest is for the CPU's reader only.

enum company {
    COMPANY_NONE,
    COMPANY_ANY,  // The last sample of this process was of another thread.
    COMPANY_POOL, // And this thread looks like a member of a native pool.
};

// Returns the period that ended with this sample.
uint64_t sample_timers_note(struct sample_timers *timers, const struct perf_record *sample);
// Chooses the next period of the timer just noted. Its thread ran for `ran_ns` more, and stands still.
void sample_timers_choose(struct sample_timers *timers, const struct perf_record *sample, uint64_t ran_ns,
                          enum company company);
// The period that the thread is in, as far as is known.
uint64_t sample_timers_period_ns(const struct sample_timers *timers, uint32_t tid);

// A period as a SAMPLES row holds it.
int8_t sample_timers_stretch(const struct sample_timers *timers, uint64_t period_ns);
