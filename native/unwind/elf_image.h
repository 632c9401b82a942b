// A mapped ELF file of this machine's architecture. Its contents may be garbage: every access is checked.
// Threads may share an image without locks.
#pragma once

#include <elf.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Addresses here are the file's own virtual addresses. Add the load bias to get the process's.
struct elf_range {
    uint64_t address, size;
};

struct elf_image;

// Maps the file. The descriptor may be closed afterwards. NULL if it is not such an ELF file.
// The first call installs a SIGBUS handler, so that a file truncated under us reads as zeros.
struct elf_image *elf_image_open(int fd);
// The same for a file of any 64-bit machine, whose code and tables must then be left alone.
struct elf_image *elf_image_open_any_machine(int fd);
// As elf_image_open, for bytes that outlive the image.
struct elf_image *elf_image_from_memory(const void *bytes, size_t size);
// Our own vDSO, which every 64-bit process on this kernel shares. NULL if there is none.
struct elf_image *elf_image_vdso(void);
// Accepts NULL.
void elf_image_close(struct elf_image *image);

// A number that no other image has had, above zero.
uint32_t elf_image_serial(const struct elf_image *image);
uint64_t elf_image_entry_point(const struct elf_image *image);

bool elf_image_offset_to_address(const struct elf_image *image, uint64_t file_offset, uint64_t *address);
bool elf_image_address_to_offset(const struct elf_image *image, uint64_t address, uint64_t *file_offset);
// Process address less file address, given one executable mapping of the file: its start and file offset.
bool elf_image_load_bias(const struct elf_image *image, uint64_t start, uint64_t file_offset, uint64_t *bias);

// The `size` bytes at that place in the file, or NULL if it does not hold them all.
const uint8_t *elf_image_at_offset(const struct elf_image *image, uint64_t file_offset, uint64_t size);
const uint8_t *elf_image_at_address(const struct elf_image *image, uint64_t address, uint64_t size);
// The bytes from `address` to the end of its segment, or NULL.
const uint8_t *elf_image_rest_of_segment(const struct elf_image *image, uint64_t address, uint64_t *size);

// A defined, exported symbol. It uses the hash table, so it is cheap enough to ask of every library.
bool elf_image_dynamic_symbol(const struct elf_image *image, const char *name, struct elf_range *symbol);
// The same, and failing that a scan of .symtab, which takes milliseconds in a large file.
bool elf_image_symbol(const struct elf_image *image, const char *name, struct elf_range *symbol);
// The same for a variable of a known size, which spares the scan nearly all names.
bool elf_image_variable(const struct elf_image *image, const char *name, uint64_t size, struct elf_range *symbol);
bool elf_image_section(const struct elf_image *image, const char *name, struct elf_range *section);
// Section number `index`. False past the last one.
bool elf_image_section_header(const struct elf_image *image, uint64_t index, Elf64_Shdr *header);
// The first segment of a type, such as PT_GNU_EH_FRAME.
bool elf_image_segment(const struct elf_image *image, uint32_t type, struct elf_range *segment);
// The GNU build-id and its size, or NULL.
const uint8_t *elf_image_build_id(const struct elf_image *image, size_t *size);

// Room for one block from malloc that lives as long as the image. The unwinder keeps an index there.
void *_Atomic *elf_image_attachment(const struct elf_image *image);
