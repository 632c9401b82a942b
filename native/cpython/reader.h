// Reads CPython's stacks from outside the process.
//
// A python_process may be used by many threads at once, except while it is freed. A python_reader, and
// whatever it returned, belongs to one thread.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

struct elf_image;
struct python_process;
struct python_reader;
struct python_await;

// The values of InterpreterStatus in perflat/recording/tables.py.
enum python_status { PYTHON_READABLE, PYTHON_UNKNOWN_VERSION, PYTHON_MEMORY_DENIED, PYTHON_REPLACED };

// Returns NULL unless `image` holds an interpreter. Call it for each executable mapping of a file until one
// is found. `load_bias` is added to the file's virtual addresses. The interpreter need not have started,
// and its data need not be mapped yet.
struct python_process *python_process_detect(pid_t pid, const struct elf_image *image, uint64_t load_bias);
struct python_process *python_process_fork(const struct python_process *parent, pid_t child_pid);
void python_process_free(struct python_process *process);

// The status can become PYTHON_MEMORY_DENIED with a read: write a new INTERPRETERS row then.
uint32_t python_process_version(const struct python_process *process); // PY_VERSION_HEX, or 0.
enum python_status python_process_status(const struct python_process *process);

// Whether a thread blocked on this futex is waiting for a GIL. Makes no system call.
bool python_is_gil_futex(struct python_process *process, uint64_t futex_address);

#define PYTHON_CODE_CALLS_FORK 1u // CodeFlag.CALLS_FORK

// The values of LabelKind.
enum python_label_kind { PYTHON_LABEL_IMPORT, PYTHON_LABEL_MODEL, PYTHON_LABEL_LAYER };

// What a call of a function is busy with, as in CODE_LABELS. These strings are terminated.
struct python_label {
    enum python_label_kind kind;
    const char *text, *pattern;
};

// The strings are UTF-8 (a path may hold other bytes), not terminated, and valid during the callback only.
struct python_code {
    const char *name, *file;
    uint32_t name_size, file_size, first_line, flags;
    const struct python_label *label; // Mostly NULL.
};

// Returns the same id for equal contents. Runs on the reader's thread, when that reader meets a new code object.
typedef uint32_t python_intern_code(void *context, const struct python_code *code);

struct python_reader *python_reader_new(python_intern_code *intern, void *context);
void python_reader_free(struct python_reader *reader);

#define PYTHON_MAX_FRAMES 1024

struct python_frame {
    uint32_t code; // 0 stands for frames that were left out: write Marker.DEPTH_CUT.
    uint32_t line;
    // An address inside the C frame of the evaluation loop that runs this frame, or 0 if that is unknown
    // (3.9). Frames that share one loop have the same value. That loop is the native
    // frame for which sp <= c_stack_address < CFA.
    uint64_t c_stack_address;
};

struct python_stack {
    const struct python_frame *frames; // Innermost first. Valid until the reader's next call.
    uint32_t depth;
    bool holds_gil; // On a free-threaded build: is attached.
    bool is_collecting; // It holds the GIL while its interpreter collects garbage.
};

enum python_result {
    PYTHON_NO_FRAMES, // Not a Python thread, none of its frames is running, or an unknown version.
    PYTHON_FRAMES,
    PYTHON_UNREADABLE, // A Python thread whose frames made no sense: write Marker.PYTHON_UNREADABLE.
};

// `tid` is the id that the helper's own PID namespace gives the thread.
enum python_result python_read_stack(struct python_reader *reader, struct python_process *process, pid_t tid,
                                     struct python_stack *stack);

// Where frames have no c_stack_address, each Python frame has an evaluation loop of its own, and a native
// frame is such a loop if its address is in this range of the process. Pair them from the innermost. If the
// range is empty, or loops run out, put the remaining Python frames on the root side of the native frames.
void python_eval_range(const struct python_process *process, uint64_t *start, uint64_t *end);

// Event loops. Straight after python_read_stack gave the frames of a BLOCKED thread, call python_await_begin.
// It returns NULL at once unless the thread waits in an event loop; otherwise it notes the pending tasks.
struct python_await *python_await_begin(struct python_reader *reader, struct python_process *process, pid_t tid);

// Call it soon after that block has ended (the next scan will do), with the time of the switch-in. Pass 0 if
// the recording ends first. If it returns true, write `stack` as the AWAITING sample, with Reason.SLEEP if
// `*is_timer` and else the BLOCKED sample's reason. `process` may be NULL if it has ended. Frees `await`.
bool python_await_end(struct python_reader *reader, struct python_process *process, struct python_await *await,
                      uint64_t resumed_ns, struct python_stack *stack, bool *is_timer);

// How many waits this reader left with the event loop because it had too many tasks to look at.
uint64_t python_awaits_over_limit(const struct python_reader *reader);
