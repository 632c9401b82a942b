// Writes the events of regions into the spool, in a third of the time that Python takes for it.
// perflat/probes/regions/events.py loads it, and does the same in Python where it cannot. The GIL guards all state.

#include <pthread.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <sys/types.h>
#include <time.h>
#include <unistd.h>

// The little of CPython's stable ABI that this needs, so that one build without headers serves every version.
typedef struct python_object python_object;
struct python_method {
    const char *name;
    python_object *(*function)(python_object *, python_object *const *, ssize_t);
    int flags;
    const char *documentation;
};
enum { METH_FASTCALL = 0x80 };
python_object *PyBool_FromLong(long);
python_object *PyCFunction_NewEx(struct python_method *, python_object *, python_object *);
unsigned long PyLong_AsUnsignedLongMask(python_object *);
void Py_DecRef(python_object *);
void Py_IncRef(python_object *);

// A row of EVENTS in perflat/recording/events.py.
struct event {
    uint64_t time_ns, subject, link, name;
    uint32_t tid;
    uint8_t spare[3], kind;
};

static python_object *segment;  // Keeps the memory mapped.
static struct event *next, *end;
static _Thread_local uint32_t tid;

// emit(kind, subject, link, name_id), all of them ints. Returns True if there was no room.
static python_object *emit(python_object *self, python_object *const *arguments, ssize_t count) {
    (void)self;
    if (next == end || count != 4) return PyBool_FromLong(1);
    if (!tid) tid = (uint32_t)syscall(SYS_gettid);
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    struct event *row = next++;
    row->time_ns = (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
    row->subject = PyLong_AsUnsignedLongMask(arguments[1]);
    row->link = PyLong_AsUnsignedLongMask(arguments[2]);
    row->name = PyLong_AsUnsignedLongMask(arguments[3]);
    row->tid = tid;
    __atomic_store_n(&row->kind, (uint8_t)PyLong_AsUnsignedLongMask(arguments[0]), __ATOMIC_RELEASE);
    return PyBool_FromLong(0);
}

static void leave_parents_segment(void) {
    next = end;
    tid = 0;
}

python_object *perflat_emit_function(void) {
    static struct python_method method = {"emit", emit, METH_FASTCALL, 0};
    pthread_atfork(0, 0, leave_parents_segment);
    return PyCFunction_NewEx(&method, 0, 0);
}

void perflat_use_segment(python_object *owner, struct event *memory, size_t size_bytes) {
    python_object *previous = segment;
    Py_IncRef(owner);
    segment = owner;
    next = memory;
    end = memory ? memory + size_bytes / sizeof *memory : memory;
    Py_DecRef(previous);  // Last, since unmapping lets other threads run.
}
