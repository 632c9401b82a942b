// An unwind target for the calling process.
#pragma once

#include "unwind/unwind.h"

// Reads the process's mappings as they are now.
struct unwind_target own_process(void);
