#include "base/namespaces.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/procfs.h"

static uint32_t or_own(uint32_t pid) { return pid == OWN_PROCESS ? (uint32_t)getpid() : pid; }

static uint64_t read_namespace(uint32_t pid, const char *folder, const char *kind) {
    char path[96], link[64] = "";
    snprintf(path, sizeof path, "/proc/%u/%sns/%s", pid, folder, kind);
    const char *number = readlink(path, link, sizeof link - 1) > 0 ? strchr(link, '[') : NULL;
    return number ? strtoull(number + 1, NULL, 10) : 0;
}

uint64_t proc_namespace(uint32_t pid, const char *kind) {
    uint64_t namespace = read_namespace(or_own(pid), "", kind);
    if (pid != OWN_PROCESS)
        return namespace;
    char folder[32];
    snprintf(folder, sizeof folder, "task/%u/", or_own(pid));
    return namespace == read_namespace(or_own(pid), folder, kind) ? namespace : 0;
}

static int64_t offset_ns(const char *text, const char *clock) {
    char *next = strstr(text, clock);
    if (!next)
        return 0;
    int64_t seconds = strtoll(next + strlen(clock), &next, 10);
    return seconds * (int64_t)SECOND_NS + strtoll(next, NULL, 10);
}

struct clock_offsets proc_clock_offsets(uint32_t pid) {
    char text[128] = "";
    proc_read(text, sizeof text, "/proc/%u/timens_offsets", or_own(pid));
    return (struct clock_offsets){offset_ns(text, "monotonic"), offset_ns(text, "boottime")};
}

uint32_t proc_inner_tid(uint32_t tid) {
    char path[64], *line = NULL;
    size_t capacity = 0;
    uint32_t inner_tid = 0;
    snprintf(path, sizeof path, "/proc/%u/status", tid);
    FILE *status = fopen(path, "re");
    while (status && !inner_tid && getline(&line, &capacity, status) > 0)
        if (strncmp(line, "NSpid:\t", strlen("NSpid:\t")) == 0)
            inner_tid = (uint32_t)strtoul(strrchr(line, '\t'), NULL, 10);
    free(line);
    if (status)
        fclose(status);
    return inner_tid;
}
