// A tflite::Profiler for `record --ops`, loaded into the target by perflat/probes/frameworks/litert_abi.py.
//
// Python could stand in for it through ctypes, but would wait for the GIL at every operator, and would swallow
// a Ctrl-C. One profiler serves all interpreters and is never freed. It writes only on a thread that has lent
// it a buffer.

#include <stdint.h>
#include <string.h>
#include <time.h>

// Of tflite::Profiler::EventType. A delegate reports its own operators under either of the last two.
enum { OPERATOR_EVENT = 2, DELEGATE_OPERATOR_EVENT = 4, DELEGATE_PROFILED_OPERATOR_EVENT = 8 };
enum origin { GRAPH_NODE, DELEGATE_TIMED, DELEGATE_REPORTED };

// An event that was reported afterwards ends at the time of the report, which is later than its true end.
struct event {
    uint64_t start_ns, end_ns;
    int32_t origin, node, subgraph;
    char tag[100];  // A copy: XNNPACK frees its own at once.
};

static _Thread_local struct event *events;
static _Thread_local uint32_t capacity, count;

void perflat_lend_buffer(struct event *buffer, uint32_t buffer_events) {
    events = buffer;
    capacity = buffer_events;
    count = 0;
}

// Returns the number of events that there were, which may be more than the buffer took.
uint32_t perflat_return_buffer(void) {
    uint32_t total = count;
    perflat_lend_buffer(0, 0);
    return total;
}

static uint64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

// Returns a handle, which is 0 for an event that was not kept.
static uint32_t keep(struct event event, const char *tag) {
    if (!events || !tag || ++count > capacity) return 0;
    memcpy(event.tag, tag, strnlen(tag, sizeof event.tag));
    events[count - 1] = event;
    return count;
}

static uint32_t begin_event(void *self, const char *tag, int type, int64_t node, int64_t subgraph) {
    (void)self;
    if (type != OPERATOR_EVENT && type != DELEGATE_OPERATOR_EVENT) return 0;
    enum origin origin = type == OPERATOR_EVENT ? GRAPH_NODE : DELEGATE_TIMED;
    return keep((struct event){now_ns(), 0, origin, (int32_t)node, (int32_t)subgraph, ""}, tag);
}

static void end_event(void *self, uint32_t handle) {
    (void)self;
    if (handle && handle <= count && handle <= capacity) events[handle - 1].end_ns = now_ns();
}

static void end_event_with_metadata(void *self, uint32_t handle, int64_t first, int64_t second) {
    (void)first, (void)second;
    end_event(self, handle);
}

static void add_event(void *self, const char *tag, int type, uint64_t micros, int64_t node, int64_t subgraph) {
    (void)self;
    if (type != DELEGATE_OPERATOR_EVENT && type != DELEGATE_PROFILED_OPERATOR_EVENT) return;
    uint64_t end_ns = now_ns(), start_ns = end_ns - micros * 1000;
    keep((struct event){start_ns, end_ns, DELEGATE_REPORTED, (int32_t)node, (int32_t)subgraph, ""}, tag);
}

static void add_event_with_data(void *self, const char *tag, int type, const void *data) {
    (void)self, (void)tag, (void)type, (void)data;
}

static void destroy(void *self) { (void)self; }

// The order of tflite::Profiler's virtual functions. litert_abi.py checks it against the loaded library.
typedef void (*method)(void);
static const method methods[] = {
    (method)destroy,   (method)destroy,   (method)begin_event,         (method)end_event_with_metadata,
    (method)end_event, (method)add_event, (method)add_event_with_data,
};

const method *const perflat_profiler = methods;
