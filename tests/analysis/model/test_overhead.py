"""The adapters' own work is overhead, and what they merely wrap is the program's."""

import pytest

from perflat.recording.tables import SampleFlag, Source
from tests.analysis.model.rows import exactly, milliseconds, stacks
from tests.synthetic import MAIN, Synthetic

OURS = "/x/perflat/probes/frameworks/"
ATTEMPT = f"{OURS}adapter.py|Adapter.attempt"


@pytest.mark.parametrize("model", ["wall", "perf"])
def test_an_adapters_work_earns_no_row(model):
    run = Synthetic(20)
    run.run(MAIN, 0, 6, ["main"])
    run.run(MAIN, 6, 10, ["main", ATTEMPT, "/lib/contextlib.py|__enter__"])
    run.run(MAIN, 10, 15, ["main", f"{OURS}litert.py|LiteRt._invoke", "liblitert.so!conv"])
    run.run(MAIN, 15, 20, [ATTEMPT, f"{OURS}pytorch_threads.py|OtherThreads.finish", "libtorch.so!disable"])
    profile = run.profile(model=model)
    assert stacks(profile) == exactly({"main": 6, "main;LiteRt._invoke;conv": 5})
    assert milliseconds(profile, "symbol", "cpu_seconds") == exactly({"main": 6, "conv": 5})
    assert [profile.wall_seconds, profile.overhead_seconds] == exactly([0.020, 0.009])


def test_it_is_overhead_under_polling_too():
    run = Synthetic(20, backend="poll", capabilities=["thread_states"])
    for time in range(20):
        run.sample(
            MAIN, time, ["main", ATTEMPT] if 6 <= time < 10 else ["main"], Source.POLLED, flags=SampleFlag.HOLDS_GIL
        )
    profile = run.profile()
    assert stacks(profile) == exactly({"main": 16})
    assert profile.overhead_seconds == exactly(0.004)
