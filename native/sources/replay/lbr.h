// The stacks of `perf record --call-graph lbr`, for which the processor lists the calls that have not returned.
#pragma once

#include "sources/perf/perf_record.h"
#include "stacks/raw_sample.h"

// Puts them in place of the user frames of `raw`. They last until the next call.
void take_lbr_frames(struct raw_sample *raw, const struct perf_sample *sample);
