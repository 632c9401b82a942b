#include "target/nesting.h"

#include "output/writer.h"
#include "target/modules.h"

#define RECENT_IDS 16384

// By the hash of a namespace and an inner id. A thread that another has displaced is merely not found.
static _Atomic uint32_t outer_ids[RECENT_IDS];

static _Atomic uint32_t *outer_id_slot(uint64_t pid_namespace, uint32_t inner_id) {
    return &outer_ids[(mix_hash(0, pid_namespace) + inner_id) % RECENT_IDS];
}

void nesting_add_process(struct process *process, uint32_t pid, const struct process *relative) {
    static uint64_t own_pid_namespace, own_time_namespace;
    if (!own_pid_namespace && modules_are_live()) {
        own_pid_namespace = proc_namespace(OWN_PROCESS, "pid");
        own_time_namespace = proc_namespace(OWN_PROCESS, "time");
    }
    if (!own_pid_namespace)
        return;
    uint64_t pid_namespace = proc_namespace(pid, "pid"), time_namespace = proc_namespace(pid, "time");
    if (pid_namespace != own_pid_namespace)
        process->pid_namespace = pid_namespace || !relative ? pid_namespace : relative->pid_namespace;
    if (time_namespace && time_namespace != own_time_namespace) {
        struct clock_offsets its = proc_clock_offsets(pid), ours = proc_clock_offsets(OWN_PROCESS);
        process->clock_leads =
            (struct clock_offsets){its.monotonic_ns - ours.monotonic_ns, its.boottime_ns - ours.boottime_ns};
    }
}

void nesting_add_thread(struct thread *thread, const struct process *process) {
    uint32_t tid = thread->link.id;
    if (!process->pid_namespace || !(thread->inner_tid = proc_inner_tid(tid)))
        return;
    *outer_id_slot(process->pid_namespace, thread->inner_tid) = tid;
    struct inner_id_record row = {thread->link.since_ns, process->pid_namespace, tid, thread->inner_tid};
    writer_add(TABLE_INNER_IDS, &row);
}

static uint64_t pid_namespace_of(const struct thread *thread) {
    const struct process *process = tasks_find_process(thread->pid, NEVER_NS);
    return process ? process->pid_namespace : 0;
}

uint32_t nesting_outer_id(const struct thread *asker, uint32_t id) {
    uint64_t pid_namespace = pid_namespace_of(asker);
    if (!pid_namespace || !id)
        return id;
    const struct thread *thread = tasks_find_thread(*outer_id_slot(pid_namespace, id));
    return thread && thread->inner_tid == id && pid_namespace_of(thread) == pid_namespace ? thread->link.id : 0;
}

int64_t nesting_clock_lead_ns(const struct thread *thread, clockid_t clock) {
    const struct process *process = tasks_find_process(thread->pid, NEVER_NS);
    return !process                   ? 0
           : clock == CLOCK_MONOTONIC ? process->clock_leads.monotonic_ns
           : clock == CLOCK_BOOTTIME  ? process->clock_leads.boottime_ns
                                      : 0;
}
