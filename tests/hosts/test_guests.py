"""Other kernels and their settings, for real: `make test-hosts`.

Three emulated machines record as an ordinary user (in_guest.py), and the reports are made here. An emulator's timings
mean nothing, so only function is checked.
"""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest

from perflat.recording.file import read_recording
from perflat.recording.tables import SAMPLES, Source
from tests.harness import ROOT, WORKLOADS

pytestmark = pytest.mark.timeout(3600)


class Guest(NamedTuple):
    suite: str
    architecture: str
    cpus: int
    cases: str


GUESTS = {  # By kernel, the slowest first.
    "6.1": Guest("bookworm", "amd64", 2, "stock poll timer perf perfmon quota children attach"),
    "6.12": Guest("trixie", "arm64", 2, "stock poll timer perf"),
    "5.10": Guest("bullseye", "amd64", 8, "stock poll timer perf ranks"),
}
BACKENDS = ["perf", "timer", "poll"]


def boot(guest, folder):
    """Returns what the guest printed."""
    shutil.copytree(ROOT / "perflat", folder / "perflat", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copytree(WORKLOADS, folder / "workloads")
    shutil.copy(ROOT / "tests/hosts/in_guest.py", folder)
    if guest.architecture == "arm64":
        for name in ("native", "scripts"):
            shutil.copytree(ROOT / name, folder / name)
        subprocess.check_call(["make", "-sB", "-C", folder / "native", "all", "CC=aarch64-linux-gnu-gcc"])
    subprocess.check_call(
        ["/usr/bin/python3", "-m", "compileall", "-q", "-s", folder, "-p", "/job", folder / "perflat"]
    )
    subprocess.check_call(["chmod", "-R", "a+rX", folder])
    command = ["env", "PYTHONPATH=/job", "OPENBLAS_NUM_THREADS=1", "python3", "in_guest.py", *guest.cases.split()]
    result = subprocess.run(
        [ROOT / "scripts/guest", guest.suite, guest.architecture, str(guest.cpus), folder, *command],
        env=os.environ | {"PYTHON": sys.executable},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    return result.stdout


@pytest.fixture(scope="session")
def boots(request, tmp_path_factory):
    """Only the guests that the chosen tests need, two at a time."""
    wanted = {item.callspec.params["kernel"] for item in request.session.items if "boots" in item.fixturenames}
    folders = {kernel: tmp_path_factory.mktemp(f"linux-{kernel}-") for kernel in GUESTS if kernel in wanted}
    with ThreadPoolExecutor(2) as pool:
        yield {kernel: (folder, pool.submit(boot, GUESTS[kernel], folder)) for kernel, folder in folders.items()}


@pytest.fixture
def results(boots, kernel, perflat):
    """Turns the `perflat` fixture to the folder of a case, and returns that."""
    job, booted = boots[kernel]

    def results(case):
        print(booted.result())
        folder = perflat.folder = job / "results" / case
        assert (folder / "finished").exists(), [log.read_text() for log in folder.glob("log")]
        return folder

    return results


def diagnosis(folder):
    found = json.loads((folder / "doctor.json").read_text())
    return found["backend"], {row["name"]: row for row in found["rows"]}


def assert_phases_are_seen(perflat, backend):
    report = perflat.json("report", "--children", "--sort", "function")
    rows = {row["function"]: row for row in report["rows"]}
    assert report["backend"] == backend
    assert rows["interpret"]["cpu_seconds"] > 0 and rows["compress"]["cpu_seconds"] > 0
    assert rows["pause"]["latency_seconds"] > rows["pause"]["cpu_seconds"]
    (region,) = (row for row in perflat.json("regions")["rows"] if row["region"] == "marked")
    assert region["calls"] == 1 and region["cpu_seconds"] > 0
    if backend != "poll":  # Named in the guest, and unwound from the library's inside to its entry.
        rows = perflat.json("report", "--children", "--sort", "function,symbol")["rows"]
        assert any(row["symbol"] == "deflate" and row["cpu_seconds"] > 0 for row in rows)


@pytest.mark.parametrize("kernel", GUESTS)
def test_the_stock_settings(perflat, results, kernel):
    folder = results("stock")
    meta, (backend, checks) = read_recording(folder / "perflat.data").meta, diagnosis(folder)
    assert meta["kernel"].startswith(f"{kernel}.") and meta["cpus"] == GUESTS[kernel].cpus
    assert meta["machine"] == {"amd64": "x86_64", "arm64": "aarch64"}[GUESTS[kernel].architecture]
    assert int((folder / "level").read_text()) == 3
    assert_phases_are_seen(perflat, "timer")
    assert backend == "timer" and checks["Python stacks"]["status"] == "ok"
    assert checks["perf events"]["command"] == "sudo sysctl kernel.perf_event_paranoid=2"


@pytest.mark.parametrize("backend", ["timer", "poll"])
@pytest.mark.parametrize("kernel", GUESTS)
def test_a_launch_under_yama(perflat, results, kernel, backend):
    results(backend)
    assert_phases_are_seen(perflat, backend)


@pytest.mark.parametrize("kernel", GUESTS)
def test_doctors_advice_gives_the_perf_backend(perflat, results, kernel):
    samples = read_recording(results("perf") / "perflat.data").table(SAMPLES)
    assert_phases_are_seen(perflat, "perf")
    assert GUESTS[kernel].cpus - 1 in samples["cpu"][samples["source"] == Source.TIMER]


@pytest.mark.parametrize("kernel", ["5.10"])
def test_eight_ranks_with_little_locked_memory(results):
    folder = results("ranks")
    assert [read_recording(folder / f"{rank}.data").meta["backend"] for rank in range(8)] == ["perf"] * 8


@pytest.mark.parametrize("kernel", ["6.1"])
class TestSettings:
    def test_perfmon_is_not_enough_on_debian(self, results):
        backend, checks = diagnosis(results("perfmon"))
        assert backend != "perf" and "CAP_PERFMON does not lift" in checks["perf events"]["finding"]

    def test_a_cgroups_quota(self, perflat, results):
        folder = results("quota")
        meta = read_recording(folder / "perflat.data").meta
        assert meta["cpu_quota"] == 0.5 and meta["throttled_seconds"] > 0
        assert "0.5 of the 2" in diagnosis(folder)[1]["CPU quota"]["finding"]
        assert_phases_are_seen(perflat, "timer")

    @pytest.mark.parametrize("backend", BACKENDS)
    def test_children_of_a_profile_have_python_frames_under_yama(self, perflat, results, backend):
        results("children")
        report = perflat.json("report", "-i", f"{backend}.data", "--children", "--sort", "function")
        seen = {row["function"] for row in report["rows"] if row["cpu_seconds"] > 0}
        assert {"main", "in_earlier_child", "in_fork", "in_spawn", "in_forkserver", "in_subprocess"} <= seen
        assert not [text for text in report["warnings"] if "memory could not be read" in text]

    def test_a_profile_opens_no_process_to_others(self, results):
        facts = json.loads((results("children") / "facts.json").read_text())
        assert facts["open_during"] == facts["child_open_during"] == [False] * len(BACKENDS)
        assert facts["own_choice_stands"] and facts["environment_is_restored"]

    def test_attaching_under_yama_says_what_is_missing(self, results):
        assert "sudo sysctl kernel.yama.ptrace_scope=0" in (results("attach") / "log").read_text()
