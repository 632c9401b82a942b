#include "waits/descriptors.h"

#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/target_memory.h"
#include "waits/budget.h"
#include "waits/holders.h"
#include "waits/peers.h"
#include "waits/sockets.h"

#define MAX_WATCHED 32 // Of the descriptors in one poll, select or epoll. Anything may end a wait on more.
// A wait on more than a few is slow to read: the kernel lists an epoll's whole set, under a lock that the target
// needs. So the answer serves that thread's next waits in the same call, for this many times what it cost.
#define FEW_WATCHED 8
#define REUSE_PER_COST 1000
#define CACHED_SETS 1024

struct watched {
    int fds[MAX_WATCHED];
    size_t count;
    bool has_more;
};

// What the descriptors looked at so far add up to.
struct survey {
    const struct thread *thread;
    int folder;
    struct wait wait;
    struct buffer pids;
};

static const struct {
    const char *prefix;
    enum reason_kind reason;
    uint8_t flags;
} OTHER_DESCRIPTORS[] = {
    {"anon_inode:[eventfd]", REASON_LOCK, WAIT_FOR_ANYTHING},
    {"anon_inode:sync_file", REASON_GPU, WAIT_OUTSIDE},
    {"/dev/nvidia", REASON_GPU, WAIT_OUTSIDE},
    {"/dev/nvhost", REASON_GPU, WAIT_OUTSIDE},
    {"/dev/dri/", REASON_GPU, WAIT_OUTSIDE},
    {"/dev/accel", REASON_GPU, WAIT_OUTSIDE},
    {"/dev/kfd", REASON_GPU, WAIT_OUTSIDE},
    {"/dev/dxg", REASON_GPU, WAIT_OUTSIDE},
    {"/", REASON_FILE, WAIT_OUTSIDE},
    {"", REASON_OTHER, WAIT_FOR_ANYTHING},
};

// Of several descriptors, the most telling one names the wait: loops add timers and pipes for their own use.
static void offer_reason(struct survey *survey, enum reason_kind reason, uint32_t subject) {
    static const uint8_t RANKS[] = {
        [REASON_SLEEP] = 0, [REASON_OTHER] = 1, [REASON_LOCK] = 2,  [REASON_PIPE] = 3,
        [REASON_FILE] = 4,  [REASON_SOCKET] = 5, [REASON_CHILD] = 6, [REASON_GPU] = 7,
    };
    if (RANKS[reason] > RANKS[survey->wait.reason]) {
        survey->wait.reason = reason;
        survey->wait.subject = subject;
    }
}

static void add_holders(struct survey *survey, struct channel_end other_end, enum reason_kind reason) {
    struct buffer holders = {0};
    if (!holders_find(other_end, &holders))
        survey->wait.flags |= holders.size ? WAIT_UNLISTED : WAIT_FOR_ANYTHING;
    else if (!holders.size)
        survey->wait.flags |= WAIT_OUTSIDE;
    offer_reason(survey, reason, 0);
    BUFFER_EACH(struct holder, holder, &holders) {
        buffer_append(&survey->pids, &holder->pid, sizeof holder->pid);
        // Waiting for a child's output, or for it to take its input, is waiting for that child.
        if (reason == REASON_PIPE && holder->standard_stream_of == survey->thread->pid)
            offer_reason(survey, REASON_CHILD, holder->pid);
    }
    buffer_free(&holders);
}

static void add_socket(struct survey *survey, int fd, struct channel_end end) {
    end.id = socket_peer(survey->folder, fd, (uint32_t)end.id);
    offer_reason(survey, REASON_SOCKET, 0);
    if (end.id == PEER_UNKNOWN || end.id == PEER_REMOTE)
        survey->wait.flags |= end.id == PEER_REMOTE ? WAIT_OUTSIDE : WAIT_FOR_ANYTHING;
    else
        add_holders(survey, end, REASON_SOCKET);
}

static void add_pidfd(struct survey *survey, int fd) {
    char text[256];
    const char *line = channel_read_info(survey->folder, fd, text, sizeof text) ? strstr(text, "Pid:") : NULL;
    uint32_t pid = line ? (uint32_t)MAX(strtol(line + strlen("Pid:"), NULL, 10), 0) : 0;
    offer_reason(survey, REASON_CHILD, pid);
    if (tasks_find_process(pid, NEVER_NS))
        buffer_append(&survey->pids, &pid, sizeof pid);
    else
        survey->wait.flags |= WAIT_OUTSIDE;
}

static void add_timerfd(struct survey *survey, int fd) {
    char text[384];
    uint64_t time_ns = now_ns(), seconds, nanoseconds;
    const char *line = channel_read_info(survey->folder, fd, text, sizeof text) ? strstr(text, "it_value:") : NULL;
    if (!line || sscanf(line, "it_value: (%" SCNu64 ", %" SCNu64, &seconds, &nanoseconds) != 2 ||
        !(seconds | nanoseconds) || seconds > UINT32_MAX)
        return;
    uint64_t deadline_ns = time_ns + seconds * SECOND_NS + nanoseconds;
    if (!(survey->wait.flags & WAIT_UNTIL_DEADLINE) || deadline_ns < survey->wait.timeout_ns)
        survey->wait.timeout_ns = deadline_ns;
    survey->wait.flags |= WAIT_UNTIL_DEADLINE;
}

static void add_descriptor(struct survey *survey, int fd) {
    char link[LINK_BYTES];
    struct channel_end end = channel_of(survey->folder, fd, link);
    if (end.kind == CHANNEL_SOCKET) {
        add_socket(survey, fd, end);
    } else if (end.kind != CHANNEL_NONE) {
        end.access ^= end.access == CHANNEL_BOTH_WAYS ? 0 : CHANNEL_BOTH_WAYS;
        add_holders(survey, end, end.kind == CHANNEL_EVENTFD ? REASON_LOCK : REASON_PIPE);
    } else if (strcmp(link, "anon_inode:[pidfd]") == 0 || strncmp(link, "pidfd:", strlen("pidfd:")) == 0) {
        add_pidfd(survey, fd);
    } else if (strcmp(link, "anon_inode:[timerfd]") == 0) {
        add_timerfd(survey, fd);
    } else {
        size_t kind = 0;
        while (strncmp(link, OTHER_DESCRIPTORS[kind].prefix, strlen(OTHER_DESCRIPTORS[kind].prefix)) != 0)
            kind++;
        offer_reason(survey, OTHER_DESCRIPTORS[kind].reason, 0);
        survey->wait.flags |= OTHER_DESCRIPTORS[kind].flags;
    }
}

static struct wait wait_on(const struct thread *thread, const struct watched *watched) {
    struct survey survey = {.thread = thread, .wait.reason = REASON_SLEEP};
    if (!watched->count)
        return survey.wait;
    survey.folder = channel_open_folder(thread->link.id);
    survey.wait.flags = watched->has_more ? WAIT_FOR_ANYTHING : 0;
    budget_begin_reading();
    for (size_t index = 0; index < watched->count; index++)
        add_descriptor(&survey, watched->fds[index]);
    if (survey.folder >= 0)
        close(survey.folder);
    survey.wait.peers = peers_intern(survey.pids.bytes, survey.pids.size / sizeof(uint32_t));
    buffer_free(&survey.pids);
    return survey.wait;
}

static void watch(struct watched *watched, int fd) {
    if (fd >= 0 && watched->count < MAX_WATCHED)
        watched->fds[watched->count++] = fd;
    else if (fd >= 0)
        watched->has_more = true;
}

static bool list_poll(uint32_t tid, const uint64_t *arguments, struct watched *watched) {
    struct pollfd entries[MAX_WATCHED];
    size_t count = MIN((uint32_t)arguments[1], MAX_WATCHED);
    if (count && !target_read((pid_t)tid, arguments[0], entries, count * sizeof *entries))
        return false;
    for (size_t index = 0; index < count; index++)
        watch(watched, entries[index].fd);
    watched->has_more = (uint32_t)arguments[1] > MAX_WATCHED;
    return true;
}

static bool list_select(uint32_t tid, const uint64_t *arguments, struct watched *watched) {
    uint8_t bits[FD_SETSIZE / 8];
    size_t limit = MIN((uint32_t)arguments[0], FD_SETSIZE);
    for (int set = 1; limit && set <= 3; set++) {
        if (!arguments[set])
            continue;
        if (!target_read((pid_t)tid, arguments[set], bits, (limit + 7) / 8))
            return false;
        for (size_t fd = 0; fd < limit; fd++)
            if (bits[fd / 8] >> fd % 8 & 1)
                watch(watched, (int)fd);
    }
    watched->has_more |= (uint32_t)arguments[0] > FD_SETSIZE;
    return true;
}

static bool list_epoll(uint32_t tid, const uint64_t *arguments, struct watched *watched) {
    char text[128 * (MAX_WATCHED + 2)];
    if (!proc_read(text, sizeof text, "/proc/%u/fdinfo/%d", tid, (int)arguments[0]))
        return false;
    for (char *line = text; (line = strstr(line, "tfd:"));)
        watch(watched, (int)strtol(line + strlen("tfd:"), &line, 10));
    return true;
}

typedef bool set_lister(uint32_t tid, const uint64_t *arguments, struct watched *watched);

static struct wait wait_on_set(const struct thread *thread, const uint64_t *arguments, set_lister *list) {
    static struct cached_set {
        uint64_t call, until_ns;
        struct wait wait;
    } cached_sets[CACHED_SETS];
    uint32_t tid = thread->link.id;
    uint64_t call = mix_hash(mix_hash((uintptr_t)list, tid), arguments[0]), start_ns = now_ns();
    struct cached_set *cached = &cached_sets[call % CACHED_SETS];
    if (cached->call == call && start_ns < cached->until_ns)
        return cached->wait;
    struct watched watched = {0};
    if (!list(tid, arguments, &watched))
        return (struct wait){.reason = REASON_OTHER, .flags = WAIT_FOR_ANYTHING};
    struct wait wait = wait_on(thread, &watched);
    if (watched.count > FEW_WATCHED) {
        *cached = (struct cached_set){call, start_ns + REUSE_PER_COST * (now_ns() - start_ns), wait};
        if (wait.flags & WAIT_UNTIL_DEADLINE) // The timer will be set anew.
            cached->wait.flags = (wait.flags & ~WAIT_UNTIL_DEADLINE) | WAIT_OUTSIDE;
    }
    return wait;
}

struct wait wait_on_descriptor(const struct thread *thread, int fd) {
    return wait_on(thread, &(struct watched){.fds = {fd}, .count = 1});
}

struct wait wait_in_poll(const struct thread *thread, const uint64_t *arguments) {
    return wait_on_set(thread, arguments, list_poll);
}

struct wait wait_in_select(const struct thread *thread, const uint64_t *arguments) {
    return wait_on_set(thread, arguments, list_select);
}

struct wait wait_in_epoll(const struct thread *thread, const uint64_t *arguments) {
    return wait_on_set(thread, arguments, list_epoll);
}
