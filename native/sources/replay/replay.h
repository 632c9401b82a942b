// `perflat-helper replay FD`: converts the records of a perf.data file as if they came from the kernel.
// Standard input holds the plan (plan.h), and the recording's chunks go to standard output.
#pragma once

int replay_main(int argc, char **argv);
