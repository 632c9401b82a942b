#include "session/launch.h"

#include <errno.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/support.h"

static void exec_command(char **command, const struct preload *preload) {
    struct preload_entries entries;
    char **environment = environ;
    if (preload->library[0] &&
        preload_prepare(preload, command[0], environment_search_path(environ), environ, &entries)) {
        environment = allocate((environment_count(environ) + 3) * sizeof *environment);
        environment_extend(environ, &entries, environment);
    }
    execvpe(command[0], command, environment);
}

struct launch launch_prepare(char **command, const sigset_t *signal_mask) {
    int sockets[2];
    // With SIGCHLD ignored we could not wait for the child, which is to inherit that all the same.
    void (*child_handling)(int) = signal(SIGCHLD, SIG_DFL);
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets) != 0)
        die("open a descriptor");
    pid_t pid = fork();
    if (pid < 0)
        die("fork");
    close(sockets[pid == 0 ? 0 : 1]);
    if (pid > 0)
        return (struct launch){pid, sockets[0]};

    struct preload preload;
    if (recv(sockets[1], &preload, sizeof preload, MSG_WAITALL) == sizeof preload) {
        signal(SIGCHLD, child_handling);
        sigprocmask(SIG_SETMASK, signal_mask, NULL);
        exec_command(command, &preload);
        send(sockets[1], &errno, sizeof errno, MSG_NOSIGNAL);
    }
    _exit(127);
}

int launch_release(struct launch *launch, const struct preload *preload) {
    int error = 0;
    send(launch->socket, preload ? preload : &(struct preload){0}, sizeof *preload, MSG_NOSIGNAL);
    if (read(launch->socket, &error, sizeof error) == sizeof error)
        launch_cancel(launch);
    else
        close(launch->socket);
    return error;
}

void launch_cancel(struct launch *launch) {
    close(launch->socket);
    waitpid(launch->pid, NULL, 0);
}
