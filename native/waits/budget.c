#include "waits/budget.h"

#define TIME_PER_CREDIT 100
#define MAX_CREDIT_NS (10 * (int64_t)MILLISECOND_NS)
#define MAX_READING_NS (500 * MICROSECOND_NS)

static int64_t credit_ns;
static uint64_t credited_until_ns, reading_ns, step_start_ns;

void budget_begin_reading(void) {
    uint64_t time_ns = now_ns();
    credit_ns = MIN(credit_ns + (int64_t)((time_ns - credited_until_ns) / TIME_PER_CREDIT), MAX_CREDIT_NS);
    credited_until_ns = time_ns;
    reading_ns = 0;
}

bool budget_allows(bool is_urgent) {
    if (reading_ns >= MAX_READING_NS || (credit_ns <= 0 && !is_urgent))
        return false;
    step_start_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
    return true;
}

void budget_charge(void) {
    uint64_t spent_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID) - step_start_ns;
    reading_ns += spent_ns;
    credit_ns = MAX(credit_ns - (int64_t)spent_ns, -MAX_CREDIT_NS);
}
