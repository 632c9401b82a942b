"""The analysis goes by what a recording could see, whatever its backend is called."""

import pytest

from perflat.errors import PerflatError
from perflat.recording.capabilities import Capability, read_capabilities
from perflat.recording.tables import SampleFlag, Source
from tests.analysis.model.rows import exactly, milliseconds
from tests.synthetic import MAIN, Synthetic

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


def test_a_rule_for_a_python_function_needs_no_instruction_addresses():
    run = Synthetic(10, capabilities=["thread_states"])
    for time in range(10):
        run.sample(MAIN, time, ["wait_for_flag" if time < 4 else "work"], Source.POLLED, flags=SampleFlag.HOLDS_GIL)
    profile = run.profile(spin_rules=["wait_for_flag"])
    assert milliseconds(profile, "kind", "cpu_seconds") == exactly({"spin": 4, "python": 6})
