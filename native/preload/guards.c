// Wraps the calls by which a program could come to notice the signal, or be hurt by it. Each call still does what
// the program asked for. Where sampling cannot go on beside that, it stops first.
#include <errno.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>

#include "preload/handler.h"
#include "preload/process.h"
#include "preload/symbols.h"
#include "preload/threads.h"

typedef void (*signal_handler)(int);
typedef int mask_changer(int how, const sigset_t *set, sigset_t *old_set);

// Daemons put all signals back to their defaults. For ours that means to ignore it, which our handler does as well.
static bool can_keep_signal(int number, bool wants_default) {
    if (number != TIMER_SIGNAL || !process_is_sampled())
        return false;
    if (wants_default && process_has_handler())
        return true;
    process_step_back(POLL_OWN_HANDLER);
    return false;
}

WRAPPER(int, sigaction, (int number, const struct sigaction *action, struct sigaction *old_action)) {
    if (action && can_keep_signal(number, action->sa_handler == SIG_DFL)) {
        struct sigaction shown = process.shown_action;
        process.shown_action = *action;
        if (old_action)
            *old_action = shown;
        return 0;
    }
    int result = NEXT(sigaction)(number, action, old_action);
    if (result == 0 && old_action && old_action->sa_sigaction == handle_signal)
        *old_action = process.shown_action;
    return result;
}

#define HANDLER_SETTER(name) \
    WRAPPER(signal_handler, name, (int number, signal_handler handler)) { \
        if (can_keep_signal(number, handler == SIG_DFL)) \
            return SIG_DFL; \
        signal_handler old_handler = NEXT(name)(number, handler); \
        return (void *)old_handler == (void *)handle_signal ? SIG_DFL : old_handler; \
    }

HANDLER_SETTER(signal)
HANDLER_SETTER(bsd_signal)
HANDLER_SETTER(sysv_signal)
HANDLER_SETTER(__sysv_signal)
HANDLER_SETTER(sigset)

static bool holds_signal(const sigset_t *set) { return *(const uint64_t *)set >> (TIMER_SIGNAL - 1) & 1; }

// A blocked signal would stay pending, and sigwait or a ppoll that unblocks it would return early.
//
// Where the mask is not what we left it as, this is a handler of the program's, and the mask is only borrowed.
static int block_signal(struct sampled_thread *thread, mask_changer *change, int how, const sigset_t *set,
                        sigset_t *old_set) {
    bool blocked_before = thread->blocks_signal;
    thread->blocks_signal = true;
    thread_set_timer(thread, 0);
    int result = change(how, set, old_set);
    if (result != 0 || (!blocked_before && holds_signal(old_set)))
        thread->blocks_signal = blocked_before;
    else if (blocked_before && !holds_signal(old_set))
        thread->has_borrowed_mask = true;
    thread_resume(thread);
    return result;
}

static int change_mask(mask_changer *change, int how, const sigset_t *set, sigset_t *old_set) {
    struct sampled_thread *thread = set && (how == SIG_SETMASK || holds_signal(set)) ? own_thread() : NULL;
    if (!thread)
        return change(how, set, old_set);
    sigset_t own_old_set;
    old_set = old_set ? old_set : &own_old_set;
    if (how != SIG_UNBLOCK && holds_signal(set))
        return block_signal(thread, change, how, set, old_set);
    int result = change(how, set, old_set);
    if (result == 0 && thread->blocks_signal && holds_signal(old_set)) {
        thread->blocks_signal = thread->has_borrowed_mask;
        thread->has_borrowed_mask = false;
        thread_resume(thread);
    }
    return result;
}

WRAPPER(int, sigprocmask, (int how, const sigset_t *set, sigset_t *old_set)) {
    return change_mask(NEXT(sigprocmask), how, set, old_set);
}

WRAPPER(int, pthread_sigmask, (int how, const sigset_t *set, sigset_t *old_set)) {
    return NEXT(pthread_sigmask) ? change_mask(NEXT(pthread_sigmask), how, set, old_set) : ENOSYS;
}

// A runtime that finds an alternate stack leaves out its own, so ours is shown as none.
WRAPPER(int, sigaltstack, (const stack_t *stack, stack_t *old_stack)) {
    struct sampled_thread *thread = stack ? own_thread() : NULL;
    if (thread) {
        thread->has_small_stack = true;
        thread_set_timer(thread, 0);
    }
    int result = NEXT(sigaltstack)(stack, old_stack);
    if (result == 0 && old_stack && is_our_signal_stack(old_stack))
        *old_stack = (stack_t){.ss_flags = SS_DISABLE};
    if (thread) {
        thread_check_signal_stack(thread);
        thread_resume(thread);
    }
    return result;
}

// A filter may kill for any system call of ours, and its children inherit it.
static void make_way_for_filter(void) {
    bool was_sampled = process_is_sampled();
    process_step_back(POLL_SECCOMP);
    process.is_filtered = true;
    if (was_sampled)
        threads_await_quiet();
}

// These two are variadic, but both processors pass such arguments as they pass fixed ones.
WRAPPER(int, prctl, (int option, long a, long b, long c, long d)) {
    if (option == PR_SET_SECCOMP)
        make_way_for_filter();
    return NEXT(prctl)(option, a, b, c, d);
}

static void prepare_for(long number, int first, int second, long third) {
    // libseccomp asks what the kernel can do by calls that must fail.
    bool sets_filter = first == SECCOMP_SET_MODE_STRICT ? !second : first == SECCOMP_SET_MODE_FILTER && third;
    if ((number == SYS_seccomp && sets_filter) || (number == SYS_prctl && first == PR_SET_SECCOMP))
        make_way_for_filter();
    if (number == SYS_rt_sigaction && first == TIMER_SIGNAL)
        process_step_back(POLL_OWN_HANDLER);
}

WRAPPER(long, syscall, (long number, long a, long b, long c, long d, long e, long f)) {
    if (number == SYS_seccomp || number == SYS_prctl || number == SYS_rt_sigaction)
        prepare_for(number, (int)a, (int)b, c);
    return NEXT(syscall)(number, a, b, c, d, e, f);
}
