import json

import pytest

from perflat.bench.params import read_value
from perflat.bench.plan import Point
from perflat.bench.results import PointResult
from perflat.bench.scaling import scaling_rows
from perflat.bench.targets import parse_target
from perflat.recording.tables import Switch
from tests.synthetic import MAIN, Synthetic


@pytest.mark.heavy
def test_a_profile_covers_only_measured_runs_of_a_process_of_its_own(bench):
    bench.write("f.py", """
        import os, time
        from log import log
        def set_up():
            time.sleep(0.3)
        def compute():
            deadline = time.monotonic() + 0.03
            while time.monotonic() < deadline:
                sum(range(1000))
        def nap():
            start = time.monotonic()
            time.sleep(0.03)
            log(f"{os.getpid()} {time.monotonic() - start}")
        def f(threads):
            set_up()
            return lambda: (compute(), nap())
    """)  # fmt: skip
    result = bench.json("f.py:f", "--profile", "--threads=1,2")
    naps = {}
    for pid, seconds in zip(bench.log()[::2], bench.log()[1::2], strict=True):
        naps.setdefault(pid, []).append(float(seconds))
    timed, _, _, profiled = naps.values()
    row = result["rows"][1]
    profile = row["profile"]
    assert (row["count"], len(timed), profile["runs"]) == (3, 4, len(profiled) - 1)
    assert profile["python_seconds"] > 0
    assert profile["waiting_seconds"] > 0.025

    report = bench.perflat.json("report", "-i", profile["recording"], "--sort=function", "--children")
    seconds = {row["function"]: row["latency_seconds"] for row in report["rows"]}
    parts = [profile[f"{part}_seconds"] for part in ("python", "native", "waiting", "unknown")]
    assert sum(parts) * profile["runs"] == pytest.approx(report["wall_seconds"])
    assert seconds["nap"] == pytest.approx(sum(profiled[1:]), abs=0.2 * report["wall_seconds"])
    assert "set_up" not in seconds
    assert {"compute", "nap"} <= {row["function"] for row in result["scaling"]}


def test_a_profile_that_fails_leaves_the_timings(bench):
    once = "test ! -e ran && touch ran"
    (row,) = bench.rows(once, "--num_runs=1", "--warmup_runs=0", "--profile-dir=out")
    assert (row["count"], row["error"], "profile" in row) == (1, None, False)
    assert "could not be profiled" in row["warnings"][0]


def sweep_member(threads, phases):
    """Each phase is (function, milliseconds, cores). It waits at 0 cores, and is kept from a CPU at None."""
    synthetic, start = Synthetic(sum(phase[1] for phase in phases), runs=2), 0
    workers = [synthetic.thread(MAIN + number) for number in range(1, threads)]
    for function, length, cores in phases:
        end = start + length
        if cores is None:
            synthetic.run(MAIN, start, start + 1, [function], then=Switch.OUT_PREEMPTED)
            synthetic.run(MAIN, end - 1, end, [function])
        elif cores == 0:
            synthetic.blocked(MAIN, start + 1, [function])
        else:
            synthetic.run(MAIN, start, end, [function, "libblas.so!gemm"])
        for cpu, worker in enumerate(workers[: max((cores or 0) - 1, 0)], 1):
            synthetic.run(worker, start, end, ["libblas.so!gemm"], cpu=cpu, caller=[function])
        start = end
    point = Point(parse_target("f.py:f"), {"threads": read_value(str(threads))})
    return PointResult(point), synthetic.profile()


def test_a_thread_sweep_says_what_scales_and_what_stays_serial():
    names = ("parse", "matmul", "fetch", "reduce", "crowded")
    one = sweep_member(1, list(zip(names, (40, 160, 20, 60, 10), (1, 1, 0, 1, 1), strict=True)))
    four = sweep_member(4, list(zip(names, (40, 40, 20, 50, 30), (1, 4, 0, 4, None), strict=True)))
    rows = {row["function"]: row for row in json.loads(json.dumps(scaling_rows([four, one])))}
    assert [rows[name]["verdict"] for name in names] == [
        "serial",
        "scales",
        "waits",
        "scales poorly",
        "lacks a CPU",
    ]
    assert rows["matmul"]["threads"] == [1, 4]
    assert rows["matmul"]["latency_seconds"] == pytest.approx([0.08, 0.02])
    assert (rows["matmul"]["speedup"], rows["matmul"]["cores"]) == pytest.approx((4, 4))
