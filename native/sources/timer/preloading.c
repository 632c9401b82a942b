#include "sources/timer/preloading.h"

#include <elf.h>
#include <sys/mman.h>
#include <unistd.h>

#include "sources/timer/shared.h"

#define MAX_SCRIPT_DEPTH 4  // As in the kernel.
#define MAX_VARIABLES 4096  // The copy of their pointers lies on the caller's stack.
#define SCRIPT_LINE_BYTES 256

#ifdef __x86_64__
#define OWN_MACHINE EM_X86_64
#else
#define OWN_MACHINE EM_AARCH64
#endif

const char *after_prefix(const char *text, const char *prefix) {
    for (; *prefix; prefix++)
        if (*text++ != *prefix)
            return NULL;
    return text;
}

bool append_text(char *string, size_t capacity, const char *text) {
    size_t start = 0, size = 0;
    while (string[start])
        start++;
    while (text[size])
        size++;
    if (start + size >= capacity)
        return false;
    memcpy(string + start, text, size + 1);
    return true;
}

size_t environment_count(char *const *environment) {
    size_t count = 0;
    while (environment && environment[count])
        count++;
    return count;
}

void environment_extend(char *const *environment, struct preload_entries *entries, char **extended) {
    for (; environment && *environment; environment++)
        *extended++ = *environment;
    extended[0] = entries->shared_file;
    extended[1] = entries->libraries;
    extended[2] = NULL;
}

const char *environment_value(char *const *environment, const char *variable) {
    const char *value = NULL;
    for (; environment && *environment && !value; environment++)
        value = after_prefix(*environment, variable);
    return value;
}

const char *environment_search_path(char *const *environment) {
    const char *path = environment_value(environment, "PATH=");
    return path ? path : "/bin:/usr/bin";
}

int preload_open_shared_file(const struct preload *preload) {
    char target[64] = ""; // Another process may have the helper's id by now.
    RAW_SYSCALL(SYS_readlinkat, AT_FDCWD, preload->shared_file, target, sizeof target - 1);
    if (!after_prefix(target, "/memfd:" TIMER_FILE_NAME))
        return -1;
    return (int)RAW_SYSCALL(SYS_openat, AT_FDCWD, preload->shared_file, O_RDWR | O_CLOEXEC);
}

static bool read_at(int fd, void *buffer, size_t size, uint64_t offset) {
    return RAW_SYSCALL(SYS_pread64, fd, buffer, size, offset) == (long)size;
}

// Whether a part of the file holds one of the words. They begin alike, and are at most 16 bytes long.
static bool mentions(int fd, uint64_t offset, uint64_t size, const char *word, const char *other_word) {
    enum { OVERLAP = 16 };
    char text[2048 + OVERLAP + 1];
    for (uint64_t done = 0; done < size; done += sizeof text - 1 - OVERLAP) {
        size_t count = MIN(size - done, sizeof text - 1);
        if (!read_at(fd, text, count, offset + done))
            return false;
        text[count] = '\0';
        for (size_t at = 0; at < count; at++)
            if (text[at] == *word && (after_prefix(text + at, word) || after_prefix(text + at, other_word)))
                return true;
    }
    return false;
}

static bool find_segment(int fd, const Elf64_Ehdr *header, uint32_t type, uint64_t address, Elf64_Phdr *segment) {
    for (size_t index = 0; index < header->e_phnum; index++)
        if (read_at(fd, segment, sizeof *segment, header->e_phoff + index * sizeof *segment) &&
            segment->p_type == type && (type != PT_LOAD || address - segment->p_vaddr < segment->p_filesz))
            return true;
    return false;
}

// A dynamic program of Go's may have no libc. AddressSanitizer ends a program in which another library comes first,
// and all sanitizers keep signals to themselves.
static bool links_plain_libc(int fd, const Elf64_Ehdr *header) {
    Elf64_Phdr segment;
    Elf64_Dyn entry;
    uint64_t names = 0, size = 0;
    if (!find_segment(fd, header, PT_DYNAMIC, 0, &segment))
        return false;
    for (uint64_t at = 0; !(names && size); at += sizeof entry) {
        if (at >= segment.p_filesz || !read_at(fd, &entry, sizeof entry, segment.p_offset + at))
            return false;
        names = entry.d_tag == DT_STRTAB ? entry.d_un.d_ptr : names;
        size = entry.d_tag == DT_STRSZ ? entry.d_un.d_val : size;
    }
    if (!find_segment(fd, header, PT_LOAD, names, &segment))
        return false;
    uint64_t offset = names - segment.p_vaddr + segment.p_offset;
    return mentions(fd, offset, size, "libc.so", "libc.musl") && !mentions(fd, offset, size, "san.so", "san_init");
}

static bool is_plain_dynamic_program(int fd, bool has_own_preload) {
    Elf64_Ehdr header;
    Elf64_Phdr loader;
    if (!read_at(fd, &header, sizeof header, 0) || !after_prefix((char *)header.e_ident, ELFMAG) ||
        header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_machine != OWN_MACHINE ||
        !find_segment(fd, &header, PT_INTERP, 0, &loader))
        return false;
    // Of two entries for one variable, glibc's loader takes the last, which is ours, and musl's the first.
    const char *other_loader = has_own_preload ? "/ld-linux" : "/ld-musl";
    return mentions(fd, loader.p_offset, loader.p_filesz, "/ld-linux", other_loader) && links_plain_libc(fd, &header);
}

// access(2) ignores capabilities, without which the file may be out of reach.
static bool is_executable_file(const char *path, struct stat *status) {
    return RAW_SYSCALL(SYS_newfstatat, AT_FDCWD, path, status, 0) == 0 && S_ISREG(status->st_mode) &&
           (RAW_SYSCALL(SYS_faccessat, AT_FDCWD, path, X_OK) == 0 ||
            (status->st_mode & S_IXOTH && RAW_SYSCALL(SYS_faccessat, AT_FDCWD, path, F_OK) != 0));
}

// The loader of a program that gains privileges ignores the library, which then cannot hide its variable.
static bool gains_privileges(const char *path, const struct stat *status) {
    return status->st_mode & (S_ISUID | S_ISGID) || RAW_SYSCALL(SYS_getxattr, path, "security.capability") > 0 ||
           RAW_SYSCALL(SYS_getuid) != RAW_SYSCALL(SYS_geteuid) || RAW_SYSCALL(SYS_getgid) != RAW_SYSCALL(SYS_getegid);
}

static bool can_load_into(const char *path, bool has_own_preload, int script_depth) {
    struct stat status;
    if (!is_executable_file(path, &status) || gains_privileges(path, &status))
        return false;
    int fd = (int)RAW_SYSCALL(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    char line[SCRIPT_LINE_BYTES] = "";
    RAW_SYSCALL(SYS_pread64, fd, line, sizeof line - 1, 0);
    bool is_script = after_prefix(line, "#!"), can_load = !is_script && is_plain_dynamic_program(fd, has_own_preload);
    RAW_SYSCALL(SYS_close, fd);
    if (!is_script || script_depth == MAX_SCRIPT_DEPTH)
        return can_load;
    char *interpreter = line + 2, *end;
    while (*interpreter == ' ' || *interpreter == '\t')
        interpreter++;
    for (end = interpreter; *end && *end != ' ' && *end != '\t' && *end != '\n';)
        end++;
    *end = '\0';
    return can_load_into(interpreter, has_own_preload, script_depth + 1);
}

// The file that execvp would run, or NULL.
static const char *find_program(const char *name, const char *search_path, char path[PRELOAD_PATH_BYTES]) {
    for (const char *each = name; *each; each++)
        if (*each == '/')
            return name;
    for (const char *next = search_path;; next++) {
        struct stat status;
        size_t size = 0;
        while (*next && *next != ':' && size < PRELOAD_PATH_BYTES - 1)
            path[size++] = *next++;
        path[size] = '\0';
        if (!append_text(path, PRELOAD_PATH_BYTES, size ? "/" : "") || !append_text(path, PRELOAD_PATH_BYTES, name))
            return NULL;
        if (is_executable_file(path, &status))
            return path;
        if (!*next)
            return NULL;
    }
}

// After a chroot or a change of user it may not be, and the loader would complain of it. An exec drops the
// capabilities of an ordinary user, and so does access(2).
static bool is_within_reach(const struct preload *preload) {
    int fd = preload_open_shared_file(preload);
    if (fd < 0)
        return false;
    RAW_SYSCALL(SYS_close, fd);
    return RAW_SYSCALL(SYS_faccessat, AT_FDCWD, preload->library, R_OK) == 0;
}

bool preload_prepare(const struct preload *preload, const char *program, const char *search_path,
                     char *const *environment, struct preload_entries *entries) {
    // A recording within this one has set the first. With the second, the loader only lists its libraries.
    if (!program || environment_value(environment, SHARED_FILE_VARIABLE) ||
        environment_value(environment, "LD_TRACE_LOADED_OBJECTS=") || environment_count(environment) > MAX_VARIABLES)
        return false;
    const char *own = environment_value(environment, PRELOAD_VARIABLE);
    char *libraries = entries->libraries;
    if (search_path && !(program = find_program(program, search_path, libraries)))
        return false;
    if (!can_load_into(program, own, 0) || !is_within_reach(preload))
        return false;
    entries->shared_file[0] = libraries[0] = '\0';
    return append_text(entries->shared_file, sizeof entries->shared_file, SHARED_FILE_VARIABLE) &&
           append_text(entries->shared_file, sizeof entries->shared_file, preload->shared_file) &&
           append_text(libraries, sizeof entries->libraries, PRELOAD_VARIABLE) &&
           append_text(libraries, sizeof entries->libraries, own ? own : "") &&
           append_text(libraries, sizeof entries->libraries, own ? ":" : "") &&
           append_text(libraries, sizeof entries->libraries, preload->library);
}
