"""Hosts that deny something: recording does without, and says what would lift the limit."""

import contextlib
import os
import shutil

import pytest

from perflat.record.hosts import host
from perflat.recording.file import read_recording
from perflat.recording.tables import Source
from tests.harness import Perflat, heavy
from tests.record.target import (
    OBEDIENT,
    Target,
    cpu_seconds_by_function,
    flushed_meta,
    recording_of,
    samples_from,
)


def wrapped(perflat, *wrapper):
    perflat.prefix = [*perflat.prefix, *map(str, wrapper)]
    return perflat


@pytest.fixture
def in_docker(perflat_as_each_user):
    return wrapped(perflat_as_each_user, perflat_as_each_user.compile("deny_perf.c"))


def test_denied_perf_events_on_an_old_kernel_give_a_labelled_fallback(in_docker):
    old_kernel = {"PERFLAT_OLD_KERNEL": "1"}
    errors = in_docker.run("record", "--", *OBEDIENT, input="work 200\n", check=False, env=old_kernel).stderr
    report = in_docker.json("report", "--sort", "function")
    assert report["backend"] == "poll"
    assert "work" in [row["function"] for row in report["rows"]]
    for text in (errors, " ".join(report["warnings"])):
        assert "seccomp" in text and "--cap-add PERFMON" in text


def test_asking_for_the_perf_backend_where_it_is_denied(in_docker):
    assert "--cap-add PERFMON" in in_docker.refusal("record", "--backend", "perf", "--", "touch", "started")
    assert [path.name for path in in_docker.folder.iterdir()] == ["deny_perf"]


@pytest.mark.exclusive  # All of a user's recorders share one allowance.
@pytest.mark.parametrize("locked_kib", [0, *heavy([64])])
def test_little_locked_memory_needs_no_flag(perflat_as_each_user, locked_kib):
    perflat = wrapped(perflat_as_each_user, "prlimit", f"--memlock={locked_kib << 10}")
    perflat.run("record", "--", *OBEDIENT, input="work 200\n", check=False)
    meta = recording_of(perflat).meta
    assert meta["backend"] == "perf" and {"lost_samples", "lost_switches"} <= meta.keys()
    assert cpu_seconds_by_function(perflat)["work"] > 0.1


@pytest.mark.heavy
@pytest.mark.exclusive
@pytest.mark.parametrize(("local_size", "has_perf"), [(8, True), (16, False)])
def test_all_ranks_get_one_backend(tmp_path, local_size, has_perf):
    """The user's allowance grows with the CPUs, so without a limit of their own they fare as on any larger host."""
    perflat = wrapped(Perflat(tmp_path, "ordinary"), "prlimit", "--memlock=0")
    with contextlib.ExitStack() as running:
        for rank in range(8):
            environment = os.environ | {"RANK": str(rank), "LOCAL_WORLD_SIZE": str(local_size)}
            last = running.enter_context(Target.recorded(perflat, "-o", "{rank}.data", env=environment))
        last.finish()
        if not has_perf:
            assert "too little locked memory" in perflat.refusal("record", "--backend", "perf", "true", env=environment)
        backends = {read_recording(tmp_path / f"{rank}.data").meta["backend"] for rank in range(8)}
    assert backends == {"perf" if has_perf else "timer"}


def test_too_few_descriptors_to_attach_give_the_poll_backend(perflat):
    with Target.alone(perflat) as target:
        target.ask("park 200")
        limit = 60 + 5 * os.cpu_count()
        result = wrapped(perflat, "prlimit", f"--nofile={limit}").run("record", "-p", target.pid, "--duration", "0.1")
    assert "too few file descriptors" in result.stderr and "nofile" in result.stderr
    assert recording_of(perflat).meta["backend"] == "poll"


def test_a_kernel_without_the_newer_features(perflat_as_each_user):
    perflat = perflat_as_each_user
    perflat.run("record", "--", *OBEDIENT, input="work 200\n", check=False, env={"PERFLAT_OLD_KERNEL": "1"})
    assert recording_of(perflat).meta["backend"] == "perf"
    assert cpu_seconds_by_function(perflat)["work"] > 0.1


@pytest.mark.parametrize(("backend", "reads_per_scan"), [("perf", 0), ("poll", 8)])
def test_parked_threads_cost_the_scan_nothing(perflat, backend, reads_per_scan):
    """With perf events, a thread is looked at only if it has blocked. Polling takes a few in turn."""
    with Target.recorded(perflat, "--backend", backend) as target:
        target.ask("park 200")
        target.ask("work_until_told")
        while len(set(samples_from(recording_of(perflat), Source.BLOCKED)["tid"])) < 200:
            flushed_meta(perflat)  # Each block is read once.
        flushed_meta(perflat)
        before, after = flushed_meta(perflat), flushed_meta(perflat)
    scans, reads = (after[total] - before[total] for total in ("scans", "scan_reads"))
    assert scans > 0
    assert reads <= (reads_per_scan + 1) * scans


def test_doctor_finds_the_host_of_these_tests_fit(perflat_as_each_user):
    diagnosis = perflat_as_each_user.json("doctor")
    statuses = {row["name"]: row["status"] for row in diagnosis["rows"]}
    assert diagnosis["backend"] == "perf" and statuses["perf events"] == statuses["Python stacks"] == "ok"
    assert {
        "paranoid level",
        "seccomp",
        "Yama",
        "locked memory",
        "descriptors",
        "CPU quota",
    } <= statuses.keys()


def test_doctor_prints_the_command_for_each_problem(in_docker):
    text = wrapped(in_docker, "prlimit", "--nofile=128").run("doctor").stdout
    assert "$ docker run --cap-add PERFMON" in text and "nofile=1048576" in text
    assert "will use the timer backend" in text
    assert max(map(len, text.splitlines())) <= 80


@pytest.mark.parametrize(
    ("membership", "files", "cores", "throttled_seconds"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000"}, None, 0),
        (
            "0::/a/b",
            {
                "a/b/cpu.max": "400000 100000",
                "a/cpu.max": "150000 100000",
                "a/cpu.stat": "throttled_usec 250000",
            },
            1.5,
            0.25,
        ),
        (
            "4:cpu,cpuacct:/docker/1f\n3:memory:/x\n0::/",
            {
                "cpu/cpu.cfs_quota_us": "50000",
                "cpu/cpu.cfs_period_us": "100000",
                "cpu/cpu.stat": "throttled_time 2000000000",
            },
            0.5,
            2,
        ),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None, 0),
    ],
)
def test_the_tightest_cpu_quota_is_found(tmp_path, membership, files, cores, throttled_seconds):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    quota = host.CpuQuota(membership, tmp_path)
    assert (quota.cores, quota.throttled_seconds()) == (cores, throttled_seconds)


def test_a_program_that_the_kernel_shields_is_pointed_out(tmp_path):
    """One that the user may run but not read loses its events, just as a set-user-ID program does."""
    perflat = Perflat(tmp_path, "ordinary")
    shutil.copy(shutil.which("sleep"), tmp_path / "sleep")
    (tmp_path / "sleep").chmod(0o111)
    without_right_to_read = ["setpriv", "--inh-caps=-all", "--ambient-caps=-all", "env"]
    assert "gained privileges" in perflat.run("record", "--", *without_right_to_read, "./sleep", "0.5").stderr
