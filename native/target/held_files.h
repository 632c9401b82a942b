// Keeps the files of mapped code open, so that they can be named after the target has deleted or unmounted them.
//
// A file system in user space may end with the target, as an unprivileged container's does. An open file is then
// worth only what the page cache has. That is the code that ran, and the tables of names if they were read in time.
#pragma once

#include <sys/stat.h>

#include "unwind/elf_image.h"

// Takes over `fd`. `path` is the file's name in the target.
void held_files_add(uint32_t module, int fd, const struct elf_image *image, const struct stat *status,
                    const char *path);
// Call it now and then. It has the tables of newly sampled files read, where their file system may end.
void held_files_read_ahead(void);
// Offers each sampled file that is unchanged, or a copy of it. Those without a name come first.
void held_files_hand_over(void (*take)(uint32_t module, int fd));
