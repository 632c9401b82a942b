#include "cpython/code.h"

#include <stdlib.h>

#include "base/target_memory.h"

#define MAX_CACHE_BYTES (4 << 20)
#define MAX_TABLE_BYTES (8 << 20)
#define MAX_CODE_UNITS (4 << 20)
#define MAX_NAMES 512
#define HEADER_BYTES 256
#define TEXT_PROBE_BYTES 64
#define CO_RESUMABLE (0x20 | 0x80 | 0x200)

// Checking every code object at every sample would treble the cost of a read. One that has lived long is
// unlikely to die soon, so it is trusted for a share of its age, unless its address has been reused before.
#define TRUSTED_SHARE_OF_AGE 16
#define MAX_TRUSTED_NS 250000000
#define CHECKS_PER_READ 32

static bool ends_with(const struct python_text *text, const char *suffix) {
    size_t size = strlen(suffix);
    return text->size >= size && memcmp(text->utf8 + text->size - size, suffix, size) == 0;
}

static bool is_named(const struct python_text *qualified_name, const char *name) {
    const char *dot = strrchr(qualified_name->utf8, '.');
    return !strcmp(dot ? dot + 1 : qualified_name->utf8, name);
}

static enum python_role role_in_package(const struct python_text *name, const struct python_text *file) {
    static const struct {
        const char *file, *name; // Without a name, any function of the file.
        enum python_role role;
    } roles[] = {
        {"/trio/_core/_run.py", "run", PYTHON_ROLE_TRIO_RUN},
        {"/trio/_core/_run.py", NULL, PYTHON_ROLE_TRIO_CORE},
        {"/trio/_core/_entry_queue.py", NULL, PYTHON_ROLE_TRIO_CORE},
        {"/trio/_core/_io_epoll.py", "get_events", PYTHON_ROLE_TRIO_POLL},
        {"/trio/_core/_traps.py", NULL, PYTHON_ROLE_TRIO_TRAP},
        {"/trio/_core/_parking_lot.py", NULL, PYTHON_ROLE_SYNCHRONISE},
        {"/trio/_channel.py", NULL, PYTHON_ROLE_SYNCHRONISE},
        {"/trio/_sync.py", NULL, PYTHON_ROLE_SYNCHRONISE},
        {"/trio/_timeouts.py", "sleep_forever", PYTHON_ROLE_SLEEP},
        {"/gevent/hub.py", "run", PYTHON_ROLE_GEVENT_HUB},
        {"/gevent/hub.py", "sleep", PYTHON_ROLE_SLEEP},
        {"/eventlet/hubs/epolls.py", "do_poll", PYTHON_ROLE_EVENTLET_POLL},
        {"/eventlet/hubs/poll.py", "do_poll", PYTHON_ROLE_EVENTLET_POLL},
        {"/eventlet/hubs/poll.py", "wait", PYTHON_ROLE_EVENTLET_POLL},
    };
    for (size_t i = 0; i < sizeof roles / sizeof *roles; i++)
        if (ends_with(file, roles[i].file) && (!roles[i].name || is_named(name, roles[i].name)))
            return roles[i].role;
    return PYTHON_ROLE_NONE;
}

static enum python_role role_of(const struct python_text *name, const struct python_text *file) {
    if (ends_with(name, "_run_once"))
        return PYTHON_ROLE_RUN_ONCE;
    if (ends_with(name, "_find_and_load") && ends_with(file, "<frozen importlib._bootstrap>"))
        return PYTHON_ROLE_IMPORT;
    if (ends_with(name, "_call_impl") && ends_with(file, "torch/nn/modules/module.py"))
        return PYTHON_ROLE_CALL_LAYER;
    if (ends_with(file, "selectors.py"))
        return PYTHON_ROLE_SELECT;
    if (ends_with(file, "asyncio/tasks.py"))
        return ends_with(name, "sleep") ? PYTHON_ROLE_SLEEP : PYTHON_ROLE_WAIT_FOR_TASKS;
    if (ends_with(file, "asyncio/queues.py") || ends_with(file, "asyncio/locks.py"))
        return PYTHON_ROLE_SYNCHRONISE;
    return ends_with(file, "asyncio/taskgroups.py") ? PYTHON_ROLE_WAIT_FOR_TASKS : role_in_package(name, file);
}

static bool calls_fork(struct python_heap *heap, uint64_t tuple) {
    uint64_t names[MAX_NAMES] = {0};
    size_t count = python_read_members(heap, tuple, names, MAX_NAMES);
    for (size_t i = 0; i < count && i < MAX_NAMES; i++)
        if (python_text_equals(heap, names[i], "fork") || python_text_equals(heap, names[i], "forkpty"))
            return true;
    return false;
}

static uint8_t *find_returns(const struct python_heap *heap, const struct python_cached_code *code) {
    const struct python_layout *layout = heap->layout;
    uint8_t *bytecode = malloc(2 * code->unit_count + 1), *returns = calloc(code->unit_count / 8 + 1, 1);
    if (bytecode && returns &&
        target_read(heap->process->pid, code->address + layout->code_size, bytecode, 2 * code->unit_count)) {
        for (uint32_t unit = 0; unit < code->unit_count; unit++) {
            uint8_t opcode = bytecode[2 * unit];
            if (opcode && (opcode == layout->return_opcode || opcode == layout->return_constant_opcode))
                returns[unit / 8] |= (uint8_t)(1 << unit % 8);
        }
    }
    free(bytecode);
    return returns;
}

struct probed {
    uint8_t header[HEADER_BYTES], name[TEXT_PROBE_BYTES], file[TEXT_PROBE_BYTES];
};

static void plan_probes(const struct python_cached_code *code, struct probed *probed, struct target_span *spans) {
    void *buffers[PYTHON_CODE_PROBES] = {probed->header, probed->name, probed->file};
    for (int i = 0; i < PYTHON_CODE_PROBES; i++)
        spans[i] = (struct target_span){code->probes[i].address, buffers[i], code->probes[i].size};
}

static uint64_t mix(uint64_t digest, const uint8_t *bytes, size_t size) {
    while (size--)
        digest = (digest ^ *bytes++) * 0x100000001B3;
    return digest;
}

// The characters count too, because the allocator tends to hand a new function all the addresses of the old.
static uint64_t digest_of(const struct python_layout *layout, const struct python_cached_code *code,
                          const struct probed *probed) {
    const uint32_t words[] = {layout->object_type, layout->object_body, layout->code_name, layout->code_file,
                              layout->code_lines};
    uint64_t digest = mix(1, probed->header + layout->code_first_line, 4);
    for (size_t i = 0; i < sizeof words / sizeof *words; i++)
        digest = mix(digest, probed->header + words[i], 8);
    return mix(mix(digest, probed->name, code->probes[1].size), probed->file, code->probes[2].size);
}

static struct python_probe probe_end_of(const struct python_text *text) {
    uint32_t size = text->data_bytes < TEXT_PROBE_BYTES ? text->data_bytes : TEXT_PROBE_BYTES;
    return (struct python_probe){text->data_address + text->data_bytes - size, size};
}

static size_t table_bytes(const struct python_cached_code *code) {
    return code->lines.count * sizeof *code->lines.runs + (code->returns ? code->unit_count / 8 : 0);
}

static void unload(struct python_codes *codes, struct python_cached_code *code) {
    codes->bytes_used -= table_bytes(code);
    free(code->lines.runs);
    free(code->returns);
    *code = (struct python_cached_code){.next = code->next,
                                        .address = code->address,
                                        .process_serial = code->process_serial,
                                        .was_reused = code->was_reused || code->id};
}

static bool load_tables(struct python_heap *heap, struct python_cached_code *code, const uint8_t *header) {
    const struct python_layout *layout = heap->layout;
    size_t size;
    uint8_t *table = python_read_bytes(heap, python_word(header, layout->code_lines), MAX_TABLE_BYTES, &size);
    uint32_t first_line = (uint32_t)python_int(header, layout->code_first_line);
    bool has_lines = table && python_lines_decode(&code->lines, layout->minor, first_line, table, size);
    free(table);
    if (!has_lines || layout->minor < 11)
        return has_lines;
    uint64_t unit_count = python_word(header, layout->object_body);
    if (unit_count > MAX_CODE_UNITS)
        return false;
    code->unit_count = (uint32_t)unit_count;
    code->first_traceable_unit = (uint32_t)python_int(header, layout->code_first_traceable);
    return (code->returns = find_returns(heap, code));
}

static void load(struct python_codes *codes, struct python_heap *heap, struct python_cached_code *code,
                 uint64_t now_ns) {
    const struct python_layout *layout = heap->layout;
    struct probed probed;
    struct python_text name, file;
    const uint8_t *header = probed.header;
    unload(codes, code);
    if (!target_read(heap->process->pid, code->address, probed.header, layout->code_size) ||
        python_kind_of_type(heap, python_word(header, layout->object_type)) != PYTHON_CODE ||
        !python_read_text(heap, python_word(header, layout->code_name), &name) ||
        !python_read_text(heap, python_word(header, layout->code_file), &file))
        return;
    bool has_tables = load_tables(heap, code, header);
    codes->bytes_used += table_bytes(code);

    struct target_span spans[PYTHON_CODE_PROBES];
    code->probes[0] = (struct python_probe){code->address, layout->code_size};
    code->probes[1] = probe_end_of(&name);
    code->probes[2] = probe_end_of(&file);
    plan_probes(code, &probed, spans);
    if (!has_tables || target_read_spans(heap->process->pid, spans + 1, 2) < 2)
        return;
    code->digest = digest_of(layout, code, &probed);
    code->loaded_ns = code->checked_ns = now_ns;
    code->is_resumable = python_int(header, layout->code_flags) & CO_RESUMABLE;
    code->role = role_of(&name, &file);

    bool forks = heap->process->is_forked && calls_fork(heap, python_word(header, layout->code_names));
    code->id = codes->intern(codes->intern_context,
                             &(struct python_code){name.utf8, file.utf8, name.size, file.size,
                                                   (uint32_t)python_int(header, layout->code_first_line),
                                                   forks ? PYTHON_CODE_CALLS_FORK : 0, NULL});
}

uint32_t python_codes_intern_labelled(struct python_codes *codes, struct python_heap *heap,
                                      const struct python_cached_code *code, const struct python_label *label) {
    const struct python_layout *layout = heap->layout;
    uint8_t header[HEADER_BYTES];
    struct python_text name, file;
    if (!python_read(heap, code->address, header, layout->code_size) ||
        !python_read_text(heap, python_word(header, layout->code_name), &name) ||
        !python_read_text(heap, python_word(header, layout->code_file), &file))
        return 0;
    uint32_t first_line = (uint32_t)python_int(header, layout->code_first_line);
    return codes->intern(codes->intern_context,
                         &(struct python_code){name.utf8, file.utf8, name.size, file.size, first_line, 0, label});
}

static void check(struct python_codes *codes, struct python_heap *heap, struct python_cached_code **due, size_t count,
                  uint64_t now_ns) {
    struct probed probed[CHECKS_PER_READ];
    struct target_span spans[CHECKS_PER_READ * PYTHON_CODE_PROBES];
    if (count == 0)
        return;
    for (size_t i = 0; i < count; i++)
        plan_probes(due[i], &probed[i], spans + i * PYTHON_CODE_PROBES);
    size_t whole = target_read_spans(heap->process->pid, spans, count * PYTHON_CODE_PROBES) / PYTHON_CODE_PROBES;
    for (size_t i = 0; i < count; i++) {
        struct python_cached_code *code = due[i];
        if (i > whole) {
            check(codes, heap, due + i, count - i, now_ns);
            return;
        }
        if (i == whole || digest_of(heap->layout, code, &probed[i]) != code->digest) {
            load(codes, heap, code, now_ns);
        } else if (!code->was_reused) {
            uint64_t trusted_ns = (now_ns - code->loaded_ns) / TRUSTED_SHARE_OF_AGE;
            code->trusted_until_ns = now_ns + (trusted_ns < MAX_TRUSTED_NS ? trusted_ns : MAX_TRUSTED_NS);
        }
    }
}

static struct python_cached_code *entry_for(struct python_codes *codes, uint32_t process_serial, uint64_t address) {
    uint64_t hash = (address + process_serial) * 0x9E3779B97F4A7C15 >> 32;
    struct python_cached_code **bucket = &codes->buckets[hash % PYTHON_CODE_BUCKETS], *code = *bucket;
    while (code && (code->address != address || code->process_serial != process_serial))
        code = code->next;
    if (!code && (code = malloc(sizeof *code))) {
        *code = (struct python_cached_code){.next = *bucket, .address = address, .process_serial = process_serial};
        *bucket = code;
        codes->bytes_used += sizeof *code;
    }
    return code;
}

// On a free-threaded build, each thread specialises a copy of the bytecode for itself.
static uint64_t bytecode_address(const struct python_heap *heap, const struct python_raw_frame *frame) {
    struct python_cached_code *code = frame->code;
    if (frame->bytecode_copy == 0)
        return code->address + heap->layout->code_size;
    struct python_bytecode_copy *copy = &code->copies[frame->bytecode_copy % 4];
    if (copy->index != frame->bytecode_copy || (frame->instruction - copy->address) / 2 >= code->unit_count) {
        uint64_t array = python_read_word(heap, code->address + heap->layout->code_bytecode_copies);
        copy->index = frame->bytecode_copy;
        copy->address = python_read_word(heap, array + 8 + 8 * (uint64_t)copy->index); // After the length.
    }
    return copy->address;
}

static bool locate(const struct python_heap *heap, struct python_raw_frame *frame) {
    const struct python_cached_code *code = frame->code;
    unsigned minor = heap->layout->minor;
    if (!code->id)
        return false;
    // -1 before the first instruction.
    int64_t unit = minor >= 11 ? (int64_t)(frame->instruction - bytecode_address(heap, frame)) / 2
                               : (int32_t)frame->instruction >> (minor == 9);
    if (unit < -1 || (minor >= 11 && unit >= code->unit_count))
        return false;
    frame->code_id = code->id;
    frame->line = python_line_at(&code->lines, unit < 0 ? 0 : (uint32_t)unit);
    frame->is_starting = minor >= 11 && unit < code->first_traceable_unit;
    frame->is_returning = code->returns && unit >= 0 && code->returns[unit / 8] >> unit % 8 & 1;
    return true;
}

// Those that are half way to their next check join in, so that most samples need no check at all.
static void check_all(struct python_codes *codes, struct python_heap *heap, struct python_raw_frame *frames,
                      size_t count, uint64_t now_ns) {
    struct python_cached_code *due[CHECKS_PER_READ];
    size_t due_count = 0;
    for (size_t i = 0; i < count; i++) {
        struct python_cached_code *code = frames[i].code;
        if (code->checked_ns == now_ns || now_ns < (code->checked_ns + code->trusted_until_ns) / 2)
            continue;
        code->checked_ns = now_ns;
        due[due_count++] = code;
        if (due_count == CHECKS_PER_READ) {
            check(codes, heap, due, due_count, now_ns);
            due_count = 0;
        }
    }
    check(codes, heap, due, due_count, now_ns);
}

bool python_codes_resolve(struct python_codes *codes, struct python_heap *heap, struct python_raw_frame *frames,
                          size_t count, uint64_t now_ns) {
    if (codes->bytes_used > MAX_CACHE_BYTES)
        python_codes_clear(codes);
    bool is_check_due = false;
    for (struct python_raw_frame *frame = frames; frame < frames + count; frame++) {
        struct python_cached_code *code = entry_for(codes, heap->process->serial, frame->code_address);
        if (code && !code->id)
            load(codes, heap, code, now_ns);
        if (!code || !code->id || codes->bytes_used > 8 * MAX_CACHE_BYTES)
            return false;
        frame->code = code;
        if (code->globals != frame->globals)
            code->trusted_until_ns = 0;
        code->globals = frame->globals;
        is_check_due |= code->trusted_until_ns < now_ns && code->checked_ns != now_ns;
    }
    if (is_check_due)
        check_all(codes, heap, frames, count, now_ns);
    for (struct python_raw_frame *frame = frames; frame < frames + count; frame++) {
        if (!locate(heap, frame)) {
            frame->code->trusted_until_ns = frame->code->checked_ns = 0;
            return false;
        }
    }
    return true;
}

void python_codes_clear(struct python_codes *codes) {
    for (size_t i = 0; i < PYTHON_CODE_BUCKETS; i++) {
        while (codes->buckets[i]) {
            struct python_cached_code *code = codes->buckets[i];
            codes->buckets[i] = code->next;
            unload(codes, code);
            free(code);
        }
    }
    codes->bytes_used = 0;
}
