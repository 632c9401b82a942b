// The files that hold the target's code: one row of MODULES and one ELF image for each. Not thread-safe.
#pragma once

#include "base/mapped_file.h"
#include "unwind/elf_image.h"

struct module {
    uint32_t id;
    const struct elf_image *image; // NULL if the file could not be read as ELF.
};

// For a recording made earlier: gives the path at which the mapped file is now, or NULL if it is gone.
typedef const char *module_locator(const struct mapped_file *mapping);
// With a locator, /proc and the live processes are left alone.
void modules_set_locator(module_locator *locate);
bool modules_are_live(void);

bool is_anonymous_code(const struct mapped_file *mapping);
// The module of a mapping that is not anonymous. `time_ns` is when it was seen to be mapped.
struct module module_of_file(uint32_t pid, const struct mapped_file *mapping, uint64_t time_ns);
uint32_t module_add_anonymous(uint32_t pid);
