// Takes a sample of the thread that the signal interrupted. It never waits, locks or calls malloc.
#pragma once

#include <signal.h>

void handle_signal(int number, siginfo_t *info, void *context);
