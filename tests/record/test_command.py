"""A recorded command lives and ends as it would have on its own."""

import os
import pty
import signal
import subprocess
import sys

import pytest

from perflat.probes.transport import SPOOL_VARIABLE
from perflat.recording import tables
from tests.accuracy import assert_near_cpu_time
from tests.harness import Child, heavy, tool
from tests.record.target import (
    OBEDIENT,
    OBEDIENT_STATUS,
    Target,
    cpu_seconds_by_function,
    recording_of,
    samples_from,
)


@pytest.mark.parametrize("backend", ["perf", *heavy(["timer"]), "poll"])
@pytest.mark.parametrize(("script", "status"), [("exit 3", 3), ("kill -SEGV $$", -signal.SIGSEGV)])
def test_record_ends_as_the_command_did(perflat, backend, script, status):
    result = perflat.run("record", "--backend", backend, "--", "sh", "-c", f"ulimit -c 0; {script}", check=False)
    assert result.returncode == status
    meta = recording_of(perflat).meta
    assert (meta["exit_status"], meta["complete"], meta["backend"]) == (status, True, backend)
    assert meta["root_pid"] in recording_of(perflat).table(tables.TASKS)["pid"]


def test_ctrl_c_ends_both_and_the_recording_opens(perflat_as_each_user):
    with Target.recorded(perflat_as_each_user) as target:
        target.ask("work 100")
        os.killpg(target.process.pid, signal.SIGINT)
        assert target.process.wait() == -signal.SIGINT
    assert cpu_seconds_by_function(perflat_as_each_user)["work"] > 0.05


def test_each_signal_arrives_once_whether_sent_to_perflat_or_to_its_group(perflat):
    with Target.recorded(perflat) as target:
        target.ask(f"catch {signal.SIGTERM:d}")
        for send in (os.kill, os.killpg, os.kill):
            send(target.process.pid, signal.SIGTERM)
            assert int(target.ask("next_signal")) == signal.SIGTERM
            # Signals are forwarded in order, and a second SIGTERM would be read here or in the next round.
            os.kill(target.process.pid, signal.SIGUSR2)
            assert int(target.ask("next_signal")) == signal.SIGUSR2
        assert target.finish()[0] == OBEDIENT_STATUS


def test_the_command_inherits_just_what_it_would_have(perflat):
    def set_unusual_state():
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        os.nice(1)

    def run(*prefix):
        outputs = []
        for command in (
            ["grep", "-hE", "^(Sig(Blk|Ign)|Cpus_allowed:|Umask|Max|policy|prio|se.slice)", *files],
            ["ls", "/proc/self/fd"],
            ["env"],
        ):
            argv = ["prlimit", "--nofile=200:", *prefix, *command]
            options = {"env": environment, "pass_fds": [extra.fileno()], "preexec_fn": set_unusual_state}
            outputs += subprocess.check_output(argv, cwd=perflat.folder, **options).splitlines()
        return set(outputs)

    files = ["-s", "/proc/self/status", "/proc/self/limits"]
    environment = {"PATH": os.environ["PATH"], "ODD": os.fsdecode(b"a b\xff")}  # The C locale.
    with open(os.devnull) as extra:
        alone, recorded = run(), run(*perflat.argv("record", "-q", "--"))
    assert alone <= recorded
    assert {line.partition(b"=")[0].decode() for line in recorded - alone} == {
        "ONEDNN_JIT_PROFILE",
        SPOOL_VARIABLE,
    }


def test_the_command_keeps_its_streams_and_its_own_options(perflat):
    script = "cat; echo $ONEDNN_JIT_PROFILE $0 $1; echo oops >&2"
    result = perflat.run(
        "record", "-q", "sh", "-c", script, "-o", "--help", input="in\n", env={"ONEDNN_JIT_PROFILE": "0"}
    )
    assert (result.stdout, result.stderr) == ("in\n0 -o --help\n", "oops\n")


def test_the_command_keeps_its_terminal(perflat):
    # Python's own handler misses a signal that comes just before input() blocks.
    script = "import os, signal; signal.signal(signal.SIGINT, signal.SIG_DFL); "
    script += "print('foreground' * (os.tcgetpgrp(0) == os.getpgrp()), flush=True); input()"
    controller, terminal = pty.openpty()
    argv = ["setsid", "--ctty", *perflat.argv("record", "--", sys.executable, "-S", "-c", script)]
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], terminal)

    def restore_ctrl_c():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with Child(argv, cwd=perflat.folder, preexec_fn=restore_ctrl_c, **streams) as process:
        with open(controller, "r+b", buffering=0) as keyboard:
            assert keyboard.readline().strip() == b"foreground"
            keyboard.write(b"\x03")
            assert process.wait() == -signal.SIGINT
        os.close(terminal)


@pytest.mark.parametrize("backend", ["perf", *heavy(["timer"]), "poll"])
def test_python_is_found_behind_a_shell_and_env(perflat_as_each_user, backend):
    wrappers = ["sh", "-c", 'env A=1 "$@"; true', "sh"]
    perflat_as_each_user.run("record", "--backend", backend, "--", *wrappers, *OBEDIENT, input="work 200\n")
    assert cpu_seconds_by_function(perflat_as_each_user)["work"] > 0.1


@pytest.mark.heavy
def test_python_is_found_behind_uv_run(perflat):
    uv = [sys.executable, "-m", "uv", "run", "--no-project", "--offline", "--no-cache"]
    command = [*uv, "--python", tool("pythons/3.13/bin/python"), *OBEDIENT[-1:]]
    perflat.run("record", "--", *command, input="work 200\n", check=False)
    assert cpu_seconds_by_function(perflat)["work"] > 0.1


def test_a_thread_other_than_the_first_may_call_exec(perflat):
    script = "import os, sys, threading; threading.Thread(target=os.execv, args=[sys.argv[1], sys.argv[1:]]).start()"
    result = perflat.run("record", "--", sys.executable, "-c", script, *OBEDIENT, input="work 200\n", check=False)
    assert result.returncode == OBEDIENT_STATUS
    assert cpu_seconds_by_function(perflat)["work"] > 0.1


def test_record_does_not_wait_for_what_the_command_leaves_behind(perflat):
    reader, writer = os.pipe()
    perflat.run("record", "--", "bash", "-c", f"cat <&{reader} >/dev/null 2>&1 &", pass_fds=[reader])
    os.close(reader)
    assert os.write(writer, b"still there") > 0
    os.close(writer)


@pytest.mark.parametrize("backend", ["perf", *heavy(["timer"]), "poll"])
def test_duration_ends_the_recording_and_not_the_command(perflat, backend):
    with Target.recorded(perflat, "--duration", "0.3", "--backend", backend) as target:
        assert "is finished" in target.process.stderr.readline()
        meta = recording_of(perflat).meta
        assert meta["complete"] and meta["end_ns"] - meta["start_ns"] >= 0.3e9
        target.ask("work 1")
        target.process.terminate()
        assert target.process.wait() == -signal.SIGTERM
    assert recording_of(perflat).meta["end_ns"] == meta["end_ns"]


@pytest.mark.parametrize("backend", ["perf", *heavy(["timer"]), "poll"])
def test_delay_leaves_out_the_start(perflat, backend):
    result = perflat.run("record", "--backend", backend, "-D", "200", "--", *OBEDIENT, input="work 700\n", check=False)
    assert result.returncode == OBEDIENT_STATUS, result.stderr
    recording = recording_of(perflat)
    start_ns = recording.meta["start_ns"]
    tasks = recording.table(tables.TASKS)
    assert start_ns - int(tasks["time_ns"][tasks["event"] == tables.TaskEvent.EXEC].min()) == 200_000_000
    assert samples_from(recording, tables.Source.TIMER, tables.Source.POLLED)["time_ns"].min() >= start_ns - 2e6


def test_a_command_that_ends_within_the_delay_is_pointed_out(perflat):
    assert "before --delay" in perflat.run("record", "--delay", "1min", "--", "true").stderr


@pytest.mark.parametrize(
    ("flags", "period_ns"), [([], 1_618_034), (["-F", "250", "-g"], 4_000_000), (["-c", "700001"], 700_001)]
)
def test_the_rate_is_the_one_asked_for(perflat, flags, period_ns):
    result = perflat.run("record", *flags, "--", *OBEDIENT, input="work 150\nrun_queue_ns\n", check=False)
    recording = recording_of(perflat)
    ticks = samples_from(recording, tables.Source.TIMER, tables.Source.MISSED)
    assert recording.meta["period_ns"] == period_ns
    on_cpu_ns = recording.meta["end_ns"] - recording.meta["start_ns"] - int(result.stdout.split()[-1])
    assert_near_cpu_time(len(ticks) * period_ns / 1e9, (recording.meta["rusage_cpu_seconds"], on_cpu_ns / 1e9), rel=0.5)
