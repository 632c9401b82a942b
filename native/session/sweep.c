#include "session/sweep.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

#define ATTEMPTS 100 // The target may still be adding files.

void sweep_folder(const char *path) {
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    DIR *folder = fd < 0 ? NULL : fdopendir(fd);
    if (!folder)
        return;
    for (int attempt = 0; attempt < ATTEMPTS && rmdir(path) != 0 && errno == ENOTEMPTY; attempt++) {
        rewinddir(folder);
        for (struct dirent *entry; (entry = readdir(folder));)
            unlinkat(fd, entry->d_name, 0);
    }
    closedir(folder);
}

int sweep_main(int argc, char **argv) {
    sigset_t all_signals;
    sigfillset(&all_signals);
    sigprocmask(SIG_BLOCK, &all_signals, NULL);
    char byte;
    if (argc != 2 || read(STDIN_FILENO, &byte, 1) != 0)
        return 2;
    sweep_folder(argv[1]);
    return 0;
}
