#include "output/writer.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/support.h"
#include "output/deltas.h"

#define CHUNK_BYTES (256 << 10) // Small enough to be encoded and decoded within a core's cache.
#define MIN_DELTA_ROWS 32       // Fewer are not worth a reader's time to decode.
#define MAX_PENDING_BYTES (64 << 20) // Of one table in one batch.

struct batch {
    pthread_mutex_t lock;
    struct buffer rows[TABLE_COUNT];
    struct batch *next;
};

static const struct layout {
    char tag[5];
    uint16_t row_bytes, time_fields;
    const char *column_widths;
} LAYOUTS[TABLE_COUNT] = {TABLE_LAYOUTS};

static int output_fd;
static _Atomic int first_error;
static struct batch shared = {.lock = PTHREAD_MUTEX_INITIALIZER};
static uint32_t shared_row_counts[TABLE_COUNT];
static _Atomic(struct batch *) batches = &shared;
static struct buffer staged[TABLE_COUNT];
static uint32_t crc_tables[8][256];

void writer_start(int fd) {
    output_fd = fd;
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (int bit = 0; bit < 64; bit++) {
            crc = crc >> 1 ^ (crc & 1 ? 0xEDB88320 : 0);
            crc_tables[bit / 8][byte] = crc;
        }
    }
}

// zlib's CRC-32, eight bytes a step: a storm of context switches writes over 10 MB a second.
static uint32_t extend_crc(uint32_t crc, const uint8_t *bytes, size_t size) {
    crc = ~crc;
    for (; size >= 8; bytes += 8, size -= 8) {
        uint64_t word;
        memcpy(&word, bytes, 8);
        word ^= crc;
        crc = 0;
#pragma GCC unroll 8
        for (int index = 0; index < 8; index++)
            crc ^= crc_tables[7 - index][(uint8_t)(word >> 8 * index)];
    }
    while (size--)
        crc = crc >> 8 ^ crc_tables[0][(uint8_t)(crc ^ *bytes++)];
    return ~crc;
}

static void append_locked(struct batch *batch, enum table table, const void *rows, size_t count) {
    if (batch->rows[table].size > MAX_PENDING_BYTES)
        first_error = ENOBUFS;
    else
        buffer_append(&batch->rows[table], rows, count * LAYOUTS[table].row_bytes);
}

// Returns how many rows came before these.
static uint32_t add_shared(enum table table, const void *rows, size_t count) {
    pthread_mutex_lock(&shared.lock);
    append_locked(&shared, table, rows, count);
    uint32_t earlier = shared_row_counts[table];
    if (__builtin_add_overflow(earlier, count, &shared_row_counts[table]))
        first_error = EOVERFLOW;
    pthread_mutex_unlock(&shared.lock);
    return earlier;
}

uint32_t writer_add(enum table table, const void *row) { return add_shared(table, row, 1) + 1; }

struct text_ref writer_add_text(const char *text, size_t size) {
    return (struct text_ref){add_shared(TABLE_TEXT, text, size), (uint32_t)size};
}

struct batch *batch_new(void) {
    struct batch *batch = allocate(sizeof *batch);
    pthread_mutex_init(&batch->lock, NULL);
    while (!atomic_compare_exchange_weak(&batches, &batch->next, batch))
        continue;
    return batch;
}

void batch_add(struct batch *batch, enum table table, const void *rows, size_t count) {
    pthread_mutex_lock(&batch->lock);
    append_locked(batch, table, rows, count);
    pthread_mutex_unlock(&batch->lock);
}

// One system call for a chunk keeps it whole, though the front end appends to the same file.
static void write_chunk(const char *tag, struct chunk_header header, struct chunk_times times, void *payload,
                        size_t size) {
    size_t times_bytes = header.flags & CHUNK_TIMED ? sizeof times : 0;
    memcpy(header.tag, tag, sizeof header.tag);
    header.stored_bytes = times_bytes + size;
    uint32_t crc = extend_crc(0, (const uint8_t *)&header, offsetof(struct chunk_header, checksum));
    header.checksum = extend_crc(extend_crc(crc, (const uint8_t *)&times, times_bytes), payload, size);

    struct iovec parts[] = {{&header, sizeof header}, {&times, times_bytes}, {payload, size}};
    while (parts[2].iov_len && !first_error) { // After a short write, the next one gives the reason.
        ssize_t written = writev(output_fd, parts, COUNT_OF(parts));
        if (written <= 0)
            first_error = written ? errno : ENOSPC;
        for (struct iovec *part = parts; written > 0; part++) {
            size_t done = MIN((size_t)written, part->iov_len);
            *part = (struct iovec){(char *)part->iov_base + done, part->iov_len - done};
            written -= (ssize_t)done;
        }
    }
}

static struct chunk_times times_of(const struct layout *layout, const uint8_t *rows, size_t size) {
    struct chunk_times times = {UINT64_MAX, 0};
    for (size_t field = 0; field < layout->time_fields; field++)
        for (size_t offset = field * sizeof(uint64_t); offset < size; offset += layout->row_bytes) {
            uint64_t time_ns;
            memcpy(&time_ns, rows + offset, sizeof time_ns);
            times = (struct chunk_times){MIN(times.earliest_ns, time_ns), MAX(times.latest_ns, time_ns)};
        }
    return times;
}

static void write_rows(enum table table, uint8_t *rows, size_t size) {
    static uint8_t encoded[CHUNK_BYTES];
    const struct layout *layout = &LAYOUTS[table];
    size_t encoded_bytes = 0;
    // Samples stay plain, because `record` reads them all again before it can exit.
    if (layout->time_fields && table != TABLE_SAMPLES && size / layout->row_bytes >= MIN_DELTA_ROWS)
        encoded_bytes = encode_deltas(rows, size, layout->row_bytes, layout->column_widths, encoded);
    uint16_t flags = (layout->time_fields ? CHUNK_TIMED : 0) | (encoded_bytes ? CHUNK_DELTAS : 0);
    struct chunk_header header = {.record_bytes = layout->row_bytes, .flags = flags, .raw_bytes = size};
    write_chunk(layout->tag, header, times_of(layout, rows, size), encoded_bytes ? encoded : rows,
                encoded_bytes ? encoded_bytes : size);
}

void writer_flush(void) {
    // Taking the tables in reverse order means that whatever a row refers to is taken too.
    for (int table = TABLE_COUNT - 1; table >= 0; table--) {
        staged[table].size = 0;
        for (struct batch *batch = batches; batch; batch = batch->next) {
            pthread_mutex_lock(&batch->lock);
            buffer_append(&staged[table], batch->rows[table].bytes, batch->rows[table].size);
            batch->rows[table].size = 0;
            pthread_mutex_unlock(&batch->lock);
        }
    }
    for (int table = 0; table < TABLE_COUNT; table++) {
        size_t step = CHUNK_BYTES - CHUNK_BYTES % LAYOUTS[table].row_bytes;
        for (size_t offset = 0; offset < staged[table].size; offset += step)
            write_rows(table, (uint8_t *)staged[table].bytes + offset, MIN(step, staged[table].size - offset));
    }
}

void writer_write_meta(const char *format, ...) {
    char document[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(document, sizeof document, format, arguments);
    va_end(arguments);
    size_t size = strlen(document);
    write_chunk("META", (struct chunk_header){.raw_bytes = size}, (struct chunk_times){0}, document, size);
}

int writer_error(void) { return first_error; }
