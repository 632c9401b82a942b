"""Damaged perf.data files open or are refused clearly. PERFLAT_FUZZ_SCALE=100 runs for longer."""

import os
import random
import subprocess

import numpy as np
import pytest

from perflat.errors import PerflatError
from perflat.loading import load_profile
from perflat.record.perf_data import replay
from tests.harness import ROOT
from tests.native.unwind.drivers import SANITIZE
from tests.record.perf_data.perf_file import (
    BRANCH_STACK,
    CALLCHAIN,
    CPU,
    IDENTIFIER,
    MAIN,
    REGISTER_COUNT,
    REGS_USER,
    STACK_USER,
    USUAL_FIELDS,
    Event,
    PerfFile,
    serial_then_parallel,
    words,
)

ROUNDS = 60 * int(os.environ.get("PERFLAT_FUZZ_SCALE", "1"))
CODE = 0x550000000000
EXTREMES = [0, 1, 8, 0xFFFF, 2**31, 2**32 - 1, 2**61, 2**63, 2**64 - 1]


def damaged(original, rng):
    data = bytearray(original)
    # The header and the features are a small part of the file, and deserve as much damage as the records.
    start, end = rng.choice([(8, 600), (8, len(data)), (8, len(data)), (len(data) - 3000, len(data))])
    for _ in range(rng.choice([1, 3, 30, 300] if end - start > 3000 else [1, 3])):
        size = rng.choice([1, 2, 4, 8])
        offset = rng.randrange(max(start, 8), end - size) // size * size
        value = rng.choice([rng.getrandbits(64), rng.choice(EXTREMES), data[offset] ^ 1 << rng.randrange(8)])
        data[offset : offset + size] = value.to_bytes(8, "little")[:size]
    return data[: rng.randrange(8, len(data))] if rng.random() < 0.1 else data


def assert_survives_damage(original, path):
    opened = 0
    for seed in range(ROUNDS):
        path.write_bytes(damaged(original, random.Random(seed)))
        try:
            profile = load_profile(path, ("wall", "perf")[seed % 2])
        except PerflatError as error:
            assert "Cannot convert" not in str(error), f"the helper failed on seed {seed}"
        else:
            assert np.isfinite(profile.charges.latency_seconds).all(), f"seed {seed}"
            opened += 1
    assert opened > ROUNDS / 4


@pytest.fixture(scope="module")
def sanitized_helper(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sanitized")
    settings = [f"BUILD={folder}", f"OUTPUT={folder}/helper", f"CFLAGS=-O0 {' '.join(SANITIZE)}"]
    subprocess.run(["make", "-s", "-j2", "-C", ROOT / "native", *settings], check=True)
    return folder / "helper"


@pytest.fixture
def under_sanitizers(sanitized_helper, monkeypatch):
    monkeypatch.setattr(replay, "HELPER_PATH", sanitized_helper)
    monkeypatch.setenv("ASAN_OPTIONS", "detect_leaks=0")  # The helper leaves its tables to the exit.


def made_up_stacks(rng):
    """A call chain, registers and a copy of the stack, whose words point into the code or the stack."""
    stack = 0x7FFF0000
    slots = [rng.choice([CODE + rng.randrange(0x2000, 0x6000), stack + 8 * rng.randrange(16)]) for _ in range(16)]
    registers = [slots[0] if number in (8, 32) else stack for number in range(REGISTER_COUNT)]
    chain = [-128, -4096, -512, *slots[:3]]  # A kernel frame and user frames, each after its mark.
    return words(len(chain), *chain, 2, *registers, 8 * len(slots), *slots, 8 * len(slots))


def switches_and_two_events():
    fields = USUAL_FIELDS | IDENTIFIER
    file = serial_then_parallel(Event(fields=fields), Event("dummy", config=9, fields=fields | CPU))
    file.map(1, "/usr/bin/env", 0x1000, 0x10000, build_id=b"\1" * 20)
    file.map(2, "//anon", 0x800, 0x1000)
    file.list_build_id("/usr/bin/env", b"\1" * 20)
    file.map_kernel(0xFFFFFFFF81000000)
    file.lose(50, 3)
    return file.to_bytes()


def call_graphs():
    file = PerfFile(Event(fields=USUAL_FIELDS | CALLCHAIN | REGS_USER | STACK_USER))
    file.name(0, "env", is_exec=True)
    file.map(0, "/usr/bin/env", CODE, 0x10000, inode=os.stat("/usr/bin/env").st_ino)
    rng = random.Random(0)
    for time in range(30):
        file.sample(time, ip=CODE, stacks=made_up_stacks(rng))
    return file.to_bytes()


def piped_system_wide_lbr():
    file = PerfFile(Event(fields=USUAL_FIELDS | CPU | CALLCHAIN | BRANCH_STACK, branches=1 << 11))
    file.map(0, "/usr/bin/env", CODE, 0x10000, inode=os.stat("/usr/bin/env").st_ino)
    for time in range(0, 60, 2):
        file.switch_cpu(time, 0, MAIN)
        file.sample(time + 0.5, ip=CODE, stacks=words(2, -512, CODE, 1, CODE + 0x2400 + time, CODE, 0))
        file.switch_cpu(time + 1, MAIN, 0)
        file.sample(time + 1.5, 0, in_kernel=True, stacks=words(0, 0))
    return file.to_piped_bytes()


def compressed():
    file = PerfFile()
    file.run(0, 2000)
    return file.compress(83, 200).to_bytes()


@pytest.mark.parametrize(
    "make_file",
    [switches_and_two_events, *(pytest.param(f, marks=pytest.mark.heavy) for f in (piped_system_wide_lbr, compressed))],
)
def test_a_damaged_file_never_gives_a_traceback(tmp_path, make_file):
    assert_survives_damage(make_file(), tmp_path / "damaged")


@pytest.mark.heavy
@pytest.mark.usefixtures("under_sanitizers")
@pytest.mark.parametrize("make_file", [switches_and_two_events, call_graphs, piped_system_wide_lbr])
def test_the_helper_survives_damage(tmp_path, make_file):
    assert_survives_damage(make_file(), tmp_path / "damaged")
