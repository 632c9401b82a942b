// What the two test programs share.
#pragma once

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "unwind/elf_image.h"
#include "cpython/reader.h"
#include "base/target_memory.h"

// The linker sends the reader's calls to __wrap_target_read_spans, which each program defines.
size_t __real_target_read_spans(pid_t pid, const struct target_span *spans, size_t count);

static struct python_process *attach(pid_t pid) {
    char path[4096], line[4400], permissions[5];
    snprintf(path, sizeof path, "/proc/%d/maps", pid);
    FILE *maps = fopen(path, "r");
    struct python_process *process = NULL;
    while (!process && maps && fgets(line, sizeof line, maps)) {
        uint64_t start, offset, bias;
        if (sscanf(line, "%" SCNx64 "-%*x %4s %" SCNx64 " %*s %*d %4095[^\n]", &start, permissions, &offset, path) <
                4 ||
            permissions[2] != 'x')
            continue;
        int fd = open(path, O_RDONLY);
        struct elf_image *image = fd < 0 ? NULL : elf_image_open(fd);
        if (image && elf_image_load_bias(image, start, offset, &bias))
            process = python_process_detect(pid, image, bias);
        elf_image_close(image);
        close(fd);
    }
    if (maps)
        fclose(maps);
    return process;
}
