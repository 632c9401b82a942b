"""Inferred wakers against the kernel's own records of the same run."""

import os
import sys

import pytest

from perflat.recording.capabilities import Capability
from perflat.recording.file import read_recording
from tests.harness import WORKLOADS
from tests.wakers import compare_wakers


@pytest.mark.exclusive
def test_root_records_wakers_and_inference_agrees_with_them(perflat):
    perflat.run("record", "-o", "run.perflat", "--", sys.executable, WORKLOADS / "joined_thread_sleeps.py")
    recording = read_recording(perflat.folder / "run.perflat")
    assert (Capability.WAKERS in recording.capabilities) == (os.geteuid() == 0)
    if Capability.WAKERS in recording.capabilities:
        whole, by_threads = compare_wakers(recording)
        assert by_threads.seconds > 0.8  # The join, which spans 40 sleeps of 20 ms.
        assert whole.seconds > by_threads.seconds + 0.5
        assert whole.agreeing_percent >= 95
        assert whole.wrong_percent < 1
