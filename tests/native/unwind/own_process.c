#include "own_process.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

enum { MAX_MAPPINGS = 512 };

static struct {
    struct unwind_mapping mapping;
    bool is_executable;
} mappings[MAX_MAPPINGS];
static int mapping_count;

static int index_of(uint64_t address) {
    for (int index = 0; index < mapping_count; index++)
        if (address >= mappings[index].mapping.start && address < mappings[index].mapping.end)
            return index;
    return -1;
}

static bool find_mapping(void *context, uint64_t address, struct unwind_mapping *mapping) {
    (void)context;
    int index = index_of(address);
    if (index < 0 || !mappings[index].is_executable)
        return false;
    *mapping = mappings[index].mapping;
    return true;
}

static bool read_memory(void *context, uint64_t address, void *buffer, size_t size) {
    (void)context;
    int index = index_of(address);
    if (index < 0 || size > mappings[index].mapping.end - address)
        return false;
    memcpy(buffer, (const void *)address, size);
    return true;
}

static struct elf_image *open_image(const char *path) {
    if (strcmp(path, "[vdso]") == 0)
        return elf_image_vdso();
    int fd = open(path, O_RDONLY);
    struct elf_image *image = elf_image_open(fd);
    close(fd);
    return image;
}

struct unwind_target own_process(void) {
    FILE *maps = fopen("/proc/self/maps", "r");
    char line[4400];
    for (mapping_count = 0; mapping_count < MAX_MAPPINGS && fgets(line, sizeof line, maps);) {
        struct unwind_mapping mapping = {.module = mapping_count + 1};
        char permissions[5], path[4096] = "";
        sscanf(line, "%" SCNx64 "-%" SCNx64 " %4s %" SCNx64 " %*s %*s %4095[^\n]", &mapping.start, &mapping.end,
               permissions, &mapping.file_offset, path);
        bool is_executable = permissions[2] == 'x';
        if (permissions[0] != 'r' || strncmp(path, "[vvar", 5) == 0)
            continue;
        if (is_executable && !(mapping.image = open_image(path)))
            mapping.file_offset = mapping.start;
        mappings[mapping_count].mapping = mapping;
        mappings[mapping_count++].is_executable = is_executable;
    }
    fclose(maps);
    return (struct unwind_target){.read_memory = read_memory, .find_mapping = find_mapping};
}
