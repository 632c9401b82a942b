#pragma once

// perflat-helper record CONTROL_FD OUTPUT_FD BACKEND PERIOD_NS DELAY_NS DURATION_NS attach PID...
// perflat-helper record CONTROL_FD OUTPUT_FD BACKEND PERIOD_NS DELAY_NS DURATION_NS launch COMMAND...
//
// BACKEND is auto, perf or poll. A duration of 0 is no limit. `argv` starts at "record".
int record_main(int argc, char **argv);
