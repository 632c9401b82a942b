// Owns the shared file, and follows the processes that claim a segment of it. For the scans' thread only.
#pragma once

#include "sources/poll/scan.h"

// Returns the file's descriptor, or -1.
int segments_create(uint64_t tick_ns, uint32_t ticks_per_sample);

// Any thread may call this one. It takes effect at the next drain, and 0 ends the sampling.
void segments_set_ticks_per_sample(uint32_t ticks_per_sample);

// Adds to the recording all that the processes have handed over. Returns whether a sample came after a wait.
bool segments_drain(struct sampler *sampler);

extern const struct scan_partner segments_partner;
