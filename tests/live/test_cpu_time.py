"""CPU time, held against the clock that the kernel keeps for the recorded process."""

import sys

import pytest

from perflat.loading import load_profile
from perflat.recording.file import read_recording
from perflat.recording.tables import SCHEDSTATS
from tests.accuracy import observed_cpu_seconds

COMPUTES = "while time.process_time() < 0.5: sum(range(10000))"
WAKES = """
def wake():
    for _ in range({times}): time.sleep({seconds})
threading.stack_size(1 << 18)
threads = [threading.Thread(target=wake) for _ in range({count})]
for thread in threads: thread.start()
for thread in threads: thread.join()
"""


@pytest.mark.exclusive
@pytest.mark.parametrize(
    "code",
    [
        pytest.param(COMPUTES, id="computes"),
        pytest.param(WAKES.format(count=8, times=2000, seconds=0.0003), id="wakes"),
        pytest.param(WAKES.format(count=2000, times=2, seconds=1), id="2000 threads", marks=pytest.mark.heavy),
    ],
)
def test_cpu_time_is_what_the_process_measured(perflat_as_each_user, code):
    perflat = perflat_as_each_user
    program = f"import os, threading, time\n{code}\nprint(time.process_time(), flush=True)\nos._exit(0)"
    measured_seconds = float(perflat.run("record", "--", sys.executable, "-c", program).stdout)
    profile = load_profile(perflat.folder / "perflat.data")
    assert observed_cpu_seconds(profile) == pytest.approx(measured_seconds, rel=0.1, abs=0.02)


def test_the_clock_of_a_thread_that_never_blocks_is_read(perflat):
    perflat.run("record", "--", sys.executable, "-c", f"import time\n{COMPUTES}")
    readings = read_recording(perflat.folder / "perflat.data").table(SCHEDSTATS)
    assert readings["run_ns"].max() > 0.25e9
