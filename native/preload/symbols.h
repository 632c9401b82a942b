// The functions of libc that the library wraps or calls. They are found by hand, as older programs have no dlsym.
#pragma once

#include <stdbool.h>

#define WRAPPED_SYMBOLS(X) \
    X(pthread_create) X(_exit) X(sigaction) X(signal) X(bsd_signal) X(sysv_signal) X(__sysv_signal) X(sigset) \
    X(sigprocmask) X(pthread_sigmask) X(sigaltstack) X(prctl) X(syscall) X(execve) X(execv) X(execvp) X(execvpe) \
    X(execl) X(execle) X(execlp) X(posix_spawn) X(posix_spawnp) X(system) X(popen)
#define CALLED_SYMBOLS(X) \
    X(pthread_self) X(pthread_key_create) X(pthread_setspecific) X(pthread_atfork) X(__register_atfork) \
    X(__errno_location)

#define AS_ENUMERATOR(name) SYMBOL_##name,
enum symbol { WRAPPED_SYMBOLS(AS_ENUMERATOR) CALLED_SYMBOLS(AS_ENUMERATOR) SYMBOL_COUNT };

// The definition that the program would use without us, or NULL.
void *next_definition(enum symbol symbol);
// For a function whose wrapper, or whose declaration, is in sight.
#define NEXT(name) ((__typeof__(&wrap_##name))next_definition(SYMBOL_##name))
#define LIBC(name) ((__typeof__(&name))next_definition(SYMBOL_##name))

// Defines wrap_NAME, and exports it as NAME.
#define WRAPPER(type, name, parameters) \
    __asm__(".globl " #name "\n.type " #name ", %function\n.set " #name ", wrap_" #name); \
    type wrap_##name parameters; \
    type wrap_##name parameters

// Finding takes the loader's lock, which a signal handler or a vfork's child must not. So this finds them ahead.
void find_all_symbols(void);

// For a library that was not preloaded: sends the calls of what is loaded by now to the wrappers.
void redirect_loaded_code(void);
