"""Whatever happens to perflat, the target is unharmed and what was recorded is kept."""

import os
import random
import signal
import subprocess
import time

import pytest

from perflat.recording import tables
from tests.harness import heavy
from tests.record.target import (
    OBEDIENT,
    OBEDIENT_STATUS,
    Target,
    awaiting_exit,
    cpu_seconds_by_function,
    flushed_meta,
    recording_of,
)


@pytest.mark.parametrize("backend", ["perf", *heavy(["poll"])])
@pytest.mark.parametrize("victim", ["helper", "front end", "target"])
def test_sigkill_at_a_random_moment(perflat, backend, victim):
    with Target.recorded(perflat, "--backend", backend) as target:
        pids = {"helper": target.helper.pid, "front end": target.process.pid, "target": target.pid}
        target.ask("work 100")
        flushed_meta(perflat)
        target.ask("work_until_told")
        time.sleep(random.Random(f"{victim} {backend}").uniform(0, 0.5))
        with awaiting_exit(pids["helper"]):
            killed_ns = time.monotonic_ns()
            os.kill(pids[victim], signal.SIGKILL)
        if victim != "target":
            assert target.ask("work 1") == "None"
        status, errors = target.finish()

    assert status == (OBEDIENT_STATUS if victim == "helper" else -signal.SIGKILL)
    assert ("helper was killed" in errors) == (victim == "helper")
    assert recording_of(perflat).meta["end_ns"] > killed_ns - 1e9
    assert cpu_seconds_by_function(perflat)["work"] > 0.05


def test_signals_still_reach_the_command_after_the_helpers_death(perflat):
    with Target.recorded(perflat) as target:
        target.helper.kill()
        assert "helper was killed" in target.process.stderr.readline()
        target.process.terminate()
        assert target.process.wait() == -signal.SIGTERM


def test_a_full_disk_stops_the_recording_and_not_the_target(perflat_as_each_user):
    """A limit on the file's size fails a write part-way, just as a full disk does."""
    perflat = perflat_as_each_user
    with Target.recorded(perflat) as target:
        target.ask("work 200")
        flushed_meta(perflat)
        size_limit = (perflat.folder / "perflat.data").stat().st_size + 1000
        for pid in (target.process.pid, target.helper.pid):
            prlimit = [*perflat.prefix, "prlimit", "--pid", str(pid), f"--fsize={size_limit}"]
            subprocess.run(prlimit, check=True)
        target.ask("work_until_told")
        assert "File too large" in target.process.stderr.readline()
        assert target.ask("work 1") == "None"
        assert target.finish()[0] == OBEDIENT_STATUS
    assert cpu_seconds_by_function(perflat)["work"] > 0.1


@pytest.mark.parametrize("old_kernel", [False, *heavy([True])])
def test_lost_records_are_counted_and_parallelism_recovers(perflat_as_each_user, old_kernel):
    perflat = perflat_as_each_user
    environment = os.environ | ({"PERFLAT_OLD_KERNEL": "1"} if old_kernel else {})
    one_cpu = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    with Target.recorded(perflat, wrapper=one_cpu, env=environment) as target:
        helper = target.helper
        helper.suspend()
        target.ask("work 200")
        target.ask("ping_pong 20000")
        helper.resume()
        flushed_meta(perflat)
        target.ask("recovered_work 200")
        target.finish()

    recording = recording_of(perflat)
    assert recording.meta["lost_samples"] > 0 and recording.meta["lost_switches"] > 0
    assert tables.Switch.LOST in recording.table(tables.SWITCHES)["event"]
    assert any("dropped" in warning for warning in perflat.json("report")["warnings"])
    rows = perflat.json("report", "--sort", "parallelism,symbol", "--children")["rows"]
    recovered = {int(row["parallelism"]): row["cpu_seconds"] for row in rows if row["symbol"] == "recovered_work"}
    assert recovered[1] > 0.1 and max(recovered) == 1


def test_mappings_lost_with_the_task_records_are_read_from_proc(perflat):
    flood = "import mmap\nfor _ in range(20000): mmap.mmap(-1, 4096, prot=mmap.PROT_EXEC).close()"
    script = 'echo $$; read go; "$1" -S -c "$0"; "$@"; true'
    command = ["taskset", "-c", str(min(os.sched_getaffinity(0))), "sh", "-c", script, flood, *OBEDIENT]
    with Target(perflat.argv("record", "--", *command), perflat.folder) as target:
        helper = target.helper
        flushed_meta(perflat)
        helper.suspend()
        target.ask("go")
        helper.resume()
        flushed_meta(perflat)
        target.ask("work 300")
        assert "records of new threads and libraries were lost" in target.finish()[1]
    assert cpu_seconds_by_function(perflat)["work"] > 0.1
