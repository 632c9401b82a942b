// Passes rows from standard input through the helper's writer. Each lot starts with its table, row count and size.
// An empty one flushes.
#include <stdio.h>
#include <stdlib.h>

#include "output/writer.h"

int main(void) {
    writer_start(1);
    struct batch *batch = batch_new();
    for (uint64_t lot[3]; fread(lot, sizeof lot, 1, stdin) == 1;) {
        if (!lot[1]) {
            writer_flush();
            continue;
        }
        void *rows = malloc(lot[2]);
        if (fread(rows, lot[2], 1, stdin) != 1)
            return 1;
        batch_add(batch, lot[0], rows, lot[1]);
        free(rows);
    }
    writer_flush();
    return writer_error();
}
