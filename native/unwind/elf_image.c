#include "unwind/elf_image.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "unwind/arch.h"

enum { MAX_SEGMENTS = 256, MAX_NOTES = 64 };

struct elf_image {
    const uint8_t *bytes;
    uint64_t size;
    bool is_mapped;
    uint32_t serial;
    void *_Atomic attachment;
    // Copies, because the file may change while it is mapped.
    Elf64_Ehdr header;
    Elf64_Phdr segments[];
};

static void replace_missing_page(int signal_number, siginfo_t *info, void *context) {
    (void)context;
    uintptr_t page_size = getauxval(AT_PAGESZ);
    void *page = (void *)((uintptr_t)info->si_addr & -page_size);
    if (info->si_code == BUS_ADRERR &&
        mmap(page, page_size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED)
        return;
    signal(signal_number, SIG_DFL);
    raise(signal_number);
}

static void survive_truncation(void) {
    sigaction(SIGBUS, &(struct sigaction){.sa_sigaction = replace_missing_page, .sa_flags = SA_SIGINFO}, NULL);
}

static struct elf_image *parse(const void *bytes, size_t size) {
    static atomic_uint last_serial;
    Elf64_Ehdr header;
    if (size < sizeof header)
        return NULL;
    memcpy(&header, bytes, sizeof header);
    size_t table_size = header.e_phnum * sizeof(Elf64_Phdr);
    if (memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_ident[EI_CLASS] != ELFCLASS64 ||
        header.e_ident[EI_DATA] != ELFDATA2LSB ||
        (header.e_phentsize != sizeof(Elf64_Phdr) && header.e_phnum) || header.e_phnum > MAX_SEGMENTS ||
        header.e_phoff > size || table_size > size - header.e_phoff)
        return NULL;
    struct elf_image *image = calloc(1, sizeof *image + table_size);
    if (!image)
        return NULL;
    image->bytes = bytes;
    image->size = size;
    image->serial = ++last_serial;
    image->header = header;
    memcpy(image->segments, image->bytes + header.e_phoff, table_size);
    return image;
}

struct elf_image *elf_image_open_any_machine(int fd) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, survive_truncation);
    struct stat status;
    if (fstat(fd, &status) != 0 || !S_ISREG(status.st_mode))
        return NULL;
    void *bytes = mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (bytes == MAP_FAILED)
        return NULL;
    struct elf_image *image = parse(bytes, status.st_size);
    if (image)
        image->is_mapped = true;
    else
        munmap(bytes, status.st_size);
    return image;
}

static struct elf_image *only_our_machine(struct elf_image *image) {
    if (image && image->header.e_machine == arch.elf_machine)
        return image;
    elf_image_close(image);
    return NULL;
}

struct elf_image *elf_image_open(int fd) { return only_our_machine(elf_image_open_any_machine(fd)); }

struct elf_image *elf_image_from_memory(const void *bytes, size_t size) { return only_our_machine(parse(bytes, size)); }

struct elf_image *elf_image_vdso(void) {
    const Elf64_Ehdr *header = (const Elf64_Ehdr *)getauxval(AT_SYSINFO_EHDR);
    // Nothing states its size, but the section table comes last.
    return header ? elf_image_from_memory(header, header->e_shoff + header->e_shnum * sizeof(Elf64_Shdr)) : NULL;
}

void elf_image_close(struct elf_image *image) {
    if (!image)
        return;
    if (image->is_mapped)
        munmap((void *)image->bytes, image->size);
    free(image->attachment);
    free(image);
}

uint32_t elf_image_serial(const struct elf_image *image) { return image->serial; }

uint64_t elf_image_entry_point(const struct elf_image *image) { return image->header.e_entry; }

void *_Atomic *elf_image_attachment(const struct elf_image *image) {
    return (void *_Atomic *)&image->attachment;
}

#define FOR_EACH_SEGMENT(segment, image)                                                                      \
    for (const Elf64_Phdr *segment = (image)->segments; segment < (image)->segments + (image)->header.e_phnum; \
         segment++)

static const Elf64_Phdr *segment_at(const struct elf_image *image, uint64_t address) {
    FOR_EACH_SEGMENT(segment, image)
        if (segment->p_type == PT_LOAD && address - segment->p_vaddr < segment->p_filesz)
            return segment;
    return NULL;
}

bool elf_image_offset_to_address(const struct elf_image *image, uint64_t file_offset, uint64_t *address) {
    FOR_EACH_SEGMENT(segment, image)
        if (segment->p_type == PT_LOAD && file_offset - segment->p_offset < segment->p_filesz) {
            *address = file_offset - segment->p_offset + segment->p_vaddr;
            return true;
        }
    return false;
}

bool elf_image_address_to_offset(const struct elf_image *image, uint64_t address, uint64_t *file_offset) {
    const Elf64_Phdr *segment = segment_at(image, address);
    if (segment)
        *file_offset = address - segment->p_vaddr + segment->p_offset;
    return segment != NULL;
}

bool elf_image_load_bias(const struct elf_image *image, uint64_t start, uint64_t file_offset, uint64_t *bias) {
    // A mapping starts on a page boundary, which may lie in the file's previous segment.
    uint64_t page_mask = -(uint64_t)getauxval(AT_PAGESZ);
    const Elf64_Phdr *found = NULL;
    FOR_EACH_SEGMENT(segment, image)
        if (segment->p_type == PT_LOAD && segment->p_flags & PF_X &&
            file_offset >= (segment->p_offset & page_mask) && file_offset < segment->p_offset + segment->p_filesz)
            found = segment;
    if (found)
        *bias = start - (file_offset - found->p_offset + found->p_vaddr);
    return found != NULL;
}

const uint8_t *elf_image_at_offset(const struct elf_image *image, uint64_t file_offset, uint64_t size) {
    return file_offset <= image->size && size <= image->size - file_offset ? image->bytes + file_offset : NULL;
}

const uint8_t *elf_image_rest_of_segment(const struct elf_image *image, uint64_t address, uint64_t *size) {
    const Elf64_Phdr *segment = segment_at(image, address);
    if (!segment)
        return NULL;
    uint64_t skipped = address - segment->p_vaddr;
    *size = segment->p_filesz - skipped;
    return elf_image_at_offset(image, segment->p_offset + skipped, *size);
}

const uint8_t *elf_image_at_address(const struct elf_image *image, uint64_t address, uint64_t size) {
    uint64_t available;
    const uint8_t *bytes = elf_image_rest_of_segment(image, address, &available);
    return bytes && size <= available ? bytes : NULL;
}

bool elf_image_segment(const struct elf_image *image, uint32_t type, struct elf_range *range) {
    FOR_EACH_SEGMENT(segment, image)
        if (segment->p_type == type) {
            *range = (struct elf_range){segment->p_vaddr, segment->p_filesz};
            return true;
        }
    return false;
}

bool elf_image_section_header(const struct elf_image *image, uint64_t index, Elf64_Shdr *header) {
    if (index >= image->header.e_shnum)
        return false;
    const uint8_t *bytes =
        elf_image_at_offset(image, image->header.e_shoff + index * sizeof *header, sizeof *header);
    if (bytes)
        memcpy(header, bytes, sizeof *header);
    return bytes != NULL;
}

bool elf_image_section(const struct elf_image *image, const char *name, struct elf_range *section) {
    Elf64_Shdr names, header;
    if (!elf_image_section_header(image, image->header.e_shstrndx, &names))
        return false;
    size_t name_size = strlen(name) + 1;
    for (uint64_t index = 1; elf_image_section_header(image, index, &header); index++) {
        const uint8_t *candidate = elf_image_at_offset(image, names.sh_offset + header.sh_name, name_size);
        if (candidate && memcmp(candidate, name, name_size) == 0) {
            *section = (struct elf_range){header.sh_addr, header.sh_size};
            return true;
        }
    }
    return false;
}

static const uint8_t *build_id_in(const struct elf_image *image, const Elf64_Phdr *notes, size_t *size) {
    uint64_t padding = notes->p_align == 8 ? 7 : 3;
    uint64_t position = 0;
    for (int count = 0; count < MAX_NOTES && position < notes->p_filesz; count++) {
        Elf64_Nhdr note;
        const uint8_t *bytes = elf_image_at_offset(image, notes->p_offset + position, sizeof note + sizeof "GNU");
        if (!bytes)
            break;
        memcpy(&note, bytes, sizeof note);
        position = (position + sizeof note + note.n_namesz + padding) & ~padding;
        if (note.n_type == NT_GNU_BUILD_ID && memcmp(bytes + sizeof note, "GNU", sizeof "GNU") == 0) {
            *size = note.n_descsz;
            return elf_image_at_offset(image, notes->p_offset + position, note.n_descsz);
        }
        position = (position + note.n_descsz + padding) & ~padding;
    }
    return NULL;
}

const uint8_t *elf_image_build_id(const struct elf_image *image, size_t *size) {
    FOR_EACH_SEGMENT(segment, image) {
        const uint8_t *id = segment->p_type == PT_NOTE ? build_id_in(image, segment, size) : NULL;
        if (id)
            return id;
    }
    return NULL;
}
