// What a wait on one or more descriptors is for, and who can end it.
#pragma once

#include "waits/wait.h"

struct wait wait_on_descriptor(const struct thread *thread, int fd);

// `arguments` are those of the system call.
struct wait wait_in_poll(const struct thread *thread, const uint64_t *arguments);
struct wait wait_in_select(const struct thread *thread, const uint64_t *arguments);
struct wait wait_in_epoll(const struct thread *thread, const uint64_t *arguments);
