#include "waits/holders.h"

#include <dirent.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "target/tasks.h"
#include "waits/budget.h"

#define BUCKETS 4096
#define SLICE_BYTES 1024 // Of directory entries: about 40 descriptors.
// A process sets up its descriptors when it is young. Later, and the more it has, it is listed more seldom.
#define YOUNG_NS (50 * MILLISECOND_NS)
#define MIN_INTERVAL_NS (2 * MILLISECOND_NS)
#define MAX_INTERVAL_NS SECOND_NS
#define INTERVAL_PER_DESCRIPTOR_NS (2 * MILLISECOND_NS)

struct held {
    LIST_ENTRY(held) in_bucket, in_listing;
    struct listing *listing;
    struct channel_end end;
    int fd;
};
LIST_HEAD(held_list, held);

// One program's descriptors.
struct listing {
    TAILQ_ENTRY(listing) queue;
    uint32_t pid, parent_pid;
    uint64_t since_ns;
    struct held_list found, found_before; // By this pass, and by the last whole one.
    uint64_t pass_start_ns, listed_ns;    // When each of those began, or 0.
    uint64_t descriptor_count;
    off_t position;
};

static struct held_list buckets[BUCKETS];
static TAILQ_HEAD(, listing) listings = TAILQ_HEAD_INITIALIZER(listings); // The next to have a turn is first.
static uint64_t known_changes;
static uint64_t all_listed_ns; // Each process has been listed since, as far as is known.
static struct {
    struct channel_end end;
    uint64_t time_ns;
} first_asked[BUCKETS];

static size_t bucket_of(struct channel_end end) { return mix_hash(end.kind, end.id) % BUCKETS; }

static bool is_same_channel(struct channel_end one, struct channel_end other) {
    return one.kind == other.kind && one.id == other.id;
}

static void forget(struct held_list *list) {
    for (struct held *held; (held = LIST_FIRST(list)); free(held)) {
        LIST_REMOVE(held, in_listing);
        LIST_REMOVE(held, in_bucket);
    }
}

static void follow_processes(void) {
    known_changes = tasks_process_changes();
    for (struct listing *listing = TAILQ_FIRST(&listings), *next; listing; listing = next) {
        next = TAILQ_NEXT(listing, queue);
        const struct process *process = tasks_find_process(listing->pid, NEVER_NS);
        if (process && process->thread_count && process->link.since_ns == listing->since_ns)
            continue;
        forget(&listing->found);
        forget(&listing->found_before);
        TAILQ_REMOVE(&listings, listing, queue);
        free(listing);
    }
    struct buffer pids = {0};
    tasks_list_processes(&pids);
    BUFFER_EACH(uint32_t, pid, &pids) {
        struct process *process = tasks_find_process(*pid, NEVER_NS);
        if (!process || process->has_descriptor_listing)
            continue;
        process->has_descriptor_listing = true;
        struct listing *listing = allocate(sizeof *listing);
        *listing = (struct listing){.pid = *pid, .since_ns = process->link.since_ns};
        TAILQ_INSERT_HEAD(&listings, listing, queue);
        all_listed_ns = 0;
    }
    buffer_free(&pids);
}

static void add_descriptor(struct listing *listing, int folder, int fd) {
    char link[LINK_BYTES];
    struct task_stat stat;
    struct channel_end end = channel_of(folder, fd, link);
    listing->descriptor_count++;
    if (end.kind == CHANNEL_NONE)
        return;
    if (fd <= STDERR_FILENO && !listing->parent_pid && proc_task_stat(listing->pid, listing->pid, &stat))
        listing->parent_pid = stat.parent_pid;
    struct held *held = allocate(sizeof *held);
    *held = (struct held){.listing = listing, .end = end, .fd = fd};
    LIST_INSERT_HEAD(&buckets[bucket_of(end)], held, in_bucket);
    LIST_INSERT_HEAD(&listing->found, held, in_listing);
}

static void end_pass(struct listing *listing) {
    forget(&listing->found_before);
    for (struct held *held; (held = LIST_FIRST(&listing->found));) {
        LIST_REMOVE(held, in_listing);
        LIST_INSERT_HEAD(&listing->found_before, held, in_listing);
    }
    listing->listed_ns = listing->pass_start_ns;
    listing->pass_start_ns = 0;
}

// A process that we may not look into holds nothing.
static void list_slice(struct listing *listing) {
    _Alignas(8) char entries[SLICE_BYTES];
    if (!listing->pass_start_ns) {
        listing->pass_start_ns = now_ns();
        listing->position = 0;
        listing->descriptor_count = 0;
    }
    int folder = channel_open_folder(listing->pid);
    bool is_open = folder >= 0 && lseek(folder, listing->position, SEEK_SET) >= 0;
    long size = is_open ? syscall(SYS_getdents64, folder, entries, sizeof entries) : 0;
    for (long offset = 0; offset < size;) {
        const struct dirent64 *entry = (const void *)(entries + offset);
        if (entry->d_name[0] != '.')
            add_descriptor(listing, folder, atoi(entry->d_name));
        listing->position = entry->d_off;
        offset += entry->d_reclen;
    }
    if (folder >= 0)
        close(folder);
    if (size < SLICE_BYTES - 64) // There was room for another entry.
        end_pass(listing);
}

static bool is_due(const struct listing *listing, uint64_t asked_ns, uint64_t time_ns) {
    uint64_t age_ns = time_ns - MIN(time_ns, listing->since_ns);
    uint64_t interval_ns = MIN(MAX(age_ns / 2, MIN_INTERVAL_NS), MAX_INTERVAL_NS);
    interval_ns += age_ns < YOUNG_NS ? 0 : listing->descriptor_count * INTERVAL_PER_DESCRIPTOR_NS;
    return listing->pass_start_ns || listing->listed_ns < asked_ns || listing->listed_ns + interval_ns < time_ns;
}

// Gives each listing that is due a slice. Returns whether any has more to do.
static bool take_turns(uint64_t asked_ns) {
    uint64_t time_ns = now_ns(), oldest_ns = NEVER_NS;
    bool has_more = false;
    struct listing *next, *first_moved = NULL;
    for (struct listing *listing = TAILQ_FIRST(&listings); listing && listing != first_moved; listing = next) {
        next = TAILQ_NEXT(listing, queue);
        if (is_due(listing, asked_ns, time_ns)) {
            if (!budget_allows(SEARCH_HOLDERS, listing->since_ns + YOUNG_NS > time_ns))
                return false;
            list_slice(listing);
            budget_charge(SEARCH_HOLDERS);
            has_more |= listing->listed_ns < asked_ns || listing->pass_start_ns;
            TAILQ_REMOVE(&listings, listing, queue);
            TAILQ_INSERT_TAIL(&listings, listing, queue);
            first_moved = first_moved ? first_moved : listing;
        }
        oldest_ns = MIN(oldest_ns, listing->listed_ns);
    }
    all_listed_ns = oldest_ns;
    return has_more;
}

bool holders_find(struct channel_end wanted, struct buffer *holders) {
    static uint64_t turns_due_ns;
    size_t bucket = bucket_of(wanted);
    if (!is_same_channel(first_asked[bucket].end, wanted)) {
        first_asked[bucket].end = wanted;
        first_asked[bucket].time_ns = now_ns();
    }
    uint64_t asked_ns = first_asked[bucket].time_ns;
    if (known_changes != tasks_process_changes() && budget_allows(SEARCH_HOLDERS, true)) {
        follow_processes();
        budget_charge(SEARCH_HOLDERS);
    }
    if (all_listed_ns < asked_ns || now_ns() >= turns_due_ns) {
        while (take_turns(asked_ns))
            continue;
        turns_due_ns = now_ns() + MIN_INTERVAL_NS;
    }
    for (const struct held *held = LIST_FIRST(&buckets[bucket]); held; held = LIST_NEXT(held, in_bucket)) {
        struct holder holder = {held->listing->pid, held->fd <= STDERR_FILENO ? held->listing->parent_pid : 0};
        if (is_same_channel(held->end, wanted) && held->end.access & wanted.access)
            buffer_append(holders, &holder, sizeof holder);
    }
    return all_listed_ns >= asked_ns && known_changes == tasks_process_changes();
}
