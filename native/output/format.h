// The records of a recording. perflat/recording/tables.py is the twin of this file, and says what they mean.
#pragma once

#include <stdint.h>

#define PACKED __attribute__((packed))
#define NO_CPU 0xFFFF

struct PACKED chunk_header {
    char tag[4];
    uint16_t record_bytes; // 0 marks a JSON document.
    uint16_t flags;
    uint32_t stored_bytes, raw_bytes, checksum;
};

struct PACKED text_ref {
    uint32_t offset, length;
};

enum sample_source {
    SOURCE_TIMER,
    SOURCE_MISSED_TICK,
    SOURCE_BLOCKED,
    SOURCE_CALLER,
    SOURCE_AWAITING,
    SOURCE_POLLED,
};

enum sample_flag { SAMPLE_HOLDS_GIL = 1, SAMPLE_LATE = 2 };

enum wait_reason {
    REASON_NONE,
    REASON_OTHER,
    REASON_SLEEP,
    REASON_FILE,
    REASON_SOCKET,
    REASON_PIPE,
    REASON_CHILD,
    REASON_LOCK,
    REASON_GIL,
    REASON_GPU,
};

#define STRETCH_STEPS 256

struct PACKED sample_record {
    uint64_t time_ns;
    uint32_t tid, stack, subject;
    uint16_t cpu, delay_us;
    uint8_t source, flags, reason;
    int8_t stretch;
};

enum switch_event { SWITCH_IN, SWITCH_OUT_BLOCKED, SWITCH_OUT_PREEMPTED, SWITCH_LOST };

struct PACKED switch_record {
    uint64_t time_ns;
    uint32_t tid;
    uint16_t cpu;
    uint8_t event, spare;
};

struct PACKED displacement_record {
    uint64_t time_ns;
    uint32_t tid, duration_ns;
};

struct PACKED schedstat_record {
    uint64_t time_ns, run_ns, queued_ns;
    uint32_t tid;
};

enum task_event { TASK_FORK, TASK_EXIT, TASK_RENAME, TASK_EXEC, TASK_PRESENT };

struct PACKED task_record {
    uint64_t time_ns;
    uint32_t pid, tid, parent_tid, event;
    char name[16];
};

enum node_type { NODE_NATIVE, NODE_NATIVE_RETURN, NODE_KERNEL, NODE_PYTHON, NODE_MARKER };
enum marker { MARKER_NATIVE_GAP, MARKER_DEPTH_CUT, MARKER_PYTHON_UNREADABLE };

struct PACKED node_record {
    uint64_t address;
    uint32_t parent, owner;
    uint8_t type;
};

enum module_type { MODULE_FILE, MODULE_VDSO, MODULE_ANONYMOUS, MODULE_GONE };

struct PACKED module_record {
    struct text_ref path;
    uint64_t inode, size_bytes, mtime_ns;
    uint32_t pid, type;
};

struct PACKED jit_code_record {
    uint64_t address;
    uint32_t module;
    uint8_t before[4], instruction[16];
};

enum code_flag { CODE_CALLS_FORK = 1 };

struct PACKED code_record {
    struct text_ref name, file;
    uint32_t first_line, flags;
};

enum interpreter_status { INTERPRETER_READABLE, INTERPRETER_UNKNOWN_VERSION, INTERPRETER_MEMORY_DENIED };

struct PACKED interpreter_record {
    uint32_t pid, module, version, status;
};
