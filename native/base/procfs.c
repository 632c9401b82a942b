#include "base/procfs.h"

#include <dirent.h>
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#define PATH_BYTES 96
#define SPARE_DESCRIPTORS 64
#define PF_EXITING 0x4
#define PF_FORKNOEXEC 0x40

// Fields of /proc/PID/stat, numbered as in proc(5).
enum { PPID = 4, FLAGS = 9, MINFLT = 10, MAJFLT = 12, UTIME = 14, STIME = 15 };
enum { VSIZE = 23, STARTCODE = 26, STARTSTACK = 28, PROCESSOR = 39 };

static bool read_text(int fd, char *text, size_t capacity) {
    ssize_t size = pread(fd, text, capacity - 1, 0);
    text[MAX(size, 0)] = '\0';
    return size > 0;
}

bool proc_read(char *text, size_t capacity, const char *path_format, ...) {
    char path[PATH_BYTES];
    va_list arguments;
    va_start(arguments, path_format);
    vsnprintf(path, sizeof path, path_format, arguments);
    va_end(arguments);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    bool was_read = read_text(fd, text, capacity);
    close(fd);
    return was_read;
}

static bool read_task_stat(uint32_t pid, uint32_t tid, struct task_stat *stat) {
    char text[1024];
    if (!proc_read(text, sizeof text, "/proc/%u/task/%u/stat", pid, tid))
        return false;
    char *name = strchr(text, '('), *name_end = strrchr(text, ')'); // The name may hold either.
    if (!name || !name_end || name_end < name || strlen(name_end) < 4)
        return false;
    uint64_t fields[PROCESSOR + 1];
    char *next = name_end + 3;
    for (int field = PPID; field <= PROCESSOR; field++)
        fields[field] = strtoull(next, &next, 10);
    *stat = (struct task_stat){
        .state = name_end[2],
        .exiting = fields[FLAGS] & PF_EXITING || strchr("ZX", name_end[2]),
        .only_forked = fields[FLAGS] & PF_FORKNOEXEC,
        .parent_pid = (uint32_t)fields[PPID],
        .cpu = (uint32_t)fields[PROCESSOR],
        .cpu_ns = (fields[UTIME] + fields[STIME]) * (SECOND_NS / (uint64_t)sysconf(_SC_CLK_TCK)),
        .page_faults = fields[MINFLT] + fields[MAJFLT],
        .virtual_bytes = fields[VSIZE],
        .code_address = fields[STARTCODE],
        .stack_address = fields[STARTSTACK],
    };
    memcpy(stat->name, name + 1, MIN((size_t)(name_end - name - 1), sizeof stat->name - 1));
    return true;
}

static bool has_addresses_in_stat = true;

static void examine_own_stat(void) {
    struct task_stat own;
    has_addresses_in_stat = !read_task_stat((uint32_t)getpid(), (uint32_t)getpid(), &own) || own.code_address;
}

// gVisor leaves the addresses at 0. The auxiliary vector has two that tell one program from the next as well.
static void take_addresses_from_auxv(uint32_t pid, struct task_stat *stat) {
    Elf64_auxv_t entries[64] = {0};
    proc_read((char *)entries, sizeof entries, "/proc/%u/auxv", pid);
    for (const Elf64_auxv_t *entry = entries; entry < entries + COUNT_OF(entries); entry++) {
        if (entry->a_type == AT_ENTRY)
            stat->code_address = entry->a_un.a_val;
        if (entry->a_type == AT_RANDOM)
            stat->stack_address = entry->a_un.a_val;
    }
}

bool proc_task_stat(uint32_t pid, uint32_t tid, struct task_stat *stat) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, examine_own_stat);
    if (!read_task_stat(pid, tid, stat))
        return false;
    if (!has_addresses_in_stat && !stat->exiting)
        take_addresses_from_auxv(pid, stat);
    return true;
}

static void list_numbered_entries(const char *path, struct buffer *ids) {
    DIR *folder = opendir(path);
    if (!folder)
        return;
    for (struct dirent *entry; (entry = readdir(folder));) {
        uint32_t id = (uint32_t)strtoul(entry->d_name, NULL, 10);
        if (id)
            buffer_append(ids, &id, sizeof id);
    }
    closedir(folder);
}

void proc_list_threads(uint32_t pid, struct buffer *tids) {
    char path[PATH_BYTES];
    snprintf(path, sizeof path, "/proc/%u/task", pid);
    list_numbered_entries(path, tids);
}

void proc_list_processes(struct buffer *pids) { list_numbered_entries("/proc", pids); }

uint32_t proc_newest_id(int *kept_fd) {
    char text[128];
    if (*kept_fd < 0)
        *kept_fd = open("/proc/loadavg", O_RDONLY | O_CLOEXEC);
    const char *last_field = read_text(*kept_fd, text, sizeof text) ? strrchr(text, ' ') : NULL;
    return last_field ? (uint32_t)strtoul(last_field, NULL, 10) : 0;
}

uint32_t proc_process_of(uint32_t tid) {
    char text[256];
    const char *line = proc_read(text, sizeof text, "/proc/%u/status", tid) ? strstr(text, "\nTgid:") : NULL;
    return line ? (uint32_t)strtoul(line + strlen("\nTgid:"), NULL, 10) : 0;
}

bool proc_blocks_signal(uint32_t pid, uint32_t tid, int number) {
    char text[8192];
    const char *line = proc_read(text, sizeof text, "/proc/%u/task/%u/status", pid, tid) ? strstr(text, "\nSigBlk:") : NULL;
    return !line || strtoull(line + strlen("\nSigBlk:"), NULL, 16) >> (number - 1) & 1;
}

void proc_each_mapping(uint32_t pid, void (*visit)(void *context, const struct mapped_file *file), void *context) {
    char path[PATH_BYTES], *line = NULL;
    size_t capacity = 0;
    snprintf(path, sizeof path, "/proc/%u/maps", pid);
    FILE *maps = fopen(path, "re");
    if (!maps)
        return;
    while (getline(&line, &capacity, maps) > 0) {
        const char *permissions = strchr(line, ' ');
        if (!permissions || strnlen(permissions, 4) < 4 || permissions[3] != 'x')
            continue;
        struct mapped_file file = {.executable = true};
        uint64_t end;
        int path_column = 0;
        line[strcspn(line, "\n")] = '\0';
        if (sscanf(line, "%" SCNx64 "-%" SCNx64 " %*s %" SCNx64 " %*s %" SCNu64 " %n", &file.start, &end,
                   &file.file_offset, &file.inode, &path_column) < 4)
            continue;
        file.size = end - file.start;
        file.path = line + path_column;
        visit(context, &file);
    }
    free(line);
    fclose(maps);
}

void thread_files_init(struct thread_files *files, uint32_t pid, uint32_t tid) {
    *files = (struct thread_files){pid, tid, -1, -1};
}

void thread_files_deinit(struct thread_files *files) {
    if (files->syscall_fd >= 0)
        close(files->syscall_fd);
    if (files->schedstat_fd >= 0)
        close(files->schedstat_fd);
}

static bool read_thread_file(const struct thread_files *files, const char *name, int *kept_fd, char *text,
                             size_t capacity) {
    if (*kept_fd >= 0)
        return read_text(*kept_fd, text, capacity);
    char path[PATH_BYTES];
    snprintf(path, sizeof path, "/proc/%u/task/%u/%s", files->pid, files->tid, name);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    bool was_read = read_text(fd, text, capacity);
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0 && (rlim_t)fd + SPARE_DESCRIPTORS < limit.rlim_cur)
        *kept_fd = fd;
    else
        close(fd);
    return was_read;
}

enum activity proc_activity(struct thread_files *files, struct blocked_call *call) {
    char text[256], *next;
    *call = (struct blocked_call){.number = UNKNOWN_SYSCALL};
    if (read_thread_file(files, "syscall", &files->syscall_fd, text, sizeof text)) {
        if (text[0] == 'r')
            return ACTIVITY_RUNNING;
        call->number = MAX(strtol(text, &next, 10), NO_SYSCALL);
        for (size_t index = 0; call->number != NO_SYSCALL && index < COUNT_OF(call->arguments); index++)
            call->arguments[index] = strtoull(next, &next, 16);
        call->sp = strtoull(next, &next, 16);
        call->pc = strtoull(next, &next, 16);
        if (call->number != NO_SYSCALL && call->pc)
            return ACTIVITY_BLOCKED;
    }
    struct task_stat stat;
    if (!proc_task_stat(files->pid, files->tid, &stat) || strchr("ZX", stat.state))
        return ACTIVITY_GONE;
    if (strchr("Tt", stat.state))
        call->number = UNKNOWN_SYSCALL;
    return stat.state == 'R' ? ACTIVITY_RUNNING : ACTIVITY_BLOCKED;
}

bool proc_schedstat(struct thread_files *files, struct schedstat *totals) {
    char text[96], *next;
    if (read_thread_file(files, "schedstat", &files->schedstat_fd, text, sizeof text)) {
        totals->run_ns = strtoull(text, &next, 10);
        totals->queued_ns = strtoull(next, &next, 10);
        totals->turns = strtoull(next, &next, 10);
        if (totals->turns)
            return true;
    }
    struct task_stat stat;
    if (!proc_task_stat(files->pid, files->tid, &stat))
        return false;
    *totals = (struct schedstat){.run_ns = stat.cpu_ns};
    return true;
}
