// Finds the socket at the other end of a unix or TCP socket, through sock_diag, which leaves both untouched.
#pragma once

#include "base/support.h"

#define PEER_UNKNOWN 0          // It listens, has no connection, or belongs to another network namespace.
#define PEER_REMOTE UINT32_MAX  // Its peer is not in our network namespace.

// `fd` is the socket's number in `folder`, a task's /proc/ID/fd. Returns the peer's inode, or one of the above.
uint32_t socket_peer(int folder, int fd, uint32_t inode);
