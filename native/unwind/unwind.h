// Native stack unwinding, as a pure function of registers, memory and code. All three may be garbage.
#pragma once

#include "unwind/arch.h"
#include "unwind/elf_image.h"

// One executable mapping of the target.
struct unwind_mapping {
    uint64_t start, end;
    uint64_t file_offset;          // Of `start`. For code without a file, give `start`.
    const struct elf_image *image; // NULL where there is none: JIT code, or an unreadable file.
    uint32_t module;               // The caller's own tag, copied to the frames.
};

struct unwind_target {
    // A copy of the stack, normally from the sp upwards. It may be empty.
    const void *stack;
    uint64_t stack_address, stack_size;
    // Reads what the copy lacks, all or nothing: more of the stack, or a few bytes of JIT code. May be NULL.
    // Refuse stack addresses once the thread may have moved on.
    bool (*read_memory)(void *context, uint64_t address, void *buffer, size_t size);
    // False unless `address` is in an executable mapping. It is also asked about words that are no address.
    bool (*find_mapping)(void *context, uint64_t address, struct unwind_mapping *mapping);
    void *context;
};

struct unwind_frame {
    uint64_t pc;
    uint64_t file_offset; // Of `pc`. Where the first frame is in no mapping, it is `pc`, with module 0.
    uint64_t sp, cfa;     // The frame's locals lie in [sp, cfa). `cfa` is 0 where no caller was found.
    uint32_t module;
    bool is_return_address; // False for the first frame, and for one that a signal interrupted.
};

enum unwind_end {
    UNWIND_ROOT,        // The last frame is the thread's outermost.
    UNWIND_CUT,         // The last frame's caller could not be found.
    UNWIND_DEPTH_LIMIT, // There are more frames than `capacity`.
};

struct unwind_result {
    size_t frame_count; // At least 1.
    enum unwind_end end;
};

// Compact rules by code address, of a fixed size. One per thread. It stays valid when images are closed.
struct unwind_cache;
struct unwind_cache *unwind_cache_new(void); // NULL if out of memory.
void unwind_cache_free(struct unwind_cache *cache);

// Fills `frames`, innermost first. `capacity` is at least 1.
struct unwind_result unwind_stack(struct unwind_cache *cache, const struct unwind_target *target,
                                  const struct registers *registers, struct unwind_frame *frames,
                                  size_t capacity);
