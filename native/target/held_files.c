#include "target/held_files.h"

#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/mapped_file.h"
#include "base/support.h"
#include "output/intern.h"

#define DESCRIPTOR_SHARE 4 // The rest are for following threads.
#define TRIAL_READS 64

struct held_file {
    struct held_file *next;
    uint32_t module;
    int fd;
    const struct elf_image *image;
    struct stat status;
    char *path;
    bool is_examined, may_end, is_handed_over;
};

static _Atomic(struct held_file *) newest;
static size_t held_count;

void held_files_add(uint32_t module, int fd, const struct elf_image *image, const struct stat *status,
                    const char *path) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || held_count >= limit.rlim_cur / DESCRIPTOR_SHARE) {
        close(fd);
        return;
    }
    struct held_file *file = allocate(sizeof *file);
    *file = (struct held_file){.next = newest, .module = module, .fd = fd, .image = image, .status = *status};
    file->path = strcpy(allocate(strlen(path) + 1), path);
    newest = file;
    held_count++;
}

static bool has_name_here(const struct held_file *file) {
    struct stat status;
    return stat(file->path, &status) == 0 && status.st_ino == file->status.st_ino &&
           status.st_dev == file->status.st_dev;
}

// Copies to the same place in `copy_fd` all that can still be read, and returns whether that was the whole.
// Without a copy, it only brings the bytes into the page cache.
static bool copy_range(const struct held_file *file, int copy_fd, uint64_t offset, uint64_t size) {
    const uint8_t *bytes = elf_image_at_offset(file->image, offset, size);
    uint64_t page_bytes = (uint64_t)getpagesize();
    bool is_whole = bytes != NULL;
    for (uint64_t done = 0; bytes && done < size;) {
        char unused[1 << 16];
        ssize_t step = copy_fd < 0 ? pread(file->fd, unused, MIN(sizeof unused, size - done), (off_t)(offset + done))
                                   : pwrite(copy_fd, bytes + done, size - done, (off_t)(offset + done));
        is_whole &= step > 0;
        done += step > 0 ? (uint64_t)step : page_bytes - (offset + done) % page_bytes;
    }
    return is_whole;
}

static bool copy_section(const struct held_file *file, int copy_fd, const char *name) {
    struct elf_range section;
    uint64_t offset;
    return !elf_image_section(file->image, name, &section) ||
           !elf_image_address_to_offset(file->image, section.address, &offset) ||
           copy_range(file, copy_fd, offset, section.size);
}

// What perflat/symbols/ reads to name a function.
static bool copy_tables(const struct held_file *file, int copy_fd) {
    const Elf64_Ehdr *header = (const void *)elf_image_at_offset(file->image, 0, sizeof *header);
    bool is_whole = copy_range(file, copy_fd, 0, header->e_phoff + header->e_phnum * sizeof(Elf64_Phdr)) &&
                    copy_range(file, copy_fd, header->e_shoff, header->e_shnum * sizeof(Elf64_Shdr));
    Elf64_Shdr section;
    for (uint64_t index = 0; is_whole && elf_image_section_header(file->image, index, &section); index++)
        if (section.sh_type == SHT_SYMTAB || section.sh_type == SHT_DYNSYM || section.sh_type == SHT_STRTAB ||
            section.sh_type == SHT_RELA || section.sh_type == SHT_NOTE)
            is_whole = copy_range(file, copy_fd, section.sh_offset, section.sh_size);
    return is_whole && copy_section(file, copy_fd, ".eh_frame_hdr") && copy_section(file, copy_fd, ".eh_frame");
}

static void *read_tables(void *file) {
    copy_tables(file, -1);
    return NULL;
}

void held_files_read_ahead(void) {
    for (struct held_file *file = newest; file; file = file->next) {
        struct statfs system;
        if (file->is_examined || !intern_has_module(file->module))
            continue;
        file->is_examined = true;
        // Another container's overlay may lie on one.
        file->may_end = fstatfs(file->fd, &system) != 0 || system.f_type == FUSE_MAGIC ||
                        (system.f_type == OVERLAYFS_SUPER_MAGIC && !has_name_here(file));
        if (file->may_end)
            pthread_detach(start_thread(read_tables, file));
    }
}

static bool can_be_read(const struct held_file *file) {
    char byte;
    for (off_t trial = 0; trial < TRIAL_READS; trial++)
        if (pread(file->fd, &byte, 1, file->status.st_size / TRIAL_READS * trial) != 1)
            return false;
    return true;
}

// A file with holes where the original can no longer be read. -1 if its tables would have any.
static int salvage(const struct held_file *file) {
    int copy_fd = memfd_create("perflat-code", MFD_CLOEXEC);
    if (copy_fd < 0)
        return -1;
    if (ftruncate(copy_fd, file->status.st_size) != 0 || !copy_tables(file, copy_fd)) {
        close(copy_fd);
        return -1;
    }
    Elf64_Shdr section;
    for (uint64_t index = 0; elf_image_section_header(file->image, index, &section); index++)
        if (section.sh_flags & SHF_EXECINSTR)
            copy_range(file, copy_fd, section.sh_offset, section.sh_size);
    return copy_fd;
}

static void hand_over(struct held_file *file, void (*take)(uint32_t module, int fd)) {
    struct stat status;
    file->is_handed_over = true;
    if (fstat(file->fd, &status) == 0 &&
        (status.st_size != file->status.st_size || timespec_ns(status.st_mtim) != timespec_ns(file->status.st_mtim)))
        return;
    int fd = file->may_end && !can_be_read(file) ? salvage(file) : file->fd;
    if (fd >= 0)
        take(file->module, fd);
    if (fd >= 0 && fd != file->fd)
        close(fd);
}

void held_files_hand_over(void (*take)(uint32_t module, int fd)) {
    held_files_read_ahead();
    for (int pass = 0; pass < 2; pass++)
        for (struct held_file *file = newest; file; file = file->next)
            if (file->is_examined && !file->is_handed_over && (pass || !has_name_here(file)))
                hand_over(file, take);
}
