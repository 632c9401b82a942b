// Where one CPython version keeps what we read. A field is a byte offset into the struct that its first word
// names, unless its comment says otherwise. It is 0 in versions that lack it.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define PYTHON_MAX_PUBLISHED 32

struct python_layout {
    uint8_t minor;
    bool free_threaded;

    uint32_t runtime_interpreters, runtime_next_id, runtime_gil;
    uint32_t interpreter_next, interpreter_threads, interpreter_last_thread_id;
    uint32_t interpreter_gil, interpreter_modules; // Pointers to the GIL and to sys.modules.
    uint32_t interpreter_gc, gc_collecting;
    uint32_t gil_holder, gil_locked;
    uint32_t gil_waits; // Two conditions and two mutexes start here.

    uint32_t thread_next, thread_interpreter, thread_id, thread_pthread, thread_tid;
    uint32_t thread_gilstate_count; // Zero in a state that its thread has not taken over yet.
    uint32_t thread_attached, thread_frame, thread_cframe;
    uint32_t thread_loop_hook; // A method of the running event loop, set for asynchronous generators.
    uint32_t thread_loop, thread_tasks;

    // A cframe, or from 3.12 a shim frame, lies on the C stack of each evaluation loop.
    uint32_t cframe_frame, cframe_previous;
    uint32_t first_shim_owner; // A value of frame_owner.

    uint32_t frame_previous, frame_code, frame_globals, frame_is_entry, frame_owner, frame_locals;
    uint32_t frame_instruction;   // A count of bytes in 3.9, of code units in 3.10, and then a pointer.
    uint32_t frame_bytecode_copy; // Which thread's copy of the bytecode that pointer is in.
    uint32_t frame_stack_base, frame_stack_top;
    uint32_t generator_frame; // A pointer up to 3.10, and then the frame itself.

    uint32_t code_size; // From 3.11 the bytecode starts here.
    uint32_t code_name, code_file, code_first_line, code_lines, code_flags, code_names;
    uint32_t code_first_traceable, code_bytecode_copies;
    uint32_t return_opcode, return_constant_opcode; // Values.

    uint32_t object_type;
    uint32_t object_body;         // The first member after the header: a length, or a float's value.
    uint32_t managed_dict_before; // Counted backwards from the object.
    uint32_t type_name, type_size, type_flags, type_base, type_dict_offset, type_shared_keys;
    uint32_t text_state, text_ascii, text_compact;
    uint32_t bytes_data, tuple_items, list_items, set_mask, set_table, method_self, module_dict;
    uint32_t dict_keys, dict_values, values_items;
    uint32_t keys_log2_index_bytes, keys_kind, keys_count, keys_indices;

    // From 3.13 a process publishes some offsets itself, at `position` in _PyRuntime.
    struct python_published {
        uint16_t field, position;
    } published[PYTHON_MAX_PUBLISHED];
};

// Ends with an entry of zeros.
extern const struct python_layout python_layouts[];

static inline uint64_t python_word(const uint8_t *bytes, size_t offset) {
    uint64_t value;
    memcpy(&value, bytes + offset, sizeof value);
    return value;
}

static inline int32_t python_int(const uint8_t *bytes, size_t offset) {
    int32_t value;
    memcpy(&value, bytes + offset, sizeof value);
    return value;
}

// From 3.14 the low bits of a reference in a frame are tags.
static inline uint64_t python_untagged(uint64_t reference) {
    return reference & ~UINT64_C(3);
}
