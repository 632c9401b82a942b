#pragma once

// perflat-helper dump PID
//
// Looks once at every thread of a process and its descendants. It writes a recording's chunks to standard output: the
// tables of the stacks, and a META document for each thread, task and name, which perflat/live/snapshot.py reads.
// `argv` starts at "dump".
int dump_main(int argc, char **argv);
