// Starts the command as our child, in the state that it would have had without us.
#pragma once

#include <signal.h>
#include <sys/types.h>

#include "sources/timer/preloading.h"

struct launch {
    pid_t pid;
    int socket; // Holds the child back, and then tells of a failed exec.
};

// Forks the child, which waits before its exec. Call it before changing anything that a child inherits.
// If we die meanwhile, the child ends without running the command.
struct launch launch_prepare(char **command, const sigset_t *signal_mask);
// Returns once the exec has happened, with 0, or else with its errno. `preload` may be NULL.
int launch_release(struct launch *launch, const struct preload *preload);
void launch_cancel(struct launch *launch);
