// Takes one sample of one running thread, on request. The thread is interrupted as by any sample, and not stopped.
#pragma once

#include "sources/perf/ring.h"

// False with errno set. Release it with ring_deinit.
bool single_sample_init(struct ring *ring, uint32_t tid);
// The ring gets a sample once the thread has run for a moment more. Ask again only after that has come.
void single_sample_request(struct ring *ring);
