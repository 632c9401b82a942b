// One reader's cache of code objects, which turns a frame's raw members into a function and a line.
#pragma once

#include "cpython/lines.h"
#include "cpython/objects.h"

// The functions that say what an event loop is doing, and those whose first argument gives a label.
enum python_role {
    PYTHON_ROLE_NONE,
    PYTHON_ROLE_SELECT,
    PYTHON_ROLE_RUN_ONCE,
    PYTHON_ROLE_SLEEP,
    PYTHON_ROLE_SYNCHRONISE, // A queue or a lock: another task must run first.
    PYTHON_ROLE_WAIT_FOR_TASKS,
    PYTHON_ROLE_TRIO_RUN,
    PYTHON_ROLE_TRIO_POLL,
    PYTHON_ROLE_TRIO_TRAP, // Every suspended task ends in these.
    PYTHON_ROLE_TRIO_CORE, // Outermost, a task of trio's own. Innermost, a nursery's wait.
    PYTHON_ROLE_GEVENT_HUB,
    PYTHON_ROLE_EVENTLET_POLL,
    PYTHON_ROLE_IMPORT,
    PYTHON_ROLE_CALL_LAYER,
};

#define PYTHON_CODE_PROBES 3

struct python_cached_code {
    struct python_cached_code *next;
    uint64_t address;
    uint32_t process_serial;

    uint32_t id; // 0 if there is no code object at the address.
    uint32_t unit_count, first_traceable_unit;
    bool is_resumable; // A generator or coroutine.
    enum python_role role;
    struct python_lines lines;
    uint8_t *returns; // A bit for each code unit: is it a return instruction? From 3.11.
    struct python_bytecode_copy {
        uint32_t index;
        uint64_t address;
    } copies[4];

    // How we notice that another code object has taken the address.
    struct python_probe {
        uint64_t address;
        uint32_t size;
    } probes[PYTHON_CODE_PROBES];
    uint64_t digest, globals;
    uint64_t loaded_ns, checked_ns, trusted_until_ns;
    bool was_reused;
};

#define PYTHON_CODE_BUCKETS 4096

struct python_codes {
    python_intern_code *intern;
    void *intern_context;
    size_t bytes_used;
    struct python_cached_code *buckets[PYTHON_CODE_BUCKETS];
};

// A frame as it lay in the target, and what its code object makes of it.
struct python_raw_frame {
    uint64_t address, code_address, globals, instruction;
    uint64_t c_stack_address, first_local;
    uint32_t bytecode_copy;

    struct python_cached_code *code; // Valid until the next python_codes_resolve.
    uint32_t code_id, line;
    bool is_starting;  // Python's own tracebacks leave such a frame out.
    bool is_returning; // It may equally be the remains of a frame that has returned.
};

void python_codes_clear(struct python_codes *codes);

// The number of bytes of a frame that python_parse_frame needs.
size_t python_frame_bytes(const struct python_layout *layout);
struct python_raw_frame python_parse_frame(const struct python_layout *layout, uint64_t address, const uint8_t *bytes);

// The id of a function that python_codes_resolve has given, together with a label. 0 if it is gone.
uint32_t python_codes_intern_labelled(struct python_codes *codes, struct python_heap *heap,
                                      const struct python_cached_code *code, const struct python_label *label);

// Fills in the second part of each frame. False if one of them is no frame of a live code object.
bool python_codes_resolve(struct python_codes *codes, struct python_heap *heap, struct python_raw_frame *frames,
                          size_t count, uint64_t now_ns);
