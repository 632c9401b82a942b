"""Files from the real perf, against what `perf report --latency` makes of the same file."""

import os
import signal
import sys

import pytest

from perflat.analysis.query.rows import tabulate
from perflat.loading import load_profile
from tests.harness import Child
from tests.record.perf_data.real_perf import CALL_GRAPHS, perf, record, report

pytestmark = pytest.mark.heavy
VERSIONS = ["system", "newest"]
WORK = ["serial_work", "parallel_work", "child_work"]


@pytest.fixture
def program(perflat):
    return perflat.compile("process_tree.c", "-fno-omit-frame-pointer", "-O0")


def percentages(profile, key, children=False):
    table = tabulate([profile], [key], children)
    shares = [
        100 * table[column] / getattr(profile.charges, column).sum() for column in ("latency_seconds", "cpu_seconds")
    ]
    return dict(zip(map(str, table[key]), zip(*shares, strict=True), strict=True))


def assert_same_rows(ours, theirs):
    assert theirs
    for name in ours.keys() | theirs.keys():
        assert ours.get(name, (0, 0)) == pytest.approx(theirs.get(name, (0, 0)), abs=0.1), name


def assert_matches_perf(folder, symbols):
    profile = load_profile(folder / "perf.data", "perf")
    for key in ("dso", "comm", "parallelism"):
        assert_same_rows(percentages(profile, key), report(folder, key))
    ours, theirs = percentages(profile, "symbol"), report(folder, "symbol")
    # Of the many rare functions, some have no name in perf, or one that it spells differently.
    shared = {name for name in ours.keys() & theirs.keys() if name in symbols or theirs[name][0] >= 1}
    assert shared >= set(symbols)
    assert_same_rows({name: ours[name] for name in shared}, {name: theirs[name] for name in shared})
    return profile


@pytest.mark.parametrize("call_graph", CALL_GRAPHS)
@pytest.mark.parametrize("version", VERSIONS)
def test_the_perf_model_matches_perf(tmp_path, program, version, call_graph):
    path = record(tmp_path, version, CALL_GRAPHS[call_graph], program)
    profile = assert_matches_perf(tmp_path, WORK)
    if call_graph != "flat":
        inclusive = {name: cpu for name, (_, cpu) in percentages(profile, "symbol", children=True).items()}
        assert inclusive["worker"] > 0.95 * inclusive["parallel_work"]
        assert inclusive["main"] > 0.95 * (inclusive["serial_work"] + inclusive["child_work"])

    wall = load_profile(path)
    assert wall.charges.latency_seconds.sum() == pytest.approx(wall.wall_seconds)
    assert percentages(wall, "kind")["wait"][0] > 0  # The sleep, which perf leaves out.


def test_numpy_matches_perf(tmp_path):
    script = "import numpy; a = numpy.ones((900, 900)); [(a @ a, sum(range(10**5))) for _ in range(8)]"
    record(tmp_path, "newest", [], "sh", "-c", '"$0" -c "$1"', sys.executable, script)
    assert_matches_perf(tmp_path, ["_PyEval_EvalFrameDefault"])


@pytest.mark.parametrize("flags", [["-e", "page-faults,cpu-clock"], ["--sample-cpu", "-c", "500000"]])
def test_other_ways_to_record(tmp_path, program, flags):
    profile = load_profile(record(tmp_path, "newest", flags, program))
    assert percentages(profile, "symbol").keys() >= set(WORK)


@pytest.mark.parametrize("version", VERSIONS)
def test_an_attached_recording_matches_perf(tmp_path, program, version):
    with Child([program, "-1"]) as target:
        try:
            # It stands still while perf attaches. The second copy only passes the time.
            target.send_signal(signal.SIGSTOP)
            os.waitid(os.P_PID, target.pid, os.WSTOPPED)
            script = f'kill -CONT {target.pid}; exec "$0" 2'
            record(tmp_path, version, ["-p", target.pid], "sh", "-c", script, program)
        finally:
            target.kill()
    profile = assert_matches_perf(tmp_path, ["serial_work"])
    assert profile.recording.meta["root_pid"] == target.pid


def test_without_switches_the_cpu_profile_is_perfs(tmp_path, program):
    perf(tmp_path, "system", "record", "-o", "perf.data", "--", program)
    profile = load_profile(tmp_path / "perf.data", "perf")
    ours, theirs = percentages(profile, "symbol"), report(tmp_path, "symbol", latency=False)
    assert [ours[name][1] for name in WORK] == pytest.approx([theirs[name][1] for name in WORK], abs=0.1)
    assert any("--switch-events" in warning for warning in profile.warnings)


@pytest.mark.parametrize("version", VERSIONS)
def test_a_rebuilt_program_keeps_its_names_through_perfs_cache(perflat, program, version):
    flags = ["--no-buildid-mmap"] if version == "newest" else []  # Without it, new perf fills no cache.
    record(perflat.folder, version, flags, program)
    program.unlink()
    perflat.compile("process_tree.c", "-Dserial_work=renamed")
    output = perflat.run("report", "-i", "perf.data", "--sort", "symbol", env={"HOME": str(perflat.folder)}).stdout
    assert "serial_work" in output
    assert "renamed" not in output


@pytest.mark.parametrize(
    ("version", "flags"),
    [("system", ["-z"]), ("newest", ["-z", *CALL_GRAPHS["dwarf"]]), ("newest", ["--threads", "-z"])],
)
def test_packed_files_match_perf(tmp_path, program, version, flags):
    record(tmp_path, version, flags, program)
    assert not any("damaged" in warning for warning in assert_matches_perf(tmp_path, WORK).warnings)


@pytest.mark.parametrize("version", VERSIONS)
def test_pipe_mode_matches_perf(tmp_path, program, version):
    (tmp_path / "perf.data").write_bytes(perf(tmp_path, version, "record", "-o", "-", "--", program))
    assert_same_cpu_shares(tmp_path, load_profile(tmp_path / "perf.data", "perf"), "comm", "dso")


def assert_same_cpu_shares(folder, profile, *keys):
    for key in keys:
        ours, theirs = percentages(profile, key), report(folder, key, latency=False)
        assert_same_rows({name: (cpu, cpu) for name, (_, cpu) in ours.items()}, theirs)


def test_an_event_that_is_no_time_has_perfs_shares(tmp_path, program):
    assert_same_cpu_shares(tmp_path, load_profile(record(tmp_path, "newest", ["-e", "page-faults"], program)), "dso")


def test_every_command_reads_perf_data(perflat, program):
    record(perflat.folder, "newest", ["-g"], program)
    report = perflat.json("report", "-i", "perf.data", "--latency")
    assert sum(row["latency_seconds"] for row in report["rows"]) == pytest.approx(report["wall_seconds"])
    assert "serial_work" in perflat.run("report", "-i", "perf.data").stdout
    perflat.run("view", "-i", "perf.data", "-o", "page.html")
    assert (perflat.folder / "page.html").stat().st_size > 0
    rows = perflat.json("diff", "perf.data", "perf.data")["rows"]
    assert rows
    assert not any(row["significant"] for row in rows)
