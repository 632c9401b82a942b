"""Runs as root inside a guest. Usage: in_guest.py CASE...

Each case gets a folder under results/, and runs there as an ordinary user, in a fork: emulated, perflat's imports
would take longer than its recordings. test_guests.py judges what they leave.
"""

import ctypes
import os
import resource
import shutil
import subprocess
import sys
import time
import traceback
from pathlib import Path

import elftools.elf.elffile  # noqa: F401

import perflat.cli.doctor
import perflat.cli.record
import perflat.record.doctor
import perflat.symbols.naming  # noqa: F401
from perflat.cli import main

NOBODY = 65534
PHASES = [sys.executable, "/job/workloads/three_phases.py"]
RECORD = ["record", "-F", "49"]
PARANOID, YAMA = Path("/proc/sys/kernel/perf_event_paranoid"), Path("/proc/sys/kernel/yama/ptrace_scope")
STOCK = {path: path.read_text() for path in (PARANOID, YAMA)}


def start_perflat(*arguments, log="log", **variables):
    if pid := os.fork():
        return pid
    status = 1
    try:
        os.setgroups([])
        os.setresgid(NOBODY, NOBODY, NOBODY)
        os.setresuid(NOBODY, NOBODY, NOBODY)
        ctypes.CDLL(None).prctl(4, 1, 0, 0, 0)  # PR_SET_DUMPABLE, as after an exec.
        for stream in (1, 2):
            os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND), stream)
        os.environ.update(variables)
        sys.argv[1:] = arguments
        main()
    except SystemExit as end:
        status = end.code or 0
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        os._exit(status)


def finish(pid):
    assert os.waitpid(pid, 0)[1] == 0


def run_perflat(*arguments, **options):
    finish(start_perflat(*arguments, **options))


def as_user(*command):
    return ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups", *command]


def stock():
    Path("level").write_text(STOCK[PARANOID])
    subprocess.check_call(as_user(sys.executable, "-m", "perflat", *RECORD, "--", *PHASES))  # A cold start, once.
    run_perflat("doctor", "--format", "json", log="doctor.json")


def poll():
    YAMA.write_text("1")
    run_perflat(*RECORD, "--backend", "poll", "--", *PHASES)


def timer():
    YAMA.write_text("1")
    run_perflat(*RECORD, "--backend", "timer", "--", *PHASES)


def perf():
    PARANOID.write_text("2")
    YAMA.write_text("1")
    run_perflat(*RECORD, "--", "taskset", "-c", str(os.cpu_count() - 1), *PHASES)


def ranks():
    PARANOID.write_text("2")
    resource.setrlimit(resource.RLIMIT_MEMLOCK, (64 << 10, 64 << 10))
    barrier = "touch started-$RANK; until set -- started-* && [ $# = 8 ] || [ -e failed ]; do sleep 0.5; done"
    arguments = [*RECORD, "-o", "{rank}.data", "--", "sh", "-c", barrier]
    for _ in [start_perflat(*arguments, RANK=str(rank), LOCAL_WORLD_SIZE="8") for rank in range(8)]:
        if os.wait()[1]:
            Path("failed").touch()


def perfmon():
    command = as_user("--inh-caps=+perfmon", "--ambient-caps=+perfmon", sys.executable, "-m", "perflat")
    with open("doctor.json", "w") as diagnosis:
        subprocess.check_call([*command, "doctor", "--format", "json"], stdout=diagnosis)


def quota():
    group = Path("/sys/fs/cgroup/limited")
    (group.parent / "cgroup.subtree_control").write_text("+cpu")
    group.mkdir()
    (group / "cpu.max").write_text("50000 100000")
    (group / "cgroup.procs").write_text("0")
    run_perflat(*RECORD, "--", *PHASES)
    run_perflat("doctor", "--format", "json", log="doctor.json")


def children():
    PARANOID.write_text("2")
    YAMA.write_text("1")
    with open("facts.json", "w") as facts:
        backends = ["perf", "timer", "poll"]
        subprocess.check_call(as_user(sys.executable, "/job/workloads/profiled_children.py", *backends), stdout=facts)


def attach():
    PARANOID.write_text("2")
    YAMA.write_text("1")
    with subprocess.Popen(
        as_user("sh", "-c", "echo; read line"), stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as target:
        target.stdout.readline()
        run_perflat(*RECORD, "-p", str(target.pid), "--duration", "0.5")


def run_case(name):
    folder = Path("/tmp", name)
    folder.mkdir()
    shutil.chown(folder, NOBODY)
    for path, value in STOCK.items():
        path.write_text(value)
    start_seconds = time.monotonic()
    if os.fork() == 0:
        try:
            os.chdir(folder)
            globals()[name]()
            Path("finished").touch()
        except BaseException:
            traceback.print_exc()
        os._exit(0)
    os.wait()
    print(f"{name}: {time.monotonic() - start_seconds:.0f} s", flush=True)
    shutil.copytree(folder, f"/job/results/{name}", copy_function=shutil.copyfile)


if __name__ == "__main__":
    for case in sys.argv[1:]:
        run_case(case)
