"""perflat.region() in real programs, held against their own clocks."""

import asyncio
import inspect
import json
import pickle
import subprocess
import sys

import pytest
from pytest import approx

from perflat import region
from tests.accuracy import assert_near_cpu_time
from tests.harness import ROOT, tool
from tests.marked import by

BURN = """
        import json, time, perflat
        from stopwatch import burn
"""


def regions(perflat):
    return by(perflat.json("regions")["rows"], "region")


def test_importing_perflat_loads_nothing_heavy():
    program = "import sys, perflat; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert "perflat.probes.regions" in loaded
    assert not {"numpy", "pandas", "asyncio", "torch", "click"} & set(loaded)


def test_without_a_recorder_regions_change_nothing():
    @region("steps")
    def steps():
        try:
            reply = yield 1
            yield reply
        except KeyError:
            yield "caught"
        return "done"

    @region("stream")
    async def stream():
        yield (yield 1)

    @region
    async def gather():
        items = stream()
        return [await items.asend(None), await items.asend(2), await anext(items, "done")]

    running = steps()
    assert [next(running), running.send(2), running.throw(KeyError())] == [1, 2, "caught"]
    with pytest.raises(StopIteration, match="done"), region("passes errors on"):
        next(running)
    assert asyncio.run(gather()) == [1, 2, "done"]
    assert inspect.isgeneratorfunction(steps) and inspect.iscoroutinefunction(gather) and gather.__name__ == "gather"
    assert pickle.loads(pickle.dumps(region("sent", flops=3))).flops == 3
    for name in (3, ["a"]):
        with pytest.raises(TypeError, match="must be a str"):
            region(name)
    for flops in (float("nan"), "many"):
        with pytest.raises(ValueError, match="flops must be"):
            region("name", flops=flops)


def test_times_lie_between_the_programs_own_clocks(perflat_as_each_user):
    perflat = perflat_as_each_user
    program = """if True:
        import json, time, perflat
        inside = 0
        start = time.monotonic()
        for _ in range(3):
            with perflat.region("outer"):
                with perflat.region("nap"):
                    begin = time.monotonic()
                    time.sleep(0.03)
                    inside += time.monotonic() - begin
        print(json.dumps([inside, time.monotonic() - start]))
        time.sleep(0.03)
    """
    inside, outside = json.loads(perflat.run("record", "--", sys.executable, "-c", program).stdout)
    rows = regions(perflat)
    assert inside <= rows["nap"]["total_seconds"] <= rows["outer"]["total_seconds"] <= outside
    assert rows["outer"]["self_seconds"] == approx(rows["outer"]["total_seconds"] - rows["nap"]["total_seconds"])
    assert [row["calls"] for row in rows.values()] == [3, 3]
    top = perflat.json("report", "--region", "nap", "--sort", "kind", "--latency")["rows"]
    assert "wait" in [row["kind"] for row in top]


def test_threads_processes_and_generators(perflat, record):
    record("""
        import multiprocessing, os, subprocess, sys, threading, perflat

        @perflat.region
        def work(_=None):
            pass

        @perflat.region("item")
        def items():
            yield from range(3)

        def holds_open():
            with perflat.region("across a yield"):
                yield

        if __name__ == "__main__":
            with perflat.region("main"):
                thread = threading.Thread(target=work)
                thread.start(), thread.join()
                for method in ("fork", "spawn", "forkserver"):
                    with multiprocessing.get_context(method).Pool(1) as pool:
                        pool.map(work, range(2))
                subprocess.run([sys.executable, "-c", "import script; script.work()"], check=True)
                list(items())
            first, second = holds_open(), holds_open()
            with perflat.region("closed first"):
                next(first), next(second)
            first.close()
            thread = threading.Thread(target=second.close)
            thread.start(), thread.join()
            with perflat.region("never ends"):
                os._exit(0)
    """)
    rows = regions(perflat)
    assert {name: (row["calls"], row["unfinished_calls"]) for name, row in rows.items()} == {
        "main": (1, 0), "work": (8, 0), "item": (4, 0), "closed first": (1, 0), "across a yield": (2, 0),
        "never ends": (1, 1),
    }  # fmt: skip


def test_each_task_is_charged_its_own_steps(perflat, record):
    result = record(
        BURN
        + """
        import asyncio
        burned = {}
        async def job(name, seconds, turn, next_turn):
            with perflat.region(name):
                await turn.wait()
                burned[name] = burn(seconds)
                next_turn.set()
                await done.wait()

        async def unmarked():
            burn(0.2)
            turns[0].set()
            await turns[2].wait()
            done.set()

        async def main():
            global turns, done
            *turns, done = [asyncio.Event() for _ in range(4)]
            await asyncio.gather(job("light", 0.05, *turns[:2]), unmarked(), job("heavy", 0.2, *turns[1:]))

        asyncio.run(main())
        print(json.dumps(burned))
    """
    )
    rows = regions(perflat)
    assert rows["light"]["total_seconds"] > 0.45
    for name in ("light", "heavy"):
        assert_near_cpu_time(rows[name]["cpu_seconds"], json.loads(result.stdout)[name], rel=0.5)


def test_a_matmul_is_vector_work_and_python_is_not(perflat, record):
    record(
        BURN
        + """
        import numpy as np
        weights = np.ones((700, 700))
        product = weights @ weights
        with perflat.region("python"):
            burn(0.5)
        start = time.thread_time()
        with perflat.region("matmul"):
            while time.thread_time() < start + 0.7:
                np.matmul(weights, weights, out=product)
    """,
        env={"OPENBLAS_NUM_THREADS": "1"},
    )
    rows = regions(perflat)
    assert rows["matmul"]["vector_ratio"] > 0.7 and rows["matmul"]["vector_width_bits"] >= 128
    assert rows["python"]["vector_ratio"] < 0.1


def test_the_blur_example(perflat):
    perflat.run("record", "--", sys.executable, ROOT / "examples" / "blur.py")
    rows = regions(perflat)
    assert {name: row["calls"] for name, row in rows.items()} == {
        "make kernel": 10,
        "pad": 10,
        "convolve": 10,
    }
    assert rows["convolve"]["vector_ratio"] > rows["make kernel"]["vector_ratio"]


@pytest.mark.heavy
@pytest.mark.parametrize("version", ["3.9", "3.10", "3.12", "3.13", "3.14", "3.14t", "3.15"])
def test_other_interpreters(perflat, record, version):
    result = record(
        """
        import asyncio, importlib, threading, perflat
        for name in ("pytorch", "onnx_runtime", "litert"):
            importlib.import_module("_perflat_probes.frameworks." + name)

        @perflat.region("task")
        async def task():
            await asyncio.sleep(0)

        def many():
            asyncio.run(task())
            for _ in range(5000):
                with perflat.region("brief"):
                    pass

        threads = [threading.Thread(target=many) for _ in range(3)]
        [thread.start() for thread in threads]

        from _perflat_probes.frameworks.watch import MainThreadCall, PeriodicThread
        seen = []
        call = MainThreadCall(lambda: seen.append(threading.current_thread().name))
        PeriodicThread(call.request).start()
        while not seen:
            pass
        print(seen[0])
        """,
        "--ops",
        python=tool(f"pythons/{version}/bin/python"),
        env={"PYTHONPATH": str(ROOT), "PYTHONDONTWRITEBYTECODE": "1"},
    )
    assert result.stdout == "MainThread\n"
    assert {name: row["calls"] for name, row in regions(perflat).items()} == {"task": 3, "brief": 15_000}
