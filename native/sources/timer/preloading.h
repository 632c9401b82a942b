// Decides whether a program may be given the library, and makes the environment that does it.
//
// The library removes that from its process's environment again. So only a program that was looked at here ever sees
// it, and any other runs as it would without us. This also runs in the target, perhaps after a vfork: it uses no libc.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define PRELOAD_PATH_BYTES 1024
#define PRELOAD_VARIABLE "LD_PRELOAD="
#define SHARED_FILE_VARIABLE "PERFLAT_TIMER="

struct preload {
    char library[PRELOAD_PATH_BYTES];
    char shared_file[64]; // The helper's descriptor, under /proc.
};

// The two entries that go at the end of an environment.
struct preload_entries {
    char shared_file[sizeof SHARED_FILE_VARIABLE + 64], libraries[2 * PRELOAD_PATH_BYTES];
};

// Opens the helper's file. Negative if the helper is gone, or we are no longer allowed to.
int preload_open_shared_file(const struct preload *preload);

// False if the program must run without the library. `search_path` is NULL unless `program` is looked up in it.
bool preload_prepare(const struct preload *preload, const char *program, const char *search_path,
                     char *const *environment, struct preload_entries *entries);

size_t environment_count(char *const *environment);
// `extended` needs room for three more pointers than the environment has entries.
void environment_extend(char *const *environment, struct preload_entries *entries, char **extended);
// `variable` ends in its `=`. NULL if it is not set.
const char *environment_value(char *const *environment, const char *variable);
// What execvp searches.
const char *environment_search_path(char *const *environment);

// Returns the rest of `text`, or NULL.
const char *after_prefix(const char *text, const char *prefix);
// Appends to a string, unless that does not fit.
bool append_text(char *string, size_t capacity, const char *text);
