// Keeps a search to 1% of a CPU, and to a millisecond in each wait's reading, however much there is to search.
#pragma once

#include "base/support.h"

enum search { SEARCH_HOLDERS, SEARCH_SOCKETS, SEARCH_COUNT };

void budget_begin_reading(void);
// Whether another step may be taken. An urgent one is limited only by the reading's millisecond.
bool budget_allows(enum search search, bool is_urgent);
// Charges the time since budget_allows.
void budget_charge(enum search search);
