#pragma once

#include "base/support.h"

// Appends, as ints in ascending order, the CPUs on which a target may come to run: it can change its affinity.
void list_cpus(struct buffer *cpus);
