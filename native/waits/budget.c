#include "waits/budget.h"

#define TIME_PER_CREDIT 100
#define MAX_CREDIT_NS (10 * (int64_t)MILLISECOND_NS)
#define MAX_READING_NS MILLISECOND_NS

static struct {
    int64_t credit_ns;
    uint64_t reading_ns;
} budgets[SEARCH_COUNT];
static uint64_t credited_until_ns, step_start_ns;

void budget_begin_reading(void) {
    uint64_t time_ns = now_ns();
    int64_t earned_ns = (int64_t)((time_ns - credited_until_ns) / TIME_PER_CREDIT);
    credited_until_ns = time_ns;
    for (int search = 0; search < SEARCH_COUNT; search++) {
        budgets[search].credit_ns = MIN(budgets[search].credit_ns + earned_ns, MAX_CREDIT_NS);
        budgets[search].reading_ns = 0;
    }
}

bool budget_allows(enum search search, bool is_urgent) {
    if (budgets[search].reading_ns >= MAX_READING_NS || (budgets[search].credit_ns <= 0 && !is_urgent))
        return false;
    step_start_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
    return true;
}

void budget_charge(enum search search) {
    uint64_t spent_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID) - step_start_ns;
    budgets[search].reading_ns += spent_ns;
    budgets[search].credit_ns = MAX(budgets[search].credit_ns - (int64_t)spent_ns, -MAX_CREDIT_NS);
}
