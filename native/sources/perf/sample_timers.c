#include "sources/perf/sample_timers.h"

#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>

#include "output/format.h"

#define LEAST_SAMPLES 8
#define LATE_EXPIRIES 256 // What `lately` counts over.
#define MIXED_RATIO 4     // Expiries in user code and in the kernel are mixed if neither outnumbers the other by more.

struct own_timer {
    uint64_t id;
    int fd;
    uint64_t period_ns;
};

void sample_timers_add(struct sample_timers *timers, int fd) {
    struct own_timer timer = {.fd = fd, .period_ns = timers->usual_period_ns};
    pthread_mutex_lock(&timers->lock);
    if (ioctl(fd, PERF_EVENT_IOC_ID, &timer.id) == 0)
        buffer_append(&timers->own, &timer, sizeof timer);
    timers->is_varied = true;
    pthread_mutex_unlock(&timers->lock);
}

void sample_timers_reset(struct sample_timers *timers, uint64_t usual_period_ns) {
    pthread_mutex_lock(&timers->lock);
    buffer_free(&timers->own);
    timers->usual_period_ns = usual_period_ns;
    timers->generation++;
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

static void remember(struct sample_timers *timers, uint32_t tid, uint64_t period_ns, uint64_t restart_ns) {
    timers->remembered[tid % REMEMBERED_TIMERS] =
        (struct remembered_period){tid, timers->generation, period_ns, restart_ns};
}

static struct remembered_period recall(const struct sample_timers *timers, uint32_t tid) {
    struct remembered_period found = timers->remembered[tid % REMEMBERED_TIMERS];
    if (found.tid == tid && found.generation == timers->generation)
        return found;
    return (struct remembered_period){.period_ns = timers->usual_period_ns * (timers->is_varied ? 3 : 2) / 2};
}

uint64_t sample_timers_note(struct sample_timers *timers, const struct perf_record *sample, bool is_in_pool) {
    pthread_mutex_lock(&timers->lock);
    struct own_timer *timer = find_own(timers, sample);
    // A sample gives the period that its timer began with.
    uint64_t period_ns = timer ? timer->period_ns : sample->sample.period;
    uint64_t restart_ns = recall(timers, sample->tid).restart_ns;
    remember(timers, sample->tid, period_ns, 0);
    timers->lately.expiries++;
    timers->lately.fixed += !timer;
    timers->lately.bias_prone += !timer && (is_in_pool || (timers->is_varied && period_ns != timers->usual_period_ns));
    pthread_mutex_unlock(&timers->lock);
    return period_ns + restart_ns;
}

uint64_t sample_timers_note_missed(struct sample_timers *timers, uint32_t tid) {
    struct remembered_period ended = recall(timers, tid);
    remember(timers, tid, ended.period_ns, 0);
    timers->lately.expiries++;
    timers->lately.missed++;
    return ended.period_ns + ended.restart_ns;
}

uint32_t sample_timers_take_biased(struct sample_timers *timers) {
    uint32_t fixed = timers->lately.fixed, missed = timers->lately.missed;
    bool is_mixed = MIN(fixed, missed) >= MAX(LEAST_SAMPLES, MAX(fixed, missed) / MIXED_RATIO);
    uint32_t count = is_mixed || timers->lately.bias_prone >= LEAST_SAMPLES ? timers->lately.expiries : 0;
    if (count || timers->lately.expiries >= LATE_EXPIRIES)
        memset(&timers->lately, 0, sizeof timers->lately);
    return count;
}

void sample_timers_draw(struct sample_timers *timers, const struct perf_record *sample, uint64_t ran_ns) {
    uint64_t usual_ns = timers->usual_period_ns;
    if (!timers->is_varied || ran_ns > usual_ns / 4)
        return;
    // The range is a whole period wide. Half of that leaves a loop of about one period 2 to 5 points off.
    uint64_t period_ns = usual_ns / 2 + mix_hash(mix_hash(0, sample->time_ns), sample->tid) % usual_ns;
    uint64_t rest_ns = period_ns - ran_ns;
    pthread_mutex_lock(&timers->lock);
    struct own_timer *timer = find_own(timers, sample);
    if (timer && ioctl(timer->fd, PERF_EVENT_IOC_PERIOD, &rest_ns) == 0) {
        timer->period_ns = rest_ns;
        remember(timers, sample->tid, rest_ns, ran_ns);
    }
    pthread_mutex_unlock(&timers->lock);
}

uint64_t sample_timers_period_ns(const struct sample_timers *timers, uint32_t tid) {
    struct remembered_period current = recall(timers, tid);
    return current.period_ns + current.restart_ns;
}

int8_t sample_timers_stretch(const struct sample_timers *timers, uint64_t period_ns) {
    uint64_t usual_ns = timers->usual_period_ns;
    int64_t stretch = (int64_t)((period_ns * STRETCH_STEPS + usual_ns / 2) / usual_ns) - STRETCH_STEPS;
    return (int8_t)MAX(MIN(stretch, INT8_MAX), INT8_MIN);
}
