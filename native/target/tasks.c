#include "target/tasks.h"

#include <stdlib.h>
#include <string.h>

#include "base/epoch.h"
#include "output/writer.h"
#include "target/nesting.h"

#define BUCKETS 16384

// Chains hold the newest first, so an id that is used again hides its former owner.
struct task_table {
    _Atomic(struct task_link *) buckets[BUCKETS];
    struct buffer just_ended, ended_earlier; // Of struct task_link *.
};

static struct task_table threads, processes;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static fork_observer *observe_fork;
static _Atomic uint64_t process_changes;

static void *table_find(struct task_table *table, uint32_t id, uint64_t time_ns) {
    struct task_link *oldest = NULL;
    for (struct task_link *link = table->buckets[id % BUCKETS]; link; link = link->next) {
        if (link->id == id && link->since_ns <= time_ns)
            return link;
        oldest = link->id == id ? link : oldest;
    }
    return oldest;
}

static void table_insert(struct task_table *table, struct task_link *link, uint32_t id, uint64_t time_ns) {
    link->id = id;
    link->since_ns = time_ns;
    link->next = table->buckets[id % BUCKETS];
    table->buckets[id % BUCKETS] = link;
}

static void table_expire(struct task_table *table, void (*destroy)(void *)) {
    BUFFER_EACH(struct task_link *, ended, &table->ended_earlier) {
        _Atomic(struct task_link *) *place = &table->buckets[(*ended)->id % BUCKETS];
        while (*place != *ended)
            place = &(*place)->next;
        *place = (*ended)->next;
        epoch_retire(*ended, destroy);
    }
    buffer_free(&table->ended_earlier);
    table->ended_earlier = table->just_ended;
    table->just_ended = (struct buffer){0};
}

struct thread *tasks_find_thread(uint32_t tid) { return table_find(&threads, tid, NEVER_NS); }

struct process *tasks_find_process(uint32_t pid, uint64_t time_ns) { return table_find(&processes, pid, time_ns); }

static struct thread *live_thread(uint32_t tid) {
    struct thread *thread = tasks_find_thread(tid);
    return thread && !thread->exited ? thread : NULL;
}

static struct process *live_process(uint32_t pid) {
    struct process *process = tasks_find_process(pid, NEVER_NS);
    return process && process->thread_count ? process : NULL;
}

static void write_row(enum task_event event, uint32_t pid, uint32_t tid, uint64_t time_ns, const char *name) {
    struct task_record row = {.time_ns = time_ns, .pid = pid, .tid = tid, .event = event};
    memcpy(row.name, name, strnlen(name, sizeof row.name));
    writer_add(TABLE_TASKS, &row);
}

static struct process *new_process(uint32_t pid, uint64_t time_ns, const struct process *parent) {
    struct process *process = allocate(sizeof *process);
    address_space_init(&process->space, pid, parent ? &parent->space : NULL);
    nesting_add_process(process, pid, parent ? parent : tasks_find_process(pid, NEVER_NS));
    table_insert(&processes, &process->link, pid, time_ns);
    return process;
}

static void destroy_process(void *process) {
    address_space_deinit(&((struct process *)process)->space);
    free(process);
}

static struct thread *new_thread(uint32_t pid, uint32_t tid, uint64_t time_ns) {
    struct thread *thread = allocate(sizeof *thread);
    thread->pid = pid;
    thread_files_init(&thread->files, pid, tid);
    table_insert(&threads, &thread->link, tid, time_ns);
    return thread;
}

static void destroy_thread(void *thread) {
    thread_files_deinit(&((struct thread *)thread)->files);
    free(thread);
}

static void join_process(struct thread *thread, struct process *process) {
    LIST_INSERT_HEAD(&process->threads, thread, siblings);
    if (process->thread_count++ == 0)
        process_changes++;
}

static void leave_process(struct thread *thread) {
    struct process *process = live_process(thread->pid);
    LIST_REMOVE(thread, siblings);
    if (--process->thread_count == 0) {
        buffer_append(&processes.just_ended, &process, sizeof process);
        process_changes++;
    }
}

static void end_thread(struct thread *thread, uint64_t time_ns) {
    write_row(TASK_EXIT, thread->pid, thread->link.id, time_ns, "");
    thread->exited = true;
    leave_process(thread);
    buffer_append(&threads.just_ended, &thread, sizeof thread);
}

void tasks_begin_source(fork_observer *on_fork) {
    pthread_mutex_lock(&lock);
    observe_fork = on_fork;
    for (size_t bucket = 0; bucket < BUCKETS; bucket++) {
        for (struct task_link *link = threads.buckets[bucket]; link; link = link->next)
            memset(((struct thread *)link)->source_state, 0, THREAD_STATE_BYTES);
        for (struct task_link *link = processes.buckets[bucket]; link; link = link->next)
            memset(((struct process *)link)->source_state, 0, PROCESS_STATE_BYTES);
    }
    pthread_mutex_unlock(&lock);
}

struct thread *tasks_add(const struct task_record *row, uint32_t copied_pid) {
    pthread_mutex_lock(&lock);
    struct thread *thread = live_thread(row->tid);
    if (thread && thread->pid != row->pid) { // Its exit was lost, and its id has been used again.
        end_thread(thread, row->time_ns);
        thread = NULL;
    }
    if (!thread) {
        struct process *process = live_process(row->pid);
        if (!process)
            process = new_process(row->pid, row->time_ns, copied_pid ? live_process(copied_pid) : NULL);
        struct thread *creator = tasks_find_thread(row->parent_tid);
        thread = new_thread(row->pid, row->tid, row->time_ns);
        memcpy(thread->first_name, row->name, sizeof row->name);
        join_process(thread, process);
        nesting_add_thread(thread, process);
        if (creator && row->event == TASK_FORK && observe_fork)
            observe_fork(thread, creator, row->time_ns);
        if (creator && creator->pid != row->pid)
            creator->last_child = row->pid;
        writer_add(TABLE_TASKS, row);
    }
    pthread_mutex_unlock(&lock);
    return thread;
}

bool tasks_exec(uint32_t pid, uint64_t time_ns, const char *name) {
    pthread_mutex_lock(&lock);
    struct thread *leader = live_thread(pid);
    bool is_new = !leader || leader->pid != pid;
    struct process *replaced = tasks_find_process(pid, NEVER_NS);
    if (replaced)
        address_space_replace(&replaced->space);
    if (leader && is_new)
        end_thread(leader, time_ns);
    else if (leader)
        leave_process(leader);
    for (struct process *old; (old = live_process(pid));)
        end_thread(LIST_FIRST(&old->threads), time_ns);
    if (is_new)
        leader = new_thread(pid, pid, time_ns);
    struct process *process = new_process(pid, time_ns, NULL);
    join_process(leader, process);
    if (is_new)
        nesting_add_thread(leader, process);
    write_row(TASK_EXEC, pid, pid, time_ns, name);
    pthread_mutex_unlock(&lock);
    return is_new;
}

void tasks_rename(uint32_t pid, uint32_t tid, uint64_t time_ns, const char *name) {
    if (!tasks_find_thread(tid))
        tasks_add(&(struct task_record){.time_ns = time_ns, .pid = pid, .tid = tid, .event = TASK_PRESENT}, 0);
    write_row(TASK_RENAME, pid, tid, time_ns, name);
}

void tasks_exit(uint32_t tid, uint64_t time_ns) {
    pthread_mutex_lock(&lock);
    struct thread *thread = live_thread(tid);
    if (thread)
        end_thread(thread, time_ns);
    pthread_mutex_unlock(&lock);
}

void tasks_map(uint32_t pid, const struct mapped_file *file, uint64_t time_ns) {
    pthread_mutex_lock(&lock);
    struct process *process = live_process(pid);
    if (process)
        address_space_map(&process->space, file, time_ns);
    pthread_mutex_unlock(&lock);
}

uint64_t tasks_process_changes(void) { return process_changes; }

void tasks_list_processes(struct buffer *pids) {
    for (size_t bucket = 0; bucket < BUCKETS; bucket++)
        for (struct task_link *link = processes.buckets[bucket]; link; link = link->next)
            if (((struct process *)link)->thread_count)
                buffer_append(pids, &link->id, sizeof link->id);
}

void tasks_list_threads(struct buffer *ids) {
    for (size_t bucket = 0; bucket < BUCKETS; bucket++) {
        for (struct task_link *link = threads.buckets[bucket]; link; link = link->next) {
            const struct thread *thread = (struct thread *)link;
            if (!thread->exited)
                buffer_append(ids, &(struct task_id){thread->pid, link->id}, sizeof(struct task_id));
        }
    }
}

void tasks_expire(void) {
    pthread_mutex_lock(&lock);
    table_expire(&threads, destroy_thread);
    table_expire(&processes, destroy_process);
    pthread_mutex_unlock(&lock);
}
