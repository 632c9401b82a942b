#include "base/totals.h"

struct totals totals;
