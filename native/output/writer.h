// Gathers rows in memory and appends them to the recording as chunks. Any thread may add; one flushes.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "output/format.h"

// `fd` is open for appending, and the file already has its header.
void writer_start(int fd);

// Adds a row and returns its id.
uint32_t writer_add(enum table table, const void *row);
struct text_ref writer_add_text(const char *text, size_t size);

// Rows that need no id and come often go into a batch of their CPU's own, so that CPUs share no lock.
struct batch;
struct batch *batch_new(void);
void batch_add(struct batch *batch, enum table table, const void *rows, size_t count);

void writer_flush(void);
// Appends a META document at once. For the flushing thread only.
void writer_write_meta(const char *format, ...) __attribute__((format(printf, 1, 2)));

// The errno that stopped the writing for good, or 0. ENOBUFS means that the disk did not keep up.
int writer_error(void);
