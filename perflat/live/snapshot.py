"""What every thread of a process and its descendants is doing at one moment. native/session/dump.c looks."""

import subprocess
from dataclasses import dataclass, field

from perflat.errors import PerflatError
from perflat.live.dump_reader import DumpReader, StackFrame
from perflat.record.helper import HELPER_PATH, cannot_run_helper
from perflat.recording.masking import masked_command
from perflat.recording.tables import InterpreterStatus, Reason, WaitFlag
from perflat.text import decode_argument

_NO_PERF = (
    "Running threads show only their Python frames. Reading a native stack without stopping the thread takes perf "
    "events, which could not be opened. `perflat doctor` says why."
)


@dataclass
class Task:
    name: str
    stack: list[StackFrame]


@dataclass
class Wait:
    reason: Reason
    subject: int  # The child or the thread that it waits for, or 0.
    flags: WaitFlag
    seconds: float  # The thread has not run for at least this long. 0 if it ran while we looked.
    timeout_seconds: float | None  # From now.


@dataclass
class ThreadState:
    pid: int
    tid: int
    name: str
    state: str  # "running", which includes waiting for a CPU, "waiting" or "stopped".
    wait: Wait | None
    holds_gil: bool
    stack: list[StackFrame]  # Outermost first.
    has_native_stack: bool
    tasks: list[Task] = field(default_factory=list)  # Those that wait on its event loop.


@dataclass
class Snapshot:
    commands: dict[int, list[str]]  # By process id, parents first.
    threads: list[ThreadState]
    warnings: list[str]


def take_snapshot(pid: int, interpreter_frames: bool = False) -> Snapshot:
    try:
        helper = subprocess.Popen([HELPER_PATH, "dump", str(pid)], stdout=subprocess.PIPE)
    except OSError as error:
        raise cannot_run_helper(error) from None
    with helper:
        from perflat.record.hosts.attaching import check_attachable, command_line  # Meanwhile, the helper works.

        warnings = check_attachable(pid, "dump")
        output, _ = helper.communicate()
    if helper.returncode:
        raise PerflatError("The helper ended before it had read the stacks. Check this host with `perflat doctor`.")
    dump = DumpReader(output, interpreter_frames)
    threads = _threads(dump)
    if not threads:
        raise PerflatError(f"Process {pid} ended, or is perflat itself. List yours with `ps x`.")
    pids = dict.fromkeys(thread.pid for thread in threads)
    commands = {each: masked_command(list(map(decode_argument, command_line(each)))) for each in pids}
    return Snapshot(commands, threads, warnings + _warnings(dump, is_memory_denied=bool(warnings)))


def _threads(dump: DumpReader) -> list[ThreadState]:
    names = {(pid, pthread): dump.text(name) for pid, pthread, name in dump.facts["thread_name"]}
    threads = {
        row["tid"]: ThreadState(
            pid=row["pid"],
            tid=row["tid"],
            name=names.get((row["pid"], row["pthread"])) or dump.text(row["comm"]),
            state="running" if row["is_running"] else "stopped" if row["state"] in "Tt" else "waiting",
            wait=None if row["is_running"] or row["state"] in "Tt" else _wait(row),
            holds_gil=bool(row["holds_gil"]),
            stack=dump.stack(row["stack"]),
            has_native_stack=bool(row["has_native_stack"]),
        )
        for row in dump.facts["thread"]
    }
    for row in dump.facts["task"]:
        if thread := threads.get(row["tid"]):
            thread.tasks.append(Task(dump.text(row["name"]), dump.stack(row["stack"])))
    return list(threads.values())


def _wait(row: dict[str, int]) -> Wait:
    flags = WaitFlag(row["wait_flags"])
    timeout_seconds = None
    if flags & (WaitFlag.FOR_DURATION | WaitFlag.UNTIL_DEADLINE):
        past_ns = row["still_ns"] if flags & WaitFlag.FOR_DURATION else row["seen_ns"]
        timeout_seconds = max(row["timeout_ns"] - past_ns, 0) / 1e9
    return Wait(Reason(row["reason"]), row["subject"], flags, row["still_ns"] / 1e9, timeout_seconds)


def _warnings(dump: DumpReader, is_memory_denied: bool) -> list[str]:
    warnings = []
    if any(row["is_running"] and not row["may_be_sampled"] for row in dump.facts["thread"]):
        warnings.append(_NO_PERF)
    for pid, status in dump.interpreter_statuses.items():
        if status == InterpreterStatus.UNKNOWN_VERSION:
            warnings.append(f"Process {pid} runs a Python that this perflat cannot read, so it has no Python frames.")
        elif status == InterpreterStatus.MEMORY_DENIED and not is_memory_denied:
            warnings.append(f"Process {pid} has no Python frames, as its memory may not be read. Try it as root.")
    warnings += [f"The event loop of thread {tid} has too many tasks to list." for tid in dump.facts["too_many_tasks"]]
    return warnings
