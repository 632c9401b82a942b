// A channel is what two descriptors can share so that one wakes the other: a pipe, a FIFO, a socket or an eventfd.
#pragma once

#include "base/support.h"

#define LINK_BYTES 64

enum channel_kind { CHANNEL_NONE, CHANNEL_PIPE, CHANNEL_FIFO, CHANNEL_SOCKET, CHANNEL_EVENTFD };
enum channel_access { CHANNEL_READS = 1, CHANNEL_WRITES = 2, CHANNEL_BOTH_WAYS = 3 };

struct channel_end {
    uint64_t id; // Unique within its kind. A socket's is its inode.
    uint8_t kind, access;
};

// `folder` is a task's /proc/ID/fd. `link` gets the start of what the descriptor is called there.
struct channel_end channel_of(int folder, int fd, char link[LINK_BYTES]);

// Opens the task's /proc/ID/fd. -1 on failure.
int channel_open_folder(uint32_t id);
// Reads the start of the descriptor's fdinfo as a string.
bool channel_read_info(int folder, int fd, char *text, size_t capacity);
