// The main thread's waiting: for the target to end, for signals, and for word from the front end.
//
// The front end sends single bytes: 0 to begin, the number of each signal that it gets, and 255 to stop
// recording. We stop too if it leaves. We send lines of words, which perflat/record/helper.py reads.
#pragma once

#include <signal.h>

#include "sources/backend.h"

struct supervisor {
    int control_fd, signal_fd;
    pid_t front_end_pid;
    const struct recording_plan *plan;
    int *pid_fds; // One for each attached process: -1 where the kernel has none to give.
    uint64_t signal_seen_ns[NSIG];
    bool target_ended, asked_to_stop, front_end_left;
    bool command_is_stopped;
    size_t ended_count; // Of the attached processes.
    int exit_code;      // A launched command's: its status, or minus its signal.
};

// All signals must be blocked by now.
void supervisor_init(struct supervisor *supervisor, int control_fd, const struct recording_plan *plan);
// Returns at the deadline, or sooner if anything happened.
void supervisor_wait(struct supervisor *supervisor, uint64_t deadline_ns);
// Whether the front end died, and did not merely close its socket. It may take a second to tell.
bool supervisor_front_end_died(const struct supervisor *supervisor);

void tell_front_end(int control_fd, const char *format, ...) __attribute__((format(printf, 2, 3)));
// The line `file MODULE`, with a descriptor.
void send_file_to_front_end(int control_fd, uint32_t module, int fd);
