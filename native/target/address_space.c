#include "target/address_space.h"

#include <stdlib.h>
#include <string.h>

#include "base/epoch.h"
#include "output/writer.h"
#include "target/modules.h"

#define MAX_MAPPINGS 65536 // The kernel's own default limit. Only a damaged perf.data goes past it.

static struct mapping_list *new_list(size_t capacity) {
    return allocate(sizeof(struct mapping_list) + capacity * sizeof(struct mapping));
}

void address_space_init(struct address_space *space, uint32_t pid, const struct address_space *parent) {
    const struct mapping_list *inherited = parent ? parent->mappings : NULL;
    struct mapping_list *mappings = new_list(inherited ? inherited->count : 0);
    if (inherited)
        memcpy(mappings, inherited, sizeof *inherited + inherited->count * sizeof *inherited->sorted);
    space->pid = pid;
    space->mappings = mappings;
    if (parent)
        jit_symbols_inherit(&space->jit_symbols, &parent->jit_symbols);
    if (parent && parent->python) {
        space->python_module = parent->python_module;
        space->reported_python = parent->reported_python;
        space->python = python_process_fork(parent->python, (pid_t)pid);
    }
}

void address_space_deinit(struct address_space *space) {
    free(space->mappings);
    if (space->python)
        python_process_free(space->python);
}

const struct mapping *find_mapping(const struct mapping_list *mappings, uint64_t address) {
    size_t low = 0, high = mappings ? mappings->count : 0;
    while (low < high) {
        size_t middle = (low + high) / 2;
        const struct mapping *mapping = &mappings->sorted[middle];
        if (address < mapping->code.start)
            high = middle;
        else if (address >= mapping->code.end)
            low = middle + 1;
        else
            return mapping;
    }
    return NULL;
}

// The kernel reports no unmapping, so a new mapping takes the place of whatever it overlaps.
static void insert_mapping(struct address_space *space, const struct mapping *added) {
    struct mapping_list *old = space->mappings, *list = new_list(old->count + 2);
    for (size_t index = 0; index < old->count && old->sorted[index].code.start < added->code.start; index++) {
        struct mapping *below = &list->sorted[list->count++];
        *below = old->sorted[index];
        below->code.end = MIN(below->code.end, added->code.start);
    }
    list->sorted[list->count++] = *added;
    for (size_t index = 0; index < old->count; index++) {
        if (old->sorted[index].code.end <= added->code.end)
            continue;
        struct mapping *above = &list->sorted[list->count++];
        *above = old->sorted[index];
        uint64_t start = MAX(above->code.start, added->code.end);
        above->code.file_offset += start - above->code.start;
        above->code.start = start;
    }
    space->mappings = list;
    epoch_retire(old, free);
}

static void detect_python(struct address_space *space, const struct unwind_mapping *code) {
    uint64_t bias;
    if (space->python || !code->image || !modules_are_live() ||
        !elf_image_load_bias(code->image, code->start, code->file_offset, &bias))
        return;
    space->python_module = code->module;
    space->python = python_process_detect((pid_t)space->pid, code->image, bias);
    address_space_report_python(space);
}

void address_space_map(struct address_space *space, const struct mapped_file *file, uint64_t time_ns) {
    uint64_t end = file->start + file->size;
    if (!file->executable || end <= file->start || space->mappings->count >= MAX_MAPPINGS)
        return;
    struct mapping added = {
        .code = {.start = file->start, .end = end, .file_offset = file->file_offset},
        .inode = file->inode,
        .anonymous = is_anonymous_code(file),
    };
    if (added.anonymous) {
        if (!space->anonymous_module)
            space->anonymous_module = module_add_anonymous(space->pid);
        added.code.module = space->anonymous_module;
        added.code.file_offset = file->start;
    } else {
        struct module module = module_of_file(space->pid, file, time_ns);
        added.code.module = module.id;
        added.code.image = module.image;
    }
    insert_mapping(space, &added);
    detect_python(space, &added.code);
    if (modules_are_live())
        jit_symbols_note_file(&space->jit_symbols, file->path, &added.code);
}

void address_space_report_python(struct address_space *space) {
    struct python_process *python = space->python;
    if (!python || space->is_replaced)
        return;
    struct interpreter_record row = {
        space->pid, space->python_module, python_process_version(python), python_process_status(python)};
    uint64_t summary = (uint64_t)row.version << 32 | row.status << 1 | 1;
    if (space->reported_python != summary && atomic_exchange(&space->reported_python, summary) != summary)
        writer_add(TABLE_INTERPRETERS, &row);
}

void address_space_replace(struct address_space *space) {
    struct python_process *python = space->python;
    space->is_replaced = true;
    if (python && python_process_status(python) != PYTHON_READABLE) {
        struct interpreter_record row = {
            space->pid, space->python_module, python_process_version(python), PYTHON_REPLACED};
        writer_add(TABLE_INTERPRETERS, &row);
    }
}
