// Interns sets of processes as groups of PEERS.
#pragma once

#include "base/support.h"

// Sorts `pids`, which may repeat. 0 for an empty set.
uint32_t peers_intern(uint32_t *pids, size_t count);
