#include "target/modules.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/support.h"
#include "output/writer.h"
#include "target/held_files.h"

// Each image is a mapping of ours, and the kernel allows 65,530. Later files still get names, but no unwinding.
#define MAX_IMAGES 16384
#define FILE_CLOCK_STEP_NS (10 * MILLISECOND_NS)

static const char DELETED_SUFFIX[] = " (deleted)";

struct known_module {
    uint64_t identity;
    struct module module;
    struct known_module *next;
};

static struct known_module *known_modules[4096];
static size_t image_count;
static module_locator *locator;

void modules_set_locator(module_locator *locate) { locator = locate; }

bool modules_are_live(void) { return !locator; }

bool is_anonymous_code(const struct mapped_file *mapping) {
    static const char *const PREFIXES[] = {"//anon", "/memfd:", "/dev/zero", "/anon_hugepage", "/SYSV"};
    for (size_t index = 0; index < COUNT_OF(PREFIXES); index++)
        if (strncmp(mapping->path, PREFIXES[index], strlen(PREFIXES[index])) == 0)
            return true;
    return mapping->path[0] != '/' && strcmp(mapping->path, "[vdso]") != 0;
}

uint32_t module_add_anonymous(uint32_t pid) {
    return writer_add(TABLE_MODULES, &(struct module_record){.pid = pid, .type = MODULE_ANONYMOUS});
}

// On a stacked file system the kernel may report the inode of the layer beneath. There, a file that has
// not changed since it was mapped must be the same one.
static bool is_same_through_layers(const char *path, const struct stat *status, uint64_t mapped_ns) {
    struct statfs system;
    uint64_t mapped_realtime_ns = clock_ns(CLOCK_REALTIME) - (now_ns() - mapped_ns);
    return statfs(path, &system) == 0 && (system.f_type == OVERLAYFS_SUPER_MAGIC || system.f_type == FUSE_MAGIC) &&
           timespec_ns(status->st_ctim) + FILE_CLOCK_STEP_NS < mapped_realtime_ns;
}

static bool is_regular_file(const char *path, struct stat *status) {
    return stat(path, status) == 0 && S_ISREG(status->st_mode);
}

static bool is_mapped_file(const char *path, const struct mapped_file *mapping, uint64_t time_ns,
                           struct stat *status) {
    return is_regular_file(path, status) &&
           (status->st_ino == mapping->inode || is_same_through_layers(path, status, time_ns));
}

// Finds the file under its own name. The target may be in another mount namespace, or have ended already.
static bool find_by_name(uint32_t pid, const struct mapped_file *mapping, uint64_t time_ns, char path[PATH_MAX],
                         struct stat *status) {
    if (locator) {
        const char *found = locator(mapping);
        return found && snprintf(path, PATH_MAX, "%s", found) < PATH_MAX && is_regular_file(path, status);
    }
    snprintf(path, PATH_MAX, "/proc/%u/root%s", pid, mapping->path);
    if (is_mapped_file(path, mapping, time_ns, status))
        return true;
    snprintf(path, PATH_MAX, "%s", mapping->path);
    return is_mapped_file(path, mapping, time_ns, status);
}

// For a file that has lost its name. Only root may follow the first of these links.
static bool find_through_proc(uint32_t pid, const struct mapped_file *mapping, char path[PATH_MAX],
                              struct stat *status) {
    snprintf(path, PATH_MAX, "/proc/%u/map_files/%" PRIx64 "-%" PRIx64, pid, mapping->start,
             mapping->start + mapping->size);
    if (is_regular_file(path, status) && status->st_ino == mapping->inode)
        return true;
    snprintf(path, PATH_MAX, "/proc/%u/exe", pid);
    return is_regular_file(path, status) && status->st_ino == mapping->inode;
}

static const struct elf_image *open_image(uint32_t module, const struct mapped_file *mapping, const char *path,
                                          const struct stat *expected) {
    int fd = image_count < MAX_IMAGES ? open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY) : -1;
    if (fd < 0)
        return NULL;
    struct stat status;
    bool unchanged = fstat(fd, &status) == 0 && status.st_ino == expected->st_ino;
    const struct elf_image *image = unchanged ? elf_image_open(fd) : NULL;
    image_count += image != NULL;
    if (image && !locator)
        held_files_add(module, fd, image, expected, mapping->path);
    else
        close(fd);
    return image;
}

static size_t size_without_suffix(const char *path) {
    size_t size = strlen(path), suffix_size = strlen(DELETED_SUFFIX);
    return size > suffix_size && strcmp(path + size - suffix_size, DELETED_SUFFIX) == 0 ? size - suffix_size : size;
}

struct module module_of_file(uint32_t pid, const struct mapped_file *mapping, uint64_t time_ns) {
    char path[PATH_MAX];
    struct stat status;
    struct module_record row = {.inode = mapping->inode, .pid = pid, .type = MODULE_GONE};
    if (mapping->path[0] != '/') {
        row.type = MODULE_VDSO;
    } else if (find_by_name(pid, mapping, time_ns, path, &status) ||
               (!locator && find_through_proc(pid, mapping, path, &status))) {
        row.type = MODULE_FILE;
        row.inode = status.st_ino;
        row.size_bytes = (uint64_t)status.st_size;
        row.mtime_ns = timespec_ns(status.st_mtim);
    }
    uint64_t identity = mix_hash(mix_hash(mix_hash(row.type, row.inode), row.size_bytes), row.mtime_ns);
    for (const char *letter = mapping->path; *letter; letter++)
        identity = mix_hash(identity, (uint8_t)*letter);

    struct known_module **bucket = &known_modules[identity % COUNT_OF(known_modules)], *known = *bucket;
    while (known && known->identity != identity)
        known = known->next;
    if (!known) {
        row.path = writer_add_text(mapping->path, size_without_suffix(mapping->path));
        known = allocate(sizeof *known);
        *known = (struct known_module){identity, {.id = writer_add(TABLE_MODULES, &row)}, *bucket};
        *bucket = known;
    }
    if (known->module.image)
        return known->module;
    if (row.type == MODULE_VDSO)
        known->module.image = elf_image_vdso();
    else if (row.type == MODULE_FILE)
        known->module.image = open_image(known->module.id, mapping, path, &status);
    return known->module;
}
