"""The analysis goes by what a recording could see, whatever its backend is called."""

import pytest

from perflat.errors import PerflatError
from perflat.recording import tables
from perflat.recording.capabilities import Capability, read_capabilities
from perflat.recording.tables import SampleFlag, Source
from tests.analysis.model.rows import exactly, milliseconds
from tests.synthetic import MAIN, Synthetic, ns

SAMPLED = Capability.INSTRUCTION_ADDRESSES
LIVE = SAMPLED | Capability.SWITCHES | Capability.MISSED_SAMPLES


@pytest.mark.parametrize(
    ("meta", "expected"),
    [
        ({"backend": "perf", "kernel_samples": False}, LIVE),
        ({"backend": "perf", "kernel_samples": True}, LIVE | Capability.KERNEL_FRAMES),
        ({"backend": "poll", "kernel_samples": False}, Capability.THREAD_STATES),
        ({"backend": "perf", "origin": "perf.data", "has_switches": False}, SAMPLED),
        ({"backend": "poll", "capabilities": ["instruction_addresses", "telepathy", [1]]}, SAMPLED),
    ],
)
def test_capabilities_are_listed_or_implied(meta, expected):
    assert read_capabilities(meta) == expected


def test_a_list_that_is_none_is_refused():
    with pytest.raises(PerflatError, match="impossible capabilities"):
        Synthetic(1, capabilities="switches").profile()


def test_samples_name_the_code_where_scans_give_the_states():
    run = Synthetic(100, backend="other", capabilities=["thread_states", "instruction_addresses"])
    pool, brief = run.thread(101), run.thread(102, start=95)
    for time in range(80):
        forward = time >= 40
        for tid in (MAIN, pool):
            run.sample(tid, time, [], Source.POLLED)
        run.sample(MAIN, time + 0.5, ["forward", "libblas.so!gemm"] if forward else ["preprocess"])
        run.sample(pool, time + 0.5, ["libblas.so!gemm"] if forward else ["libblas.so!idle*"])
        run.sample(MAIN, time + 0.5, ["forward"] if forward else ["preprocess"], Source.CALLER, subject=pool)
    run.blocked(MAIN, 80, ["nap"])
    run.blocked(pool, 80, ["libblas.so!park"], tables.Reason.LOCK)
    run.sample(brief, 95, ["tidy"], Source.POLLED)
    for time, spent in ((0, 0), (100, 79)):
        run.add(tables.SCHEDSTATS, time_ns=ns(time), tid=MAIN, run_ns=spent * 10**6)

    profile = run.profile()
    assert milliseconds(profile, "function,symbol") == exactly(
        {"preprocess,preprocess": 40, "forward,gemm": 40, "nap,[wait: sleep]": 15, "tidy,[unsampled]": 5}
    )
    assert milliseconds(profile, "kind", "cpu_seconds") == exactly(
        {"python": 39.5, "native": 79.5, "spin": 40, "unknown": 5}
    )
    assert profile.sample_count == 160


def test_a_rule_for_a_python_function_needs_no_instruction_addresses():
    run = Synthetic(10, capabilities=["thread_states"])
    for time in range(10):
        run.sample(MAIN, time, ["wait_for_flag" if time < 4 else "work"], Source.POLLED, flags=SampleFlag.HOLDS_GIL)
    profile = run.profile(spin_rules=["wait_for_flag"])
    assert milliseconds(profile, "kind", "cpu_seconds") == exactly({"spin": 4, "python": 6})
