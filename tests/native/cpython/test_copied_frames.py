"""The timer backend's library finds each thread's frames by itself, on every interpreter."""

import pytest

from perflat.loading import load_profile
from perflat.recording.tables import SampleFlag, Source
from tests.harness import WORKLOADS, Perflat, heavy
from tests.native.cpython.interpreters import VERSIONS

PLACES = {"in_generator", "in_thread", "in_brief_thread", "in_callback", "in_fork", "in_child", "in_shell"}


@pytest.mark.parametrize("python", ["own", *heavy([*VERSIONS, "debian"])], indirect=True)
def test_threads_forks_and_children_are_sampled_with_their_own_frames(tmp_path, python):
    perflat = Perflat(tmp_path, "ordinary")
    perflat.run("record", "--backend", "timer", "--", python, "-SB", WORKLOADS / "every_kind_of_thread.py")
    profile = load_profile(tmp_path / "perflat.data")
    timeline, samples = profile.timeline, profile.samples
    is_punctual = (samples.source == Source.TIMER) & (samples.flags & SampleFlag.LATE == 0)
    sampled = timeline.take((timeline.sample >= 0) & is_punctual[timeline.sample])
    stacks = [[frame.symbol for frame in profile.stack_frames(stack)] for stack in set(sampled.stack.tolist())]
    burning = [PLACES.intersection(stack) for stack in stacks if "burn" in stack]
    assert all(len(places) == 1 for places in burning)
    assert set.union(*burning) == PLACES
    assert len(profile.threads) >= 205
