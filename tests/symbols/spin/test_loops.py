"""Hand-made loops that wait and loops that work, told apart by their machine code alone."""

import os
import re
from collections import Counter

import numpy as np
import pytest

from perflat.recording import tables
from perflat.recording.file import read_recording
from perflat.recording.tables import Source
from perflat.symbols.naming import add_names
from tests.harness import WORKLOADS, heavy
from tests.symbols.recordings import functions_of, output, recording_of, spinning_samples, to_offsets

LOOPS = re.findall(r"LOOP\(((?:wait|work|pool)_\w+)\)", (WORKLOADS / "loops.c").read_text())


def wrongly_judged(spin_shares):
    return {
        name: share
        for name, share in spin_shares.items()
        if (share < 0.75 if name.startswith("wait") else share > 0.15)
    }


@pytest.mark.parametrize("level", [*heavy(["-O0"]), "-O2"])
@pytest.mark.parametrize("group", [("wait",), ("work", "pool")], ids=["waits", "work"])
def test_a_stripped_programs_waits_are_spin_and_its_work_is_not(perflat, level, group):
    names = [name for name in LOOPS if name.startswith(group)]
    perflat.run("record", "-F", "3000", "--", perflat.compile("loops.c", level, "-s"), 0.06, *names)
    recording = read_recording(perflat.folder / "perflat.data")
    samples, is_spin = recording.table(tables.SAMPLES), spinning_samples(recording)[0]
    tids = {task["name"].decode(): task["tid"] for task in recording.table(tables.TASKS)}
    shares = {
        name: is_spin[(samples["tid"] == tids[name]) & (samples["source"] == Source.TIMER)].mean() for name in names
    }
    assert not np.isnan(list(shares.values())).any()
    assert wrongly_judged(shares) == {}


@pytest.mark.heavy
@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_the_same_on_aarch64(tmp_path, level):
    """The emulator has no perf events, so each instruction that it runs is a sample without a stack."""
    program, trace = tmp_path / "loops", tmp_path / "trace"
    flags = [level, "-static", "-pthread", "-march=armv8.1-a"]
    output("aarch64-linux-gnu-gcc", *flags, WORKLOADS / "loops.c", "-o", program)
    # A trace shows neither the time beneath a call, nor that a hint is slower than other instructions.
    needs_stacks = (
        "wait_yield",
        "wait_syscall",
        "wait_calls",
        "wait_task",
        "wait_patient",
        "wait_spinlock",
        "wait_exchange",
        "wait_deadline",
        "wait_virtual",
        "pool_virtual",
    )
    functions = {name: span for name, span in functions_of(program).items() if name in set(LOOPS) - set(needs_stacks)}
    assert len(functions) == len(LOOPS) - len(needs_stacks)
    ranges = ",".join(f"{span.start:#x}+{len(span)}" for span in functions.values())
    tracing = ["-singlestep", "-d", "exec,nochain", "-dfilter", ranges, "-D", trace]
    output("qemu-aarch64", *tracing, program, 0.025, *functions, env={**os.environ, "JOB_SIZE": "2000"})
    runs = Counter(int(address, 16) for address in re.findall(r"\[\w+/(\w+)/", trace.read_text()))

    shares = {}
    for name, span in functions.items():  # One each, since only a recording's hottest addresses are examined.
        own = {address: count for address, count in runs.items() if address in span}
        assert own, name
        recording = recording_of(program, to_offsets(program, own), sample_counts=list(own.values()))
        add_names(recording)
        shares[name] = spinning_samples(recording)[0].mean()
    assert wrongly_judged(shares) == {}
