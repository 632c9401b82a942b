// Decides how far the sampling and the scan may slow down, and writes RATES.
//
// Either slows only where that saves the program time and leaves the profile as right as it was.
#pragma once

#include "base/support.h"

struct cpu_turns {
    uint64_t run_ns;
    uint64_t handovers; // Switches straight from one recorded thread to another.
};

void rates_start(uint64_t period_ns);

// For the main thread: the session's wish, and the period that suits the program now.
void rates_wish_period(uint64_t period_ns);
uint64_t rates_choose_period_ns(struct cpu_turns since_last_call);

// Any thread may call the rest.
void rates_note_period(uint64_t period_ns); // It holds from now on.
void rates_note_exit(uint64_t life_ns);
// Whether the scans displace the program's threads. Then they come no more often than samples.
void rates_note_crowding(bool is_crowded);
uint64_t rates_scan_interval_ns(void); // On average.
