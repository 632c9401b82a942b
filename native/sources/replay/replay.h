// `perflat-helper replay RECORDS_FD TOTALS_FD`: converts the records of a perf.data file as if they came from the
// kernel, and writes what it counted as JSON.
// Standard input holds the plan (plan.h), and the recording's chunks go to standard output.
#pragma once

int replay_main(int argc, char **argv);
