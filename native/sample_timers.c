#include "sample_timers.h"

#include <stdlib.h>
#include <sys/ioctl.h>

#include "format.h"

struct own_timer {
    uint64_t id;
    int fd;
    uint64_t period_ns;
    uint64_t restart_ns; // Setting a period restarts it, so the first one is longer by what had passed.
};

void sample_timers_add(struct sample_timers *timers, int fd) {
    struct own_timer timer = {.fd = fd, .period_ns = timers->usual_period_ns};
    pthread_mutex_lock(&timers->lock);
    if (ioctl(fd, PERF_EVENT_IOC_ID, &timer.id) == 0)
        buffer_append(&timers->own, &timer, sizeof timer);
    pthread_mutex_unlock(&timers->lock);
}

void sample_timers_clear(struct sample_timers *timers) {
    pthread_mutex_lock(&timers->lock);
    buffer_free(&timers->own);
    pthread_mutex_unlock(&timers->lock);
}

static int compare_id(const void *id, const void *timer) {
    uint64_t wanted = *(const uint64_t *)id, found = ((const struct own_timer *)timer)->id;
    return (wanted > found) - (wanted < found);
}

// By id and not by thread, since threads that take turns on a CPU can swap timers.
static struct own_timer *find_own(const struct sample_timers *timers, const struct perf_record *sample) {
    if (!timers->own.size)
        return NULL;
    size_t item_bytes = sizeof(struct own_timer);
    return bsearch(&sample->stream_id, timers->own.bytes, timers->own.size / item_bytes, item_bytes, compare_id);
}

static void remember(struct sample_timers *timers, uint32_t tid, uint64_t period_ns) {
    timers->remembered[tid % REMEMBERED_TIMERS].tid = tid;
    timers->remembered[tid % REMEMBERED_TIMERS].period_ns = period_ns;
}

uint64_t sample_timers_note(struct sample_timers *timers, const struct perf_record *sample) {
    pthread_mutex_lock(&timers->lock);
    struct own_timer *timer = find_own(timers, sample);
    // A sample gives the period that its timer began with.
    uint64_t period_ns = timer ? timer->period_ns : sample->sample.period;
    remember(timers, sample->tid, period_ns);
    if (timer) {
        period_ns += timer->restart_ns;
        timer->restart_ns = 0;
    }
    pthread_mutex_unlock(&timers->lock);
    return period_ns;
}

static bool set_period(struct own_timer *timer, uint64_t period_ns, uint64_t ran_ns) {
    if (period_ns == timer->period_ns || ioctl(timer->fd, PERF_EVENT_IOC_PERIOD, &period_ns) != 0)
        return false;
    timer->period_ns = period_ns;
    timer->restart_ns = ran_ns;
    return true;
}

void sample_timers_choose(struct sample_timers *timers, const struct perf_record *sample, uint64_t ran_ns,
                          enum company company) {
    uint64_t period_ns = timers->usual_period_ns;
    if (ran_ns > period_ns / 4)
        return;
    if (company != COMPANY_NONE) // Within a quarter of the usual one.
        period_ns = period_ns * 3 / 4 + mix_hash(mix_hash(0, sample->time_ns), sample->tid) % (period_ns / 2) - ran_ns;
    pthread_mutex_lock(&timers->lock);
    struct own_timer *timer = find_own(timers, sample);
    if (timer && set_period(timer, period_ns, ran_ns))
        remember(timers, sample->tid, period_ns + ran_ns);
    if (!timer && company == COMPANY_POOL)
        timers->inherited_pool_samples++;
    pthread_mutex_unlock(&timers->lock);
}

uint64_t sample_timers_period_ns(const struct sample_timers *timers, uint32_t tid) {
    size_t slot = tid % REMEMBERED_TIMERS;
    return timers->remembered[slot].tid == tid ? timers->remembered[slot].period_ns : timers->usual_period_ns;
}

int8_t sample_timers_stretch(const struct sample_timers *timers, uint64_t period_ns) {
    uint64_t steps = (period_ns * STRETCH_STEPS + timers->usual_period_ns / 2) / timers->usual_period_ns;
    return (int8_t)((int64_t)steps - STRETCH_STEPS);
}
