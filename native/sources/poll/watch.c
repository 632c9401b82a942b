#include "sources/poll/watch.h"

#include <string.h>

#include "sources/poll/task_state.h"

#define MAX_PROBED_IDS 256
// A full listing, or a reading of the mappings, may take one part in this many of the time.
#define ROUTINE_SHARE 500
#define URGENT_SHARE 30
#define ROUTINE_INTERVAL_NS (500 * MILLISECOND_NS)

static int newest_id_fd = -1;
static uint32_t newest_id;
static struct buffer missing_ids; // An id is handed out a moment before /proc shows it.
static uint64_t listed_ns, listing_cost_ns;
static bool needs_listing = true;

static void add_thread(struct task_id id, struct buffer *tids, enum task_event event, uint64_t time_ns) {
    struct thread *thread = discover_thread(id, event, time_ns);
    if (thread && !watched_thread(thread)->is_reported) {
        watched_thread(thread)->is_reported = true;
        buffer_append(tids, &id.tid, sizeof id.tid);
    }
}

// Returns whether the thread exists.
static bool probe_id(uint32_t tid, struct buffer *tids, uint64_t time_ns) {
    uint32_t pid = proc_process_of(tid);
    if (pid && belongs_to_tree(pid))
        add_thread((struct task_id){pid, tid}, tids, TASK_FORK, time_ns);
    return pid;
}

static void probe_new_ids(struct buffer *tids, uint64_t time_ns) {
    BUFFER_EACH(uint32_t, tid, &missing_ids)
        probe_id(*tid, tids, time_ns);
    missing_ids.size = 0;
    uint32_t last_id = newest_id;
    newest_id = proc_newest_id(&newest_id_fd);
    if (!newest_id || !last_id || newest_id - last_id > MAX_PROBED_IDS) {
        needs_listing = true;
        return;
    }
    for (uint32_t tid = last_id + 1; tid <= newest_id; tid++)
        if (!probe_id(tid, tids, time_ns))
            buffer_append(&missing_ids, &tid, sizeof tid);
}

void poll_watch_births(struct buffer *tids, enum task_event event, uint64_t time_ns) {
    probe_new_ids(tids, time_ns);
    uint64_t interval_ns = needs_listing ? URGENT_SHARE * listing_cost_ns
                                         : MAX(ROUTINE_SHARE * listing_cost_ns, ROUTINE_INTERVAL_NS);
    if (time_ns < listed_ns + interval_ns)
        return;
    struct buffer ids = {0};
    uint64_t start_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
    list_tree(&ids);
    listing_cost_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID) - start_ns;
    listed_ns = time_ns;
    needs_listing = false;
    BUFFER_EACH(struct task_id, id, &ids)
        add_thread(*id, tids, event, time_ns);
    buffer_free(&ids);
}

static bool has_called_exec(const struct task_stat *before, const struct task_stat *now) {
    return now->code_address != before->code_address || now->stack_address != before->stack_address ||
           (before->only_forked && !now->only_forked);
}

// Mappings serve to find the interpreter and to unwind blocked threads. Once both work, they are left alone.
static void refresh_mappings(struct process *process, const struct task_stat *stat, uint64_t time_ns) {
    struct watched_process *watched = watched_process(process);
    bool is_wanted = !process->space.python || process->met_unknown_code;
    if (!is_wanted || stat->virtual_bytes == watched->mapped_bytes || time_ns < watched->maps_due_ns)
        return;
    uint64_t start_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
    process->met_unknown_code = false;
    watched->mapped_bytes = stat->virtual_bytes;
    discover_mappings(process->link.id);
    // A young process is about to load its libraries. An older one seldom loads more.
    uint64_t cost_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID) - start_ns;
    watched->maps_due_ns = time_ns + MIN(task_age_ns(&process->link, time_ns) / 2, ROUTINE_SHARE * cost_ns);
}

void poll_watch_changes(struct thread *thread, char name[16], uint32_t *cpu, uint64_t time_ns) {
    struct task_stat stat;
    uint32_t pid = thread->pid, tid = thread->link.id;
    struct process *process = tasks_find_process(pid, NEVER_NS);
    // In the middle of an exec or an exit, a process has no code address.
    if (!proc_task_stat(pid, tid, &stat) || !stat.code_address)
        return;
    if (!process->first_stat.code_address)
        process->first_stat = stat;
    if (tid == pid && has_called_exec(&process->first_stat, &stat)) {
        tasks_exec(pid, time_ns, stat.name);
        process = tasks_find_process(pid, NEVER_NS);
        process->first_stat = stat;
    } else if (strncmp(name, stat.name, sizeof stat.name) != 0) {
        tasks_rename(pid, tid, time_ns, stat.name);
    }
    memcpy(name, stat.name, sizeof stat.name);
    *cpu = stat.cpu;
    refresh_mappings(process, &stat, time_ns);
}
