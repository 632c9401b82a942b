// Hands the library on to each program that this one runs, if that is safe there (sources/timer/preloading.h).
#include <errno.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>

#include "preload/process.h"
#include "preload/symbols.h"
#include "preload/threads.h"

#define SHELL "/bin/sh"
#define MAX_COMMAND_BYTES 4096

struct call {
    enum symbol function; // execve, execvpe, posix_spawn or posix_spawnp.
    const char *program;
    char *const *arguments;
    pid_t *pid;
    const posix_spawn_file_actions_t *actions;
    const posix_spawnattr_t *attributes;
};

static int make_call(const struct call *call, char *const *environment) {
    void *function = next_definition(call->function);
    if (call->function == SYMBOL_posix_spawn || call->function == SYMBOL_posix_spawnp)
        return ((__typeof__(&posix_spawn))function)(call->pid, call->program, call->actions, call->attributes,
                                                    call->arguments, environment);
    // Unpatched kernels from 5.7 to 5.19 use a thread's timer after freeing it, if it is set during an exec.
    struct sampled_thread *thread = own_thread();
    if (thread) {
        thread->is_in_exec = true;
        thread_set_timer(thread, 0);
        process.segment->cause = POLL_NOT_LOADED; // Unless the next program claims a segment.
    }
    int result = ((int (*)(const char *, char *const *, char *const *))function)(call->program, call->arguments,
                                                                                 environment);
    if (thread) {
        thread->is_in_exec = false;
        atomic_compare_exchange_strong(&process.segment->cause, &(uint8_t){POLL_NOT_LOADED}, POLL_NONE);
        thread_resume(thread);
    }
    return result;
}

static int run(struct call call, char *const *environment) {
    struct preload_entries entries;
    bool searches = call.function == SYMBOL_execvpe || call.function == SYMBOL_posix_spawnp;
    if (!process.hands_on || !preload_prepare(&process.preload, call.program,
                                              searches ? environment_search_path(environ) : NULL, environment, &entries))
        return make_call(&call, environment);
    char *extended[environment_count(environment) + 3];
    environment_extend(environment, &entries, extended);
    int result = make_call(&call, extended);
    // The arguments may fit without our variables. posix_spawn returns its error, and exec sets errno.
    bool is_too_long = (result < 0 ? *LIBC(__errno_location)() : result) == E2BIG;
    return is_too_long ? make_call(&call, environment) : result;
}

static int exec(enum symbol function, const char *program, char *const *arguments, char *const *environment) {
    return run((struct call){.function = function, .program = program, .arguments = arguments}, environment);
}

WRAPPER(int, execve, (const char *path, char *const *arguments, char *const *environment)) {
    return exec(SYMBOL_execve, path, arguments, environment);
}

WRAPPER(int, execv, (const char *path, char *const *arguments)) {
    return exec(SYMBOL_execve, path, arguments, environ);
}

WRAPPER(int, execvpe, (const char *name, char *const *arguments, char *const *environment)) {
    return exec(SYMBOL_execvpe, name, arguments, environment);
}

WRAPPER(int, execvp, (const char *name, char *const *arguments)) {
    return exec(SYMBOL_execvpe, name, arguments, environ);
}

static int exec_listed(enum symbol function, const char *program, char *first, va_list *rest, bool lists_environment) {
    va_list counted;
    size_t count = 0;
    va_copy(counted, *rest);
    for (const char *argument = first; argument; argument = va_arg(counted, char *))
        count++;
    va_end(counted);
    char *arguments[count + 1];
    arguments[0] = first;
    for (size_t index = 1; index <= count; index++)
        arguments[index] = va_arg(*rest, char *);
    return exec(function, program, arguments, lists_environment ? va_arg(*rest, char **) : environ);
}

#define LISTING_EXEC(name, function, lists_environment) \
    WRAPPER(int, name, (const char *program, char *first, ...)) { \
        va_list rest; \
        va_start(rest, first); \
        int result = exec_listed(function, program, first, &rest, lists_environment); \
        va_end(rest); \
        return result; \
    }

LISTING_EXEC(execl, SYMBOL_execve, false)
LISTING_EXEC(execle, SYMBOL_execve, true)
LISTING_EXEC(execlp, SYMBOL_execvpe, false)

#define SPAWN(name) \
    WRAPPER(int, name, \
            (pid_t * pid, const char *program, const posix_spawn_file_actions_t *actions, \
             const posix_spawnattr_t *attributes, char *const *arguments, char *const *environment)) { \
        return run((struct call){SYMBOL_##name, program, arguments, pid, actions, attributes}, environment); \
    }

SPAWN(posix_spawn)
SPAWN(posix_spawnp)

static bool append_quoted(char line[MAX_COMMAND_BYTES], const char *before, const char *text) {
    bool fits = append_text(line, MAX_COMMAND_BYTES, before) && append_text(line, MAX_COMMAND_BYTES, "'");
    for (; fits && *text; text++)
        fits = append_text(line, MAX_COMMAND_BYTES, *text == '\'' ? "'\\''" : (char[]){*text, '\0'});
    return fits && append_text(line, MAX_COMMAND_BYTES, "'");
}

// libc starts these shells by a way that cannot be wrapped. So that one replaces itself with one that has the library.
static const char *in_sampled_shell(const char *command, char line[MAX_COMMAND_BYTES]) {
    struct preload_entries entries;
    line[0] = '\0';
    bool can_load = command && process.hands_on && !environment_value(environ, PRELOAD_VARIABLE) &&
                    preload_prepare(&process.preload, SHELL, NULL, environ, &entries) &&
                    append_quoted(line, "export ", entries.shared_file) && append_quoted(line, " ", entries.libraries) &&
                    append_quoted(line, "; exec " SHELL " -c -- ", command) && append_quoted(line, " ", "sh");
    return can_load ? line : command;
}

WRAPPER(int, system, (const char *command)) {
    char line[MAX_COMMAND_BYTES];
    return NEXT(system)(in_sampled_shell(command, line));
}

WRAPPER(FILE *, popen, (const char *command, const char *mode)) {
    char line[MAX_COMMAND_BYTES];
    return NEXT(popen)(in_sampled_shell(command, line), mode);
}
