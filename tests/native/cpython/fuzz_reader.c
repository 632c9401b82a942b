// Reads a live process, while damaging a seeded share of the bytes that arrive. Real memory takes the reader
// far deeper than noise would. Prints how often each outcome came about.
//
// Usage: fuzz_reader PID SEED ROUNDS
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "attach.h"
#include "cpython/reader_state.h"

static uint64_t random_state, words_per_damage;
static uint64_t seen_words[256];

static uint64_t next_random(void) {
    random_state ^= random_state << 13;
    random_state ^= random_state >> 7;
    return random_state ^= random_state << 17;
}

static uint64_t damaged(uint64_t word, uint64_t address) {
    switch (next_random() % 8) {
    case 0:
        return 0;
    case 1:
        return UINT64_MAX - next_random() % 16;
    case 2:
        return word ^ UINT64_C(1) << next_random() % 64;
    case 3:
        return address - next_random() % 8 * 8; // A loop of links.
    case 4:
        return next_random() >> next_random() % 64;
    default:
        return seen_words[next_random() % 256]; // A real object in the wrong place.
    }
}

size_t __wrap_target_read_spans(pid_t pid, const struct target_span *spans, size_t count) {
    size_t whole = __real_target_read_spans(pid, spans, count);
    for (size_t i = 0; i < count; i++)
        if (i >= whole)
            memset(spans[i].buffer, 0xA5, spans[i].size); // So that the sanitizer checks this buffer too.
    for (size_t i = 0; words_per_damage && i < whole; i++) {
        if (next_random() % (4 * words_per_damage) == 0)
            return errno = EFAULT, i;
        for (size_t offset = 0; offset + 8 <= spans[i].size; offset += 8) {
            uint64_t word = python_word(spans[i].buffer, offset);
            if (word >> 32)
                seen_words[next_random() % 256] = word;
            if (next_random() % words_per_damage == 0)
                word = damaged(word, spans[i].address + offset);
            memcpy((char *)spans[i].buffer + offset, &word, 8);
        }
    }
    return whole;
}

static uint32_t intern(void *context, const struct python_code *code) {
    (void)context;
    uint32_t sum = 0;
    for (uint32_t i = 0; i < code->name_size; i++)
        sum += (unsigned char)code->name[i];
    for (uint32_t i = 0; i < code->file_size; i++)
        sum += (unsigned char)code->file[i];
    return sum + 1;
}

int main(int argc, char **argv) {
    if (argc != 4)
        return 2;
    pid_t pid = atoi(argv[1]);
    random_state = strtoull(argv[2], NULL, 10) * 0x9E3779B97F4A7C15 | 1;
    struct python_process *original = attach(pid);
    struct python_reader *reader = python_reader_new(intern, NULL);
    unsigned outcomes[3] = {0}, chains = 0;
    for (int round = 0; round < atoi(argv[3]); round++) {
        // A copy has learnt nothing yet, and it also looks for calls of fork.
        struct python_process *process = python_process_fork(original, pid);
        for (int read = 0; read < 4; read++) {
            struct python_stack stack;
            words_per_damage = next_random() % 4 ? 2u << next_random() % 10 : 0;
            outcomes[python_read_stack(reader, process, pid, &stack)]++;
            if (stack.depth > PYTHON_MAX_FRAMES)
                abort();
            reader->await_cost_repaid_ns = 0;
            words_per_damage = 2u << next_random() % 10;
            struct python_await *await = python_await_begin(reader, process, pid);
            bool is_timer;
            chains += await && python_await_end(reader, process, await, next_random() >> 16, &stack, &is_timer);
            python_is_gil_futex(process, next_random());
        }
        python_process_free(process);
    }
    python_reader_free(reader);
    python_process_free(original);
    printf("{\"no_frames\": %u, \"frames\": %u, \"unreadable\": %u, \"chains\": %u}\n", outcomes[PYTHON_NO_FRAMES],
           outcomes[PYTHON_FRAMES], outcomes[PYTHON_UNREADABLE], chains);
    return 0;
}
