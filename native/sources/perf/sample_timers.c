#include "sources/perf/sample_timers.h"

#include <stdlib.h>
#include <sys/ioctl.h>

#include "output/format.h"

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

static void remember(struct sample_timers *timers, struct remembered_period period) {
    timers->remembered[period.tid % REMEMBERED_TIMERS] = period;
}

static struct remembered_period recall(const struct sample_timers *timers, uint32_t tid) {
    struct remembered_period found = timers->remembered[tid % REMEMBERED_TIMERS];
    return found.tid == tid ? found : (struct remembered_period){tid, timers->usual_period_ns, 0};
}

uint64_t sample_timers_note(struct sample_timers *timers, const struct perf_record *sample, bool is_in_pool) {
    pthread_mutex_lock(&timers->lock);
    struct own_timer *timer = find_own(timers, sample);
    // A sample gives the period that its timer began with.
    uint64_t period_ns = timer ? timer->period_ns : sample->sample.period;
    uint64_t restart_ns = recall(timers, sample->tid).restart_ns;
    remember(timers, (struct remembered_period){sample->tid, period_ns, 0});
    if (!timer) {
        timers->fixed_samples++;
        timers->bias_prone_samples += is_in_pool || period_ns != timers->usual_period_ns;
    }
    pthread_mutex_unlock(&timers->lock);
    return period_ns + restart_ns;
}

uint64_t sample_timers_note_missed(struct sample_timers *timers, uint32_t tid) {
    struct remembered_period ended = recall(timers, tid);
    remember(timers, (struct remembered_period){tid, ended.period_ns, 0});
    timers->missed_samples++;
    return ended.period_ns + ended.restart_ns;
}

void sample_timers_draw(struct sample_timers *timers, const struct perf_record *sample, uint64_t ran_ns) {
    uint64_t usual_ns = timers->usual_period_ns;
    if (ran_ns > usual_ns / 4)
        return;
    // Within a quarter of the usual one.
    uint64_t period_ns = usual_ns * 3 / 4 + mix_hash(mix_hash(0, sample->time_ns), sample->tid) % (usual_ns / 2);
    uint64_t rest_ns = period_ns - ran_ns;
    pthread_mutex_lock(&timers->lock);
    struct own_timer *timer = find_own(timers, sample);
    if (timer && ioctl(timer->fd, PERF_EVENT_IOC_PERIOD, &rest_ns) == 0) {
        timer->period_ns = rest_ns;
        remember(timers, (struct remembered_period){sample->tid, rest_ns, ran_ns});
    }
    pthread_mutex_unlock(&timers->lock);
}

uint64_t sample_timers_period_ns(const struct sample_timers *timers, uint32_t tid) {
    struct remembered_period current = recall(timers, tid);
    return current.period_ns + current.restart_ns;
}

int8_t sample_timers_stretch(const struct sample_timers *timers, uint64_t period_ns) {
    uint64_t steps = (period_ns * STRETCH_STEPS + timers->usual_period_ns / 2) / timers->usual_period_ns;
    return (int8_t)((int64_t)steps - STRETCH_STEPS);
}
