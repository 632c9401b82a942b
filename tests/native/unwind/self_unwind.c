// Unwinds itself in the situation that its argument names. Each look at the stack is one line of JSON, with
// the frames that glibc's backtrace() finds beside ours.
#include <alloca.h>
#include <execinfo.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <ucontext.h>

#include "own_process.h"

#define APART __attribute__((noinline, noclone))
#define KEEP(value) __asm__ volatile("" : : "r"(value) : "memory")

enum { MAX_FRAMES = 100 };

typedef void kernel(void **return_address, void *stale_return_address);
kernel realigning_kernel, realigning_kernel_end, pivoting_kernel, misdescribed_kernel, framed_kernel,
    hopeless_kernel;

static struct unwind_target target;
static struct unwind_cache *cache;
// backtrace() cannot leave a kernel, so its callers are noted before it runs.
static void *kernel_callers[MAX_FRAMES];
static int kernel_caller_count;
static bool starts_in_handler;

#ifdef __x86_64__
#define PC(context) (context)->uc_mcontext.gregs[REG_RIP]
#define FAULT() __asm__ volatile("xorl %%r11d, %%r11d; movl (%%r11), %%r11d" ::: "r11", "memory")
enum { FAULT_SIZE = 3 };

static struct registers registers_of(const ucontext_t *context) {
    const greg_t *saved = context->uc_mcontext.gregs;
    return (struct registers){PC(context), saved[REG_RSP], saved[REG_RBP], saved[REG_RBX], 0, true, true, false};
}
#else
#define PC(context) (context)->uc_mcontext.pc
#define FAULT() __asm__ volatile("mov x9, #0; ldr wzr, [x9]" ::: "x9", "memory")
enum { FAULT_SIZE = 4 };

static struct registers registers_of(const ucontext_t *context) {
    const mcontext_t *saved = &context->uc_mcontext;
    return (struct registers){saved->pc, saved->sp, saved->regs[29], saved->regs[19], saved->regs[30], 1, 1, 1};
}
#endif

static void print_unwound(const char *label, struct registers registers) {
    static const char *const ends[] = {"root", "cut", "limit"};
    struct unwind_frame frames[MAX_FRAMES];
    struct unwind_result result = unwind_stack(cache, &target, &registers, frames, MAX_FRAMES);
    printf("\"%s\": {\"end\": \"%s\", \"frames\": [", label, ends[result.end]);
    for (size_t index = 0; index < result.frame_count; index++)
        printf("%s[%lu, %lu, %lu, %d]", index ? "," : "", frames[index].pc, frames[index].sp, frames[index].cfa,
               frames[index].is_return_address);
    printf("]}, ");
}

static void look(int signal_number, siginfo_t *info, void *interrupted) {
    (void)info;
    ucontext_t here, *context = interrupted;
    getcontext(&here);
    struct registers registers = registers_of(starts_in_handler ? &here : context);
    printf("{");
    print_unwound("sampled", registers);
    print_unwound("blocked", (struct registers){.pc = registers.pc, .sp = registers.sp});

    void *traced[2 * MAX_FRAMES] = {(void *)PC(context)};
    int count = 1 + kernel_caller_count;
    memcpy(traced + 1, kernel_callers, sizeof kernel_callers);
    if (!kernel_caller_count)
        count = backtrace(traced, 2 * MAX_FRAMES);
    printf("\"pc\": %lu, \"backtrace\": [", (uint64_t)PC(context));
    for (int index = 0; index < count; index++)
        printf("%s%lu", index ? "," : "", (uint64_t)traced[index]);
    printf("]}\n");
    if (signal_number == SIGSEGV)
        PC(context) += FAULT_SIZE;
}

static APART void nothing(void) { KEEP(0); }

static APART void innermost(void) {
    nothing();
    FAULT();
    nothing();
}

static int compare(const void *left, const void *right) {
    innermost();
    return *(const int *)left - *(const int *)right;
}

static APART void through_libc(void) {
    int numbers[] = {2, 1};
    qsort(numbers, 2, sizeof numbers[0], compare);
    KEEP(numbers);
}

static APART void recurse(int depth, void (*last)(void)) {
    if (depth)
        recurse(depth - 1, last);
    else
        last();
    KEEP(depth);
}

static volatile size_t buffer_size = 3000;

// Its buffer holds the return addresses of the calls made before it.
static APART void with_alloca(void) {
    KEEP(alloca(buffer_size));
    innermost();
    KEEP(0);
}

static APART void over_stale_frames(void) {
    recurse(60, nothing);
    with_alloca();
    KEEP(0);
}

// An aligned local, a variable size and arguments on the stack make GCC realign through another register.
static APART void realigned(long a, long b, long c, long d, long e, long f, long g, long h, long i) {
    _Alignas(128) char aligned[128];
    KEEP(aligned);
    KEEP(alloca(buffer_size));
    innermost();
    KEEP(a + b + c + d + e + f + g + h + i);
}

static APART void call_realigned(void) {
    realigned(1, 2, 3, 4, 5, 6, 7, 8, buffer_size);
    KEEP(0);
}

static APART __attribute__((noreturn)) void never_returns(void) {
    innermost();
    exit(0);
}

static APART void ends_in_a_call(void) { never_returns(); }

static APART void call_kernel(kernel *function) {
    kernel_caller_count = backtrace(kernel_callers, MAX_FRAMES);
    function(&kernel_callers[0], kernel_callers[1]);
    kernel_caller_count = 0;
}

static void *run_thread(void *argument) {
    target = own_process();
    through_libc();
    return argument;
}

static void in_thread(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, run_thread, NULL);
    pthread_join(thread, NULL);
}

static void in_handler(void) {
    starts_in_handler = true;
    through_libc();
}

static void on_signal_stack(void) {
    static char stack[1 << 18];
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
    in_handler();
}

static void in_jit_code(void) {
    size_t size = (char *)realigning_kernel_end - (char *)realigning_kernel;
    char *code = mmap(NULL, size, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(code, (void *)realigning_kernel, size);
    __builtin___clear_cache(code, code + size);
    target = own_process();
    call_kernel((kernel *)code);
}

static void too_deep(void) { recurse(MAX_FRAMES + 20, innermost); }

#ifdef __x86_64__
static APART void varied_work(void) {
    char text[64];
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    snprintf(text, sizeof text, "%f %s", strtod("2.5", NULL), "text");
    KEEP(text);
}

static void toggle_trap_flag(int signal_number, siginfo_t *info, void *interrupted) {
    (void)signal_number, (void)info;
    ((ucontext_t *)interrupted)->uc_mcontext.gregs[REG_EFL] ^= 0x100;
}

// The trap flag stops at every instruction: in prologues, the PLT, the dynamic loader and the vDSO.
static APART void single_step(void) {
    sigaction(SIGUSR1, &(struct sigaction){.sa_sigaction = toggle_trap_flag, .sa_flags = SA_SIGINFO}, NULL);
    raise(SIGUSR1);
    varied_work();
    raise(SIGUSR1);
    KEEP(0);
}
#endif

static const struct {
    const char *name;
    void (*function)(void);
    kernel *kernel;
} situations[] = {
#define SITUATION(name) {#name, name, NULL}
#define KERNEL(name) {#name, NULL, name}
    SITUATION(through_libc), SITUATION(over_stale_frames), SITUATION(call_realigned), SITUATION(ends_in_a_call),
    SITUATION(in_thread),    SITUATION(in_handler),        SITUATION(on_signal_stack), SITUATION(in_jit_code),
    SITUATION(too_deep),     KERNEL(realigning_kernel),    KERNEL(pivoting_kernel),    KERNEL(misdescribed_kernel),
    KERNEL(framed_kernel),   KERNEL(hopeless_kernel),
#ifdef __x86_64__
    SITUATION(single_step),
#endif
};

// Makes the kernel grow the stack's mapping before we read where it lies.
static APART void grow_stack(void) {
    char room[1 << 18];
    memset(room, 0, sizeof room);
    KEEP(room);
}

int main(int argc, char **argv) {
    backtrace(kernel_callers, 1); // The first call loads libgcc.
    setvbuf(stdout, NULL, _IOFBF, 1 << 16);
    grow_stack();
    cache = unwind_cache_new();
    target = own_process();
    struct sigaction action = {.sa_sigaction = look, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    sigaction(SIGSEGV, &action, NULL);
    sigaction(SIGTRAP, &action, NULL);
    for (size_t index = 0; argc == 2 && index < sizeof situations / sizeof situations[0]; index++) {
        if (strcmp(argv[1], situations[index].name) != 0)
            continue;
        if (situations[index].kernel)
            call_kernel(situations[index].kernel);
        else
            situations[index].function();
        return 0;
    }
    return 2;
}
