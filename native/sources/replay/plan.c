#include "sources/replay/plan.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/support.h"
#include "unwind/elf_image.h"

// File times are coarse, and the time of a mapping is only estimated on their clock.
#define CLOCK_SLACK_NS (20 * MILLISECOND_NS)

static void *read_array(size_t count, size_t item_size) {
    void *items = allocate(count * item_size + 1);
    if (fread(items, item_size, count, stdin) != count)
        die("read its plan");
    return items;
}

void replay_plan_read(struct replay_plan *plan) {
    if (fread(&plan->header, sizeof plan->header, 1, stdin) != 1)
        die("read its plan");
    plan->events = read_array(plan->header.event_count, sizeof *plan->events);
    plan->ids = read_array(plan->header.id_count, sizeof *plan->ids);
    plan->build_ids = read_array(plan->header.build_id_count, sizeof *plan->build_ids);
    plan->text = read_array(plan->header.text_size, 1);
}

static bool parse_as(const struct replay_event *event, const uint8_t *bytes, size_t size,
                     struct perf_record *record) {
    struct perf_layout layout = {event->sample_type, event->read_format, event->sample_regs_user,
                                 event->branch_sample_type, event->sample_id_all};
    return perf_record_parse(&layout, bytes, size, record);
}

static int compare_id(const void *wanted, const void *item) {
    uint64_t left = *(const uint64_t *)wanted, right = ((const struct replay_id *)item)->id;
    return (left > right) - (left < right);
}

const struct replay_event *replay_plan_parse(const struct replay_plan *plan, const uint8_t *bytes, size_t size,
                                             struct perf_record *record) {
    const struct replay_event *event = &plan->events[0];
    bool is_valid = parse_as(event, bytes, size, record);
    if (plan->header.event_count > 1) {
        // perf gives the id one place in every event's records, whatever else differs.
        uint64_t id = record->id;
        if (record->type != PERF_RECORD_SAMPLE && event->sample_type & PERF_SAMPLE_IDENTIFIER)
            memcpy(&id, bytes + size - sizeof id, sizeof id);
        // The records that perf makes up itself have none, and take the first event's layout.
        const struct replay_id *found = bsearch(&id, plan->ids, plan->header.id_count, sizeof *found, compare_id);
        if (!found && record->type == PERF_RECORD_SAMPLE)
            return NULL;
        if (found && found->event != 0)
            is_valid = parse_as(event = &plan->events[found->event], bytes, size, record);
    }
    return is_valid ? event : NULL;
}

static bool listed_build_id(const struct replay_plan *plan, const char *path, uint8_t id[MAX_BUILD_ID_SIZE]) {
    size_t low = 0, high = plan->header.build_id_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        int order = strcmp(path, plan->text + plan->build_ids[middle].path);
        if (order == 0)
            return memcpy(id, plan->build_ids[middle].id, MAX_BUILD_ID_SIZE);
        if (order < 0)
            high = middle;
        else
            low = middle + 1;
    }
    return false;
}

static bool has_build_id(const char *path, const uint8_t wanted[MAX_BUILD_ID_SIZE]) {
    struct stat status;
    // Opening a device may have effects.
    int fd = stat(path, &status) == 0 && S_ISREG(status.st_mode) ? open(path, O_RDONLY | O_NONBLOCK) : -1;
    if (fd < 0)
        return false;
    struct elf_image *image = elf_image_open_any_machine(fd);
    close(fd);
    size_t size;
    const uint8_t *id = image ? elf_image_build_id(image, &size) : NULL;
    uint8_t padded[MAX_BUILD_ID_SIZE] = {0};
    if (id)
        memcpy(padded, id, MIN(size, sizeof padded));
    elf_image_close(image);
    return id && memcmp(padded, wanted, sizeof padded) == 0;
}

static bool is_cached(const struct replay_plan *plan, const char *path, const uint8_t id[MAX_BUILD_ID_SIZE],
                      char cached_path[PATH_MAX]) {
    char digits[2 * MAX_BUILD_ID_SIZE + 1];
    for (int index = 0; index < MAX_BUILD_ID_SIZE; index++)
        sprintf(digits + 2 * index, "%02x", id[index]);
    // The name has the id at its true size, which older files do not give: take the zeros off one by one.
    for (int size = MAX_BUILD_ID_SIZE; size > 0; size--) {
        if (snprintf(cached_path, PATH_MAX, "%s%s/%.*s/elf", plan->text, path, 2 * size, digits) < PATH_MAX &&
            has_build_id(cached_path, id))
            return true;
        if (id[size - 1] != 0)
            break;
    }
    return false;
}

const char *replay_plan_locate(const struct replay_plan *plan, const struct mapped_file *mapping,
                               uint64_t mapped_realtime_ns, char cached_path[PATH_MAX]) {
    uint8_t id[MAX_BUILD_ID_SIZE] = {0};
    if (mapping->build_id_size)
        memcpy(id, mapping->build_id, mapping->build_id_size);
    if (mapping->build_id_size || listed_build_id(plan, mapping->path, id)) {
        if (has_build_id(mapping->path, id))
            return mapping->path;
        return is_cached(plan, mapping->path, id, cached_path) ? cached_path : NULL;
    }
    // A rebuilt file often gets its predecessor's inode number, so it must also be unchanged since.
    struct stat status;
    bool is_same = stat(mapping->path, &status) == 0 && status.st_ino == mapping->inode &&
                   timespec_ns(status.st_ctim) <= mapped_realtime_ns + CLOCK_SLACK_NS;
    return is_same ? mapping->path : NULL;
}
