#pragma once

// perflat-helper record CONTROL_FD OUTPUT_FD BACKEND PERIOD_NS DELAY_NS DURATION_NS attach PID... [-- FOLDER...]
// perflat-helper record CONTROL_FD OUTPUT_FD BACKEND PERIOD_NS DELAY_NS DURATION_NS launch COMMAND...
//
// BACKEND is auto, perf, timer or poll. A duration of 0 is no limit. Each FOLDER is removed if the front end dies while
// we record. `argv` starts at "record".
int record_main(int argc, char **argv);
