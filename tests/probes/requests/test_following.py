"""A request's identity follows its work, in real programs under `perflat record`."""

import subprocess
import sys

import pytest

from perflat.loading import open_analysis
from perflat.probes.requests.path_names import MAX_PATH_NAMES, PathNames
from tests.analysis.requests.scenario import document_of
from tests.harness import ROOT, WORKLOADS, tool

NAP_SECONDS = 0.06
ROUTES = {
    "submit", "map", "as_completed", "nested pools", "thread", "outer", "inner", "forgets a job",
    "runs a loop", "fork pool", "spawn pool", "batched", "await", "gather", "to_thread", "run_in_executor",
    "asyncio queue", "run_coroutine_threadsafe", "behind a stranger", "cancelled", "raised", "open",
}  # fmt: skip


def record(perflat, *command, flags=()):
    result = perflat.run("record", *flags, "--", *command, check=False, env={"PYTHONPATH": str(ROOT)})
    assert "Traceback" not in result.stderr, result.stderr
    return read_requests(perflat)


def read_requests(perflat):
    """Each name's last request, with the stacks of the name and of what ran instead."""
    document = document_of(open_analysis(perflat.folder / "perflat.data"))
    assert not [warning for warning in document["warnings"] if "of the requests" in warning]
    last = {row["name"]: row for row in document["rows"]}
    return {
        summary["name"]: {**last[summary["name"]], "stacks": summary["stacks"], "instead": summary["instead"]}
        for summary in document["names"]
    }


def seconds_in(rows, *functions):
    return sum(row["seconds"] for row in rows if set(functions) & set(row["stack"]))


def check_reaches_far_side(requests):
    for name, request in requests.items():
        assert sum(request["parts"].values()) == pytest.approx(request["latency_seconds"]), name
        assert seconds_in(request["stacks"], "far_side", "far_side_async") > 0, (name, request)
        assert seconds_in(request["stacks"], "stranger") < NAP_SECONDS / 2, name


def check_routes(requests):
    assert set(requests) == ROUTES
    check_reaches_far_side(requests)
    for name in ("batched", "behind a stranger"):
        assert requests[name]["parts"]["queued"] >= NAP_SECONDS
        assert seconds_in(requests[name]["instead"], "stranger") > 0
    unusual = {name: (row["status"], row["error"]) for name, row in requests.items() if row["status"] != "ok"}
    assert unusual == {
        "raised": ("raised", "KeyError"),
        "cancelled": ("cancelled", None),
        "open": ("open", None),
    }


def test_requests_are_followed_along_every_route(perflat):
    check_routes(record(perflat, sys.executable, WORKLOADS / "request_routes.py"))


# The first request begins in a step that nothing watches yet, with the stranger's step queued behind it.
FIRST_STEP = """
import asyncio, perflat, time

async def far_side_async():
    with perflat.request("first"):
        await asyncio.sleep(0.2)

async def stranger():
    time.sleep(0.3)

async def main():
    await asyncio.gather(far_side_async(), stranger())
"""


def check_first_step(request):
    assert request["parts"]["queued"] > 0.09
    assert seconds_in(request["stacks"], "far_side_async") > 0.299
    assert seconds_in(request["stacks"], "stranger") < NAP_SECONDS / 2


@pytest.mark.parametrize("backend", ["perf", "poll"])
def test_the_very_first_request_is_not_charged_for_the_next_task(perflat, backend):
    program = FIRST_STEP + "asyncio.run(main())"
    check_first_step(record(perflat, sys.executable, "-c", program, flags=["--backend", backend])["first"])


def test_requests_are_recorded_only_inside_a_profiled_block(perflat):
    program = (
        FIRST_STEP
        + """
with perflat.request("before"):
    pass
with perflat.profile() as block:
    asyncio.run(main())
with perflat.request("after"):
    asyncio.run(asyncio.to_thread(int))
block.save()
"""
    )
    subprocess.run([sys.executable, "-c", program], cwd=perflat.folder, check=True)
    requests = read_requests(perflat)

    assert list(requests) == ["first"]
    check_first_step(requests["first"])


@pytest.mark.heavy
def test_requests_are_followed_on_uvloop(perflat):
    check_routes(record(perflat, sys.executable, WORKLOADS / "request_routes.py", "uvloop"))


@pytest.mark.heavy
@pytest.mark.parametrize("version", ["3.9", "3.10", "3.12", "3.13", "3.14", "3.14t", "3.15"])
def test_requests_are_followed_on_every_interpreter(perflat, version):
    check_routes(record(perflat, tool(f"pythons/{version}/bin/python3"), WORKLOADS / "request_routes.py"))


def test_middleware_names_requests_by_path_and_sees_how_they_end(perflat):
    requests = record(perflat, sys.executable, WORKLOADS / "request_apps.py", "plain")

    assert {name: (row["status"], row["error"]) for name, row in requests.items()} == {
        "GET /users/{id}/v2": ("ok", None),
        "GET /stream/{id}": ("ok", None),
        "GET /busy": ("raised", "status 503"),
        "GET /raises": ("raised", "KeyError"),
        "GET /stream/abandoned": ("cancelled", None),
        "PUT /items/{id}": ("ok", None),
        "PUT /raises": ("raised", "KeyError"),
        "background": ("ok", None),
    }
    check_reaches_far_side(requests)
    answered = requests["PUT /items/{id}"]
    assert answered["start_seconds"] + answered["latency_seconds"] < requests["background"]["start_seconds"]


@pytest.mark.heavy
def test_middleware_names_requests_by_the_frameworks_routes(perflat):
    requests = record(perflat, sys.executable, WORKLOADS / "request_apps.py", "frameworks")

    assert set(requests) == {
        "GET /users/<name>", "PUT /items/{name}", "PUT /old/items/{name}", "PUT /new/items/{name}",
    }  # fmt: skip
    check_reaches_far_side(requests)


def test_paths_that_clients_choose_give_a_bounded_number_of_names():
    paths = PathNames()
    assert len({paths.name("GET", f"/page{number}") for number in range(5000)}) == MAX_PATH_NAMES + 1


def test_without_a_recording_nothing_is_patched():
    program = f"""
import asyncio, runpy, sys, threading
from concurrent.futures import ThreadPoolExecutor
classes = [threading.Thread, threading.Condition, asyncio.BaseEventLoop, ThreadPoolExecutor]
before = [dict(vars(each)) for each in classes], list(sys.meta_path)
import perflat
with perflat.request("name"), perflat.hand_over():
    runpy.run_path({str(WORKLOADS / "request_apps.py")!r})
assert ([dict(vars(each)) for each in classes], sys.meta_path) == before
"""
    subprocess.run([sys.executable, "-c", program, "plain"], check=True)
