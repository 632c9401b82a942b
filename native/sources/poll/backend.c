// Records by scans alone, at the sampling rate.
#include "sources/poll/scan.h"

static pthread_t poller;
static struct wakeup stop_request;

static void *run(void *unused) {
    request_short_slice();
    uint64_t due_ns = now_ns();
    for (; !wakeup_wait_until(&stop_request, due_ns); due_ns = scan_next_ns(due_ns))
        scan_run(now_ns(), false);
    return unused;
}

static const char *prepare(struct recording_plan *plan) {
    scan_prepare(plan, NULL);
    return NULL;
}

static uint64_t start(void) {
    uint64_t start_ns = scan_start();
    scan_run(start_ns, false);
    poller = start_thread(run, NULL);
    return start_ns;
}

static void stop(void) {
    wakeup_send(&stop_request);
    pthread_join(poller, NULL);
    scan_run(now_ns(), false);
    scan_finish();
}

static unsigned capabilities(void) { return CAPABILITY_THREAD_STATES; }

static void set_period(uint64_t longer_ns) {
    scan_set_period(longer_ns);
    writer_add(TABLE_RATES, &(struct rate_record){now_ns(), longer_ns, longer_ns});
}

const struct backend poll_backend = {
    "poll", prepare, start, scan_start_sampling, tasks_expire, stop, capabilities, set_period};
