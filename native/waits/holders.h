// Which recorded processes hold a channel. It lists their descriptors on demand, a slice at a time.
#pragma once

#include "waits/channel.h"

struct holder {
    uint32_t pid;
    uint32_t standard_stream_of; // Its parent's pid, if it holds the channel as its input, output or error. Else 0.
};

// Appends a struct holder for each descriptor of this channel that has some of this access. Returns false if there
// may be others, because some process has not been listed since the channel was first asked for.
bool holders_find(struct channel_end wanted, struct buffer *holders);
