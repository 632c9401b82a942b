#include "sources/perf/rates.h"

#include "output/writer.h"

#define LONGEST_SCAN_INTERVAL_NS (20 * MILLISECOND_NS)
// A thread's first period has no sample. The full rate holds while threads come and go so fast that the longest
// period would hide a notable share of the wall clock.
#define HIDDEN_PER_THREAD_NS (20 * MILLISECOND_NS)
#define MEMORY_NS (10 * SECOND_NS)
#define HOLD_ABOVE_NS (MEMORY_NS / 20)
#define RELEASE_BELOW_NS (MEMORY_NS / 40)
// Threads that inherited their timers hand them over with the CPU. With timers of their own, each such switch costs
// about 2 µs more. Where turns are shorter than this, that outweighs the samples saved.
#define SHORTEST_TURN_NS (100 * MICROSECOND_NS)

static struct {
    pthread_mutex_t lock;
    _Atomic uint64_t period_ns;
    bool is_crowded;
    _Atomic uint64_t scan_interval_ns;
} held = {.lock = PTHREAD_MUTEX_INITIALIZER, .scan_interval_ns = FIRST_SCAN_INTERVAL_NS};

static uint64_t first_period_ns, wished_period_ns, chosen_ns;
// These fade over MEMORY_NS.
static _Atomic uint64_t hidden_ns;
static double spare_turn_ns;
static bool has_brief_threads;

void rates_start(uint64_t period_ns) {
    first_period_ns = wished_period_ns = held.period_ns = period_ns;
    chosen_ns = now_ns();
}

void rates_wish_period(uint64_t period_ns) { wished_period_ns = period_ns; }

uint64_t rates_choose_period_ns(struct cpu_turns turns) {
    uint64_t passed_ns = now_ns() - chosen_ns;
    chosen_ns += passed_ns;
    double faded = (double)MIN(passed_ns, MEMORY_NS) / MEMORY_NS;
    hidden_ns -= (uint64_t)((double)hidden_ns * faded);
    spare_turn_ns += (double)turns.run_ns - (double)(turns.handovers * SHORTEST_TURN_NS) - spare_turn_ns * faded;
    has_brief_threads = hidden_ns > (has_brief_threads ? RELEASE_BELOW_NS : HOLD_ABOVE_NS);
    bool is_cheapest_as_it_is = spare_turn_ns < 0 && held.period_ns == first_period_ns;
    return has_brief_threads || is_cheapest_as_it_is ? first_period_ns : wished_period_ns;
}

void rates_note_exit(uint64_t life_ns) { hidden_ns += MIN(life_ns, HIDDEN_PER_THREAD_NS); }

static void hold(uint64_t period_ns, bool is_crowded) {
    uint64_t interval_ns = MAX(is_crowded ? MIN(period_ns, LONGEST_SCAN_INTERVAL_NS) : 0, FIRST_SCAN_INTERVAL_NS);
    if (period_ns != held.period_ns || interval_ns != held.scan_interval_ns)
        writer_add(TABLE_RATES, &(struct rate_record){now_ns(), period_ns, interval_ns});
    held.period_ns = period_ns;
    held.is_crowded = is_crowded;
    held.scan_interval_ns = interval_ns;
}

void rates_note_period(uint64_t period_ns) {
    pthread_mutex_lock(&held.lock);
    hold(period_ns, held.is_crowded);
    pthread_mutex_unlock(&held.lock);
}

void rates_note_crowding(bool is_crowded) {
    pthread_mutex_lock(&held.lock);
    hold(held.period_ns, is_crowded);
    pthread_mutex_unlock(&held.lock);
}

uint64_t rates_scan_interval_ns(void) { return held.scan_interval_ns; }
