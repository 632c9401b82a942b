// Recognises an interpreter by its file, and decides whether one of our layouts fits it.
#include "cpython/process.h"

#include <stdlib.h>

#include "unwind/elf_image.h"

#define DEBUG_OFFSETS_VERSION 8
#define DEBUG_OFFSETS_FREE_THREADED 16
#define RELEASE_CANDIDATE 0xC0
#define FINAL_RELEASE 0xF0

// Where each libc keeps the kernel's thread id in the struct that a pthread_t points to.
#if defined(__x86_64__)
enum { GLIBC_TID_OFFSET = 0x2D0, MUSL_TID_OFFSET = 0x30 };
#else
enum { GLIBC_TID_OFFSET = 0xD0, MUSL_TID_OFFSET = 0x20 };
#endif

static bool has_symbol(const struct elf_image *image, const char *name) {
    struct elf_range symbol;
    return elf_image_symbol(image, name, &symbol);
}

static const uint8_t *symbol_bytes(const struct elf_image *image, const char *name, size_t size) {
    struct elf_range symbol;
    return elf_image_symbol(image, name, &symbol) ? elf_image_at_address(image, symbol.address, size) : NULL;
}

static const uint8_t *section_bytes(const struct elf_image *image, const char *name, size_t *size) {
    struct elf_range section;
    if (!elf_image_section(image, name, &section))
        return NULL;
    *size = section.size;
    return elf_image_at_address(image, section.address, section.size);
}

// Before 3.11 the only record of the version is a string such as "3.9.18" or "3.10.0b1".
static uint32_t version_from_text(const struct elf_image *image, unsigned minor) {
    const char *prefix = minor == 10 ? "3.10." : minor == 9 ? "3.9." : minor == 8 ? "3.8." : "3.7.";
    uint32_t base = 3u << 24 | minor << 16;
    size_t size = 0;
    const uint8_t *at = section_bytes(image, ".rodata", &size), *end = at ? at + size : NULL;
    while (at && (at = memmem(at, (size_t)(end - at), prefix, strlen(prefix)))) {
        const uint8_t *digits = at += strlen(prefix);
        unsigned micro = 0;
        while (at < end && at < digits + 2 && *at >= '0' && *at <= '9')
            micro = micro * 10 + (*at++ - '0');
        if (at == digits || at == end)
            continue;
        if (*at == '\0' || *at == '+')
            return base | micro << 8 | FINAL_RELEASE;
        if (micro == 0 && (*at == 'a' || *at == 'b' || *at == 'r'))
            return base | (*at == 'a' ? 0xA0 : *at == 'b' ? 0xB0 : RELEASE_CANDIDATE);
    }
    return base | FINAL_RELEASE;
}

static const uint8_t *debug_offsets(const struct elf_image *image, uint64_t runtime, size_t size) {
    const uint8_t *bytes = elf_image_at_address(image, runtime, size);
    return bytes && memcmp(bytes, "xdebugpy", 8) == 0 ? bytes : NULL;
}

static uint32_t find_version(const struct elf_image *image, uint64_t runtime) {
    const uint8_t *bytes = debug_offsets(image, runtime, DEBUG_OFFSETS_VERSION + 8);
    if (bytes)
        return (uint32_t)python_word(bytes, DEBUG_OFFSETS_VERSION);
    if ((bytes = symbol_bytes(image, "Py_Version", 8)))
        return (uint32_t)python_word(bytes, 0);
    // Each of these joined the public API in its version, so no build can rename it.
    if (has_symbol(image, "Py_NewRef"))
        return version_from_text(image, 10);
    if (has_symbol(image, "PyCMethod_New"))
        return version_from_text(image, 9);
    if (has_symbol(image, "Py_BytesMain"))
        return version_from_text(image, 8);
    return has_symbol(image, "PyContext_New") ? version_from_text(image, 7) : 0;
}

// The runtime and interpreter structs do change in patch releases, so their offsets are taken as published.
// Any other difference means that the members we need beside the published ones may have moved too.
static bool adopt_published(struct python_layout *layout, const struct elf_image *image, uint64_t runtime) {
    const struct python_layout built = *layout;
    for (const struct python_published *each = built.published; each->position; each++) {
        const uint8_t *bytes = debug_offsets(image, runtime, each->position + 8u);
        if (!bytes)
            return false;
        uint64_t actual = python_word(bytes, each->position);
        uint32_t *ours = (uint32_t *)((char *)layout + each->field);
        if (each->field < offsetof(struct python_layout, gil_holder) && actual > 0 && actual < 1 << 20)
            *ours = (uint32_t)actual;
        else if (*ours != actual)
            return false;
    }
    layout->runtime_next_id += layout->runtime_interpreters - built.runtime_interpreters;
    layout->interpreter_last_thread_id += layout->interpreter_threads - built.interpreter_threads;
    return true;
}

static bool choose_layout(struct python_process *process, const struct elf_image *image, uint64_t runtime) {
    uint32_t version = process->version;
    if (version >> 24 != 3 || (version & 0xF0) < RELEASE_CANDIDATE || has_symbol(image, "_Py_NegativeRefcount"))
        return false;
    const uint8_t *published = debug_offsets(image, runtime, DEBUG_OFFSETS_FREE_THREADED + 8);
    bool free_threaded = published && python_word(published, DEBUG_OFFSETS_FREE_THREADED);
    const struct python_layout *layout = python_layouts;
    while (layout->minor && (layout->minor != (version >> 16 & 0xFF) || layout->free_threaded != free_threaded))
        layout++;
    if (!layout->minor)
        return false;
    process->layout = *layout;
    if (layout->published[0].position)
        return adopt_published(&process->layout, image, runtime);
    // A patched or instrumented build most likely shows in the size of its code objects.
    const uint8_t *code_type = symbol_bytes(image, "PyCode_Type", layout->type_size + 8);
    return code_type && python_word(code_type, layout->type_size) == layout->code_size;
}

static bool links_glibc(const struct elf_image *image) {
    size_t size;
    const uint8_t *names = section_bytes(image, ".dynstr", &size);
    return (names && memmem(names, size, "GLIBC_2", 7)) || section_bytes(image, ".note.ABI-tag", &size);
}

static struct python_process *new_process(pid_t pid) {
    static _Atomic uint32_t last_serial;
    struct python_process *process = calloc(1, sizeof *process);
    if (process) {
        process->pid = pid;
        process->serial = ++last_serial;
        python_threads_init(&process->threads);
    }
    return process;
}

struct python_process *python_process_detect(pid_t pid, const struct elf_image *image, uint64_t load_bias) {
    struct elf_range runtime = {0}, eval;
    // A function, because a program that links libpython can hold its own copy of an exported variable.
    bool exports_api = elf_image_dynamic_symbol(image, "Py_IsInitialized", &eval);
    if (exports_api && !elf_image_dynamic_symbol(image, "PyCode_Type", &eval))
        return NULL; // A shim that forwards to the real library, or another implementation.
    if (!(exports_api && elf_image_dynamic_symbol(image, "_PyRuntime", &runtime)) &&
        !elf_image_section(image, ".PyRuntime", &runtime) && !exports_api)
        return NULL;

    struct python_process *process = new_process(pid);
    if (!process)
        return NULL;
    process->runtime = runtime.address + load_bias;
    process->version = runtime.address ? find_version(image, runtime.address) : 0;
    process->status = choose_layout(process, image, runtime.address) ? PYTHON_READABLE : PYTHON_UNKNOWN_VERSION;
    process->pthread_tid_offset = links_glibc(image) ? GLIBC_TID_OFFSET : MUSL_TID_OFFSET;
    if (process->layout.minor == 9 && elf_image_dynamic_symbol(image, "_PyEval_EvalFrameDefault", &eval)) {
        process->eval_start = eval.address + load_bias;
        process->eval_end = process->eval_start + eval.size;
    }
    return process;
}

struct python_process *python_process_fork(const struct python_process *parent, pid_t child_pid) {
    struct python_process *child = new_process(child_pid);
    if (!child)
        return NULL;
    child->version = parent->version;
    child->status = parent->status == PYTHON_UNKNOWN_VERSION ? PYTHON_UNKNOWN_VERSION : PYTHON_READABLE;
    child->is_forked = true;
    child->layout = parent->layout;
    child->runtime = parent->runtime;
    child->eval_start = parent->eval_start;
    child->eval_end = parent->eval_end;
    child->pthread_tid_offset = parent->pthread_tid_offset;
    return child;
}

void python_process_free(struct python_process *process) {
    if (process)
        python_threads_deinit(&process->threads);
    free(process);
}

uint32_t python_process_version(const struct python_process *process) {
    return process->version;
}

enum python_status python_process_status(const struct python_process *process) {
    return process->status;
}

void python_eval_range(const struct python_process *process, uint64_t *start, uint64_t *end) {
    *start = process->eval_start;
    *end = process->eval_end;
}
