#include "target/discover.h"

#include <string.h>
#include <unistd.h>

static void add_unknown_mapping(void *context, const struct mapped_file *file) {
    const struct process *process = context;
    const struct mapping *known = find_mapping(process->space.mappings, file->start);
    if (!known || known->code.end != file->start + file->size || known->inode != file->inode)
        tasks_map(process->link.id, file, now_ns());
}

void discover_mappings(uint32_t pid) {
    struct process *process = tasks_find_process(pid, NEVER_NS);
    if (process)
        proc_each_mapping(pid, add_unknown_mapping, process);
}

static bool is_known(uint32_t pid) {
    const struct process *process = tasks_find_process(pid, NEVER_NS);
    return process && process->thread_count;
}

struct thread *discover_thread(struct task_id id, enum task_event event, uint64_t time_ns) {
    struct thread *thread = tasks_find_thread(id.tid);
    if (thread && !thread->exited)
        return thread;
    struct task_stat stat;
    if (!proc_task_stat(id.pid, id.tid, &stat) || stat.exiting)
        return NULL;
    bool is_new_process = !is_known(id.pid);
    struct task_record row = {time_ns, id.pid, id.tid, id.tid == id.pid ? stat.parent_pid : id.pid, event, ""};
    memcpy(row.name, stat.name, sizeof row.name);
    thread = tasks_add(&row, stat.only_forked ? stat.parent_pid : 0);
    if (is_new_process) {
        tasks_find_process(id.pid, NEVER_NS)->first_stat = stat;
        discover_mappings(id.pid);
    }
    return thread;
}

void discover_process(uint32_t pid, uint64_t time_ns) {
    struct buffer tids = {0};
    proc_list_threads(pid, &tids);
    BUFFER_EACH(uint32_t, tid, &tids)
        discover_thread((struct task_id){pid, *tid}, TASK_PRESENT, time_ns);
    buffer_free(&tids);
}

// 0 for the helper itself, which is its target's child when a program profiles itself.
static uint32_t parent_of(uint32_t pid) {
    struct task_stat stat;
    return pid != (uint32_t)getpid() && proc_task_stat(pid, pid, &stat) ? stat.parent_pid : 0;
}

bool belongs_to_tree(uint32_t pid) {
    if (is_known(pid))
        return true;
    uint32_t parent = parent_of(pid);
    return parent == (uint32_t)getpid() || is_known(parent);
}

struct stranger {
    uint32_t pid, parent_pid;
};

static void adopt_children(uint32_t parent_pid, const struct buffer *strangers, struct buffer *tree) {
    BUFFER_EACH(struct stranger, stranger, strangers) {
        if (stranger->parent_pid == parent_pid) {
            buffer_append(tree, &stranger->pid, sizeof stranger->pid);
            stranger->parent_pid = 0;
        }
    }
}

// Every process is asked for its parent, as many kernels are built without /proc/PID/task/TID/children.
void list_tree(struct buffer *ids) {
    struct buffer everyone = {0}, strangers = {0}, tree = {0}, tids = {0};
    proc_list_processes(&everyone);
    BUFFER_EACH(uint32_t, pid, &everyone)
        if (!is_known(*pid))
            buffer_append(&strangers, &(struct stranger){*pid, parent_of(*pid)}, sizeof(struct stranger));
    tasks_list_processes(&tree);
    adopt_children((uint32_t)getpid(), &strangers, &tree);
    for (size_t index = 0; index < tree.size / sizeof(uint32_t); index++) {
        uint32_t pid = ((uint32_t *)tree.bytes)[index];
        adopt_children(pid, &strangers, &tree);
        tids.size = 0;
        proc_list_threads(pid, &tids);
        BUFFER_EACH(uint32_t, tid, &tids)
            buffer_append(ids, &(struct task_id){pid, *tid}, sizeof(struct task_id));
    }
    buffer_free(&everyone);
    buffer_free(&strangers);
    buffer_free(&tree);
    buffer_free(&tids);
}
