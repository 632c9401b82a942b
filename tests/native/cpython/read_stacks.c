// Drives the reader of Python stacks against a live process, and prints each answer as a line of JSON.
//
// Usage: read_stacks PID, then on standard input:
//   stack TID           one read
//   tally TID COUNT     many reads: how often each pair of innermost functions was seen
//   time TID COUNT      nanoseconds and system calls per read
//   futex ADDRESS       is it the GIL's?
//   await TID           python_await_begin
//   resume TIME_NS      python_await_end
//   fork PID            go on with this child
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "attach.h"
#include "cpython/process.h"

#define MAX_CODES 4096

static struct python_code codes[MAX_CODES];
static uint32_t code_count = 1;
static uint64_t system_calls;

size_t __wrap_target_read_spans(pid_t pid, const struct target_span *spans, size_t count) {
    system_calls++;
    return __real_target_read_spans(pid, spans, count);
}

static uint32_t intern(void *context, const struct python_code *code) {
    (void)context;
    for (uint32_t id = 1; id < code_count; id++) {
        const struct python_code *known = &codes[id];
        if (known->name_size == code->name_size && !memcmp(known->name, code->name, code->name_size) &&
            known->file_size == code->file_size && !memcmp(known->file, code->file, code->file_size) &&
            known->first_line == code->first_line && known->flags == code->flags)
            return id;
    }
    if (code_count == MAX_CODES)
        abort();
    codes[code_count] = *code;
    codes[code_count].name = memcpy(malloc(code->name_size), code->name, code->name_size);
    codes[code_count].file = memcpy(malloc(code->file_size), code->file, code->file_size);
    return code_count++;
}

// One character a byte, so that any bytes survive.
static void print_text(const char *text, uint32_t size) {
    putchar('"');
    for (uint32_t i = 0; i < size; i++)
        printf("\\u%04x", (unsigned char)text[i]);
    putchar('"');
}

static void print_frames(const struct python_stack *stack) {
    printf("\"frames\": [");
    for (uint32_t i = 0; i < stack->depth; i++) {
        const struct python_frame *frame = &stack->frames[i];
        const struct python_code *code = &codes[frame->code];
        printf("%s[", i ? "," : "");
        print_text(code->name, code->name_size);
        putchar(',');
        print_text(code->file, code->file_size);
        printf(",%u,%u,%u,%" PRIu64 "]", frame->line, code->first_line, code->flags, frame->c_stack_address);
    }
    printf("]}\n");
}

static void tally(struct python_reader *reader, struct python_process *process, pid_t tid, uint64_t count) {
    enum { SIDE = 256 };
    uint32_t (*pairs)[SIDE] = calloc(SIDE, sizeof *pairs);
    for (uint64_t i = 0; i < count; i++) {
        struct python_stack stack;
        python_read_stack(reader, process, tid, &stack);
        pairs[stack.depth > 1 ? stack.frames[1].code % SIDE : 0][stack.depth ? stack.frames[0].code % SIDE : 0]++;
        usleep(20);
    }
    const char *separator = "";
    putchar('[');
    for (int caller = 0; caller < SIDE; caller++) {
        for (int callee = 0; callee < SIDE; callee++) {
            if (!pairs[caller][callee])
                continue;
            printf("%s[", separator);
            print_text(codes[caller].name, codes[caller].name_size);
            putchar(',');
            print_text(codes[callee].name, codes[callee].name_size);
            printf(",%u]", pairs[caller][callee]);
            separator = ",";
        }
    }
    puts("]");
    free(pairs);
}

static void time_reads(struct python_reader *reader, struct python_process *process, pid_t tid, uint64_t count) {
    struct python_stack stack;
    uint64_t start_ns = python_now_ns(), calls_before = system_calls;
    for (uint64_t i = 0; i < count; i++)
        python_read_stack(reader, process, tid, &stack);
    printf("{\"ns\": %" PRIu64 ", \"system_calls\": %f}\n", (python_now_ns() - start_ns) / count,
           (double)(system_calls - calls_before) / (double)count);
}

int main(int argc, char **argv) {
    struct python_process *process = argc == 2 ? attach(atoi(argv[1])) : NULL;
    if (!process)
        return puts("null") < 0;
    struct python_reader *reader = python_reader_new(intern, NULL);
    struct python_await *await = NULL;
    uint64_t eval_start, eval_end;
    python_eval_range(process, &eval_start, &eval_end);
    printf("{\"version\": %u, \"status\": %d, \"eval_bytes\": %" PRIu64 "}\n", python_process_version(process),
           python_process_status(process), eval_end - eval_start);

    char line[128], command[16];
    for (fflush(stdout); fgets(line, sizeof line, stdin); fflush(stdout)) {
        uint64_t first = 0, second = 0;
        struct python_stack stack = {0};
        sscanf(line, "%15s %" SCNu64 " %" SCNu64, command, &first, &second);
        if (!strcmp(command, "stack")) {
            int result = python_read_stack(reader, process, (pid_t)first, &stack);
            printf("{\"result\": %d, \"holds_gil\": %d, ", result, stack.holds_gil);
            print_frames(&stack);
        } else if (!strcmp(command, "tally")) {
            tally(reader, process, (pid_t)first, second);
        } else if (!strcmp(command, "time")) {
            time_reads(reader, process, (pid_t)first, second);
        } else if (!strcmp(command, "futex")) {
            puts(python_is_gil_futex(process, first) ? "true" : "false");
        } else if (!strcmp(command, "await")) {
            python_read_stack(reader, process, (pid_t)first, &stack);
            uint64_t start_ns = python_now_ns();
            await = python_await_begin(reader, process, (pid_t)first);
            printf("{\"in_loop\": %d, \"over_limit\": %" PRIu64 ", \"ns\": %" PRIu64 "}\n", await != NULL,
                   python_awaits_over_limit(reader), python_now_ns() - start_ns);
        } else if (!strcmp(command, "resume")) {
            bool is_timer = false, found = python_await_end(reader, process, await, first, &stack, &is_timer);
            printf("{\"found\": %d, \"is_timer\": %d, ", found, is_timer);
            print_frames(&stack);
        } else if (!strcmp(command, "fork")) {
            process = python_process_fork(process, (pid_t)first);
            puts("true");
        }
    }
    return 0;
}
