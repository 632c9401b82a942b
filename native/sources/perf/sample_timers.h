// The periods of the sampling timers on one CPU.
//
// An expiry can delay a loop more in one phase than in another: where it holds up a pool at a barrier, or gives a
// sample in user code and none in the kernel. After a fixed period, the next one would then favour some phases
// by up to 20 points. So periods are drawn at random, which the kernel allows only for timers that we opened
// (see timer_renewal.h). A new thread keeps the period that it inherits.
#pragma once

#include "base/support.h"
#include "sources/perf/perf_record.h"

#define REMEMBERED_TIMERS 64

struct remembered_period {
    uint32_t tid, generation;
    uint64_t period_ns;
    uint64_t restart_ns; // Setting a period restarts it, so the first one is longer by what had passed.
};

struct sample_timers {
    _Atomic uint64_t usual_period_ns;
    _Atomic uint32_t generation; // Grows whenever the timers are replaced.
    _Atomic bool is_varied;
    pthread_mutex_t lock;
    struct buffer own; // Those whose period may vary, by rising id.
    struct {
        uint32_t expiries;
        uint32_t fixed;      // Samples by other timers than our own.
        uint32_t bias_prone; // The ones among them of a pool's threads, or at an unusual period.
        uint32_t missed;
    } lately;
    struct remembered_period remembered[REMEMBERED_TIMERS];
};

// Call it before the old timers' descriptors are closed.
void sample_timers_reset(struct sample_timers *timers, uint64_t usual_period_ns);
// From now on this timer's period varies.
void sample_timers_add(struct sample_timers *timers, int fd);

// The rest is for the CPU's reader only.

// Returns the period that ended with this sample.
uint64_t sample_timers_note(struct sample_timers *timers, const struct perf_record *sample, bool is_in_pool);
// The same for an expiry that gave no sample.
uint64_t sample_timers_note_missed(struct sample_timers *timers, uint32_t tid);
// How many of the latest samples a fixed period may have biased, once they are enough to act on. Each counts once.
uint32_t sample_timers_take_biased(struct sample_timers *timers);
// Draws the next period of the timer just noted. Its thread ran for `ran_ns` more, and stands still.
void sample_timers_draw(struct sample_timers *timers, const struct perf_record *sample, uint64_t ran_ns);
// The period that the thread is in. If that is unknown, the longest that it may be.
uint64_t sample_timers_period_ns(const struct sample_timers *timers, uint32_t tid);

// A period as a SAMPLES row holds it.
int8_t sample_timers_stretch(const struct sample_timers *timers, uint64_t period_ns);
