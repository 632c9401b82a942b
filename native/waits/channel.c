#include "waits/channel.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/procfs.h"

int channel_open_folder(uint32_t id) {
    char path[32];
    snprintf(path, sizeof path, "/proc/%u/fd", id);
    return open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

bool channel_read_info(int folder, int fd, char *text, size_t capacity) {
    return proc_read(text, capacity, "/proc/self/fd/%d/../fdinfo/%d", folder, fd);
}

// The link's own permissions say how the descriptor was opened.
static uint8_t access_of(int folder, const char *name) {
    struct stat link;
    if (fstatat(folder, name, &link, AT_SYMLINK_NOFOLLOW) != 0)
        return 0;
    return (link.st_mode & S_IRUSR ? CHANNEL_READS : 0) | (link.st_mode & S_IWUSR ? CHANNEL_WRITES : 0);
}

static const char *after(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

struct channel_end channel_of(int folder, int fd, char link[LINK_BYTES]) {
    char name[16], info[256];
    const char *id;
    struct statx file;
    snprintf(name, sizeof name, "%d", fd);
    ssize_t size = readlinkat(folder, name, link, LINK_BYTES - 1);
    link[MAX(size, 0)] = '\0';
    if ((id = after(link, "pipe:[")))
        return (struct channel_end){strtoull(id, NULL, 10), CHANNEL_PIPE, access_of(folder, name)};
    if ((id = after(link, "socket:[")))
        return (struct channel_end){strtoull(id, NULL, 10), CHANNEL_SOCKET, CHANNEL_BOTH_WAYS};
    if (after(link, "anon_inode:[eventfd]") && channel_read_info(folder, fd, info, sizeof info) &&
        (id = strstr(info, "eventfd-id:"))) // From Linux 5.2.
        return (struct channel_end){strtoull(id + strlen("eventfd-id:"), NULL, 10), CHANNEL_EVENTFD, CHANNEL_BOTH_WAYS};
    // Without DONT_SYNC, a network file system would ask its server.
    if (link[0] == '/' && statx(folder, name, AT_STATX_DONT_SYNC, STATX_TYPE | STATX_INO, &file) == 0 &&
        S_ISFIFO(file.stx_mode)) {
        uint64_t device = (uint64_t)file.stx_dev_major << 32 | file.stx_dev_minor;
        return (struct channel_end){mix_hash(mix_hash(0, device), file.stx_ino), CHANNEL_FIFO, access_of(folder, name)};
    }
    return (struct channel_end){0};
}
