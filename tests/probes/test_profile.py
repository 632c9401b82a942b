"""perflat.profile(), run in a program of its own."""

import json
import os
import subprocess
import sys
import textwrap

from pytest import approx

from tests.accuracy import assert_near_cpu_time
from tests.harness import WORKLOADS
from tests.marked import by


def run(perflat, source):
    """The JSON that the program prints. It must leave no temporary files."""
    temporary = perflat.folder / "tmp"
    temporary.mkdir(mode=0o777)
    temporary.chmod(0o777)
    argv = [*perflat.prefix, sys.executable, "-c", textwrap.dedent(source)]
    environment = {**os.environ, "TMPDIR": str(temporary), "PYTHONPATH": str(WORKLOADS)}
    result = subprocess.run(argv, cwd=perflat.folder, env=environment, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert list(temporary.iterdir()) == []
    return json.loads(result.stdout)


def test_a_block_is_profiled_and_nothing_else(perflat_as_each_user):
    found = run(
        perflat_as_each_user,
        """
        import json, os, subprocess, sys, time, perflat, stopwatch

        @perflat.region("decorated before")
        def burn():
            return stopwatch.burn(0.2)

        burn()
        profile = perflat.profile()
        before = time.monotonic()
        with profile as prof:
            start = time.monotonic()
            burned = burn()
            subprocess.run([sys.executable, "-c", "import perflat\\nwith perflat.record_function('child'): pass"])
            inside = time.monotonic() - start
        outside = time.monotonic() - before
        burn()
        prof.save("block.data")
        assert os.stat("block.data").st_mode & 0o077 == 0
        loaded = perflat.load("block.data")
        assert type(loaded) is type(prof) and loaded.samples.equals(prof.samples)
        assert "PERFLAT_SPOOL" not in os.environ and "burn" in str(prof) and prof.operators.empty
        print(json.dumps({
            "clocks": [inside, prof.wall_seconds, outside],
            "calls": dict(zip(prof.regions.region, prof.regions.calls.tolist())),
            "burn": prof.report("function").set_index("function").cpu_seconds["burn"],
            "burned": burned,
            "latency": prof.samples.latency_seconds.sum(),
        }))
        """,
    )
    assert found["clocks"] == sorted(found["clocks"])
    assert found["calls"] == {"decorated before": 1, "child": 1}
    assert_near_cpu_time(found["burn"], found["burned"], rel=0.5)
    assert found["latency"] == approx(found["clocks"][1])
    assert "decorated before" in by(perflat_as_each_user.json("regions", "-i", "block.data")["rows"], "region")


def test_errors_forks_threads_and_misuse(perflat):
    found = run(
        perflat,
        """
        import json, os, sys, threading, perflat

        def refusal(action):
            try:
                action()
            except perflat.PerflatError as error:
                return str(error)

        found = {}
        try:
            with perflat.profile() as failed, perflat.region("raises"):
                found["early"] = refusal(lambda: failed.regions)
                found["nested"] = refusal(perflat.profile().start)
                if os.fork() == 0:
                    sys.exit()
                os.wait()
                raise KeyError
        except KeyError:
            found["failed"] = failed.regions.calls.tolist()
        found["again"] = refusal(failed.start)

        def on_a_thread():
            with perflat.profile(backend="poll") as second, perflat.region("raises"):
                pass
            found["second"] = second.regions.region.tolist()

        thread = threading.Thread(target=on_a_thread)
        thread.start(), thread.join()
        print(json.dumps(found))
        perflat.profile().start()
        """,
    )
    assert "not finished" in found["early"] and "already running" in found["nested"] and "finished" in found["again"]
    assert (found["failed"], found["second"]) == ([1], ["raises"])


def test_under_record_both_see_the_regions(perflat, record):
    result = record("""
        import perflat
        with perflat.region("around"):
            with perflat.profile() as prof, perflat.region("inside"):
                pass
        print(*prof.regions.region)
    """)
    assert result.stdout == "inside\n"
    rows = by(perflat.json("regions")["rows"], "region")
    assert rows["around"]["self_seconds"] == approx(rows["around"]["total_seconds"] - rows["inside"]["total_seconds"])
