#include "session/sweep.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <unistd.h>

#define ATTEMPTS 100 // The target may still be adding files.

static void sweep_at(int parent_fd, const char *name, bool with_subfolders) {
    int fd = openat(parent_fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    DIR *folder = fd < 0 ? NULL : fdopendir(fd);
    if (!folder)
        return;
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        if (unlinkat(parent_fd, name, AT_REMOVEDIR) == 0 || errno != ENOTEMPTY)
            break;
        rewinddir(folder);
        for (struct dirent *entry; (entry = readdir(folder));)
            if (unlinkat(fd, entry->d_name, 0) != 0 && with_subfolders && entry->d_name[0] != '.')
                sweep_at(fd, entry->d_name, false);
    }
    closedir(folder);
}

void sweep_folder(const char *path) { sweep_at(AT_FDCWD, path, true); }

int sweep_main(int argc, char **argv) {
    sigset_t all_signals;
    sigfillset(&all_signals);
    sigprocmask(SIG_BLOCK, &all_signals, NULL);
    if (argc != 2)
        return 2;
    char byte;
    if (fork() == 0 && read(STDIN_FILENO, &byte, 1) == 0)
        sweep_folder(argv[1]);
    return 0;
}
