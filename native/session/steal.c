#include "session/steal.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/support.h"
#include "output/writer.h"

static struct {
    uint64_t noted_ns;
    bool is_never_stolen; // Nothing since boot, as on bare metal. On a large host the file is slow to read.
    uint64_t totals_ns[NO_CPU];
} steal;

void steal_note(uint64_t time_ns) {
    FILE *stat = steal.is_never_stolen ? NULL : fopen("/proc/stat", "re");
    if (!stat)
        return;
    uint64_t unit_ns = SECOND_NS / (uint64_t)sysconf(_SC_CLK_TCK), all_ns = 0;
    char line[512];
    while (fgets(line, sizeof line, stat) && strncmp(line, "cpu", 3) == 0) {
        unsigned cpu;
        uint64_t units;
        if (line[3] == ' ' || sscanf(line, "cpu%u %*s %*s %*s %*s %*s %*s %*s %" SCNu64, &cpu, &units) != 2 ||
            cpu >= NO_CPU)
            continue;
        uint64_t total_ns = units * unit_ns;
        if (steal.noted_ns && total_ns > steal.totals_ns[cpu]) {
            struct steal_record row = {steal.noted_ns, time_ns, total_ns - steal.totals_ns[cpu], (uint16_t)cpu};
            writer_add(TABLE_STEALS, &row);
        }
        all_ns += steal.totals_ns[cpu] = total_ns;
    }
    fclose(stat);
    steal.noted_ns = time_ns;
    steal.is_never_stolen = !all_ns;
}
