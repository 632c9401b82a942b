// Notes how long a hypervisor kept each CPU from running. For the main thread only.
#pragma once

#include <stdint.h>

// Adds a row to STEALS for each CPU that lost time since the last call. The first call only takes the totals.
void steal_note(uint64_t time_ns);
