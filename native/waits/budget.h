// Keeps the search for descriptors' other ends to 1% of a CPU, however many descriptors there are.
#pragma once

#include "base/support.h"

// Starts the allowance of one blocked thread's reading.
void budget_begin_reading(void);
// Whether another step may be taken. An urgent one is limited only by the reading's allowance.
bool budget_allows(bool is_urgent);
// Charges the time since budget_allows.
void budget_charge(void);
