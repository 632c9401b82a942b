"""Damaged perf.data files open or are refused clearly. PERFLAT_FUZZ_SCALE=100 runs for longer."""

import os
import random
import subprocess

import numpy as np
import pytest

from perflat.errors import PerflatError
from perflat.loading import load_profile
from perflat.record import perf_data
from tests.harness import ROOT
from tests.native.drivers import SANITIZE
from tests.perf_data.perf_file import CPU, IDENTIFIER, USUAL_FIELDS, Event, serial_then_parallel
from tests.perf_data.real_perf import record

ROUNDS = 60 * int(os.environ.get("PERFLAT_FUZZ_SCALE", "1"))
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
    monkeypatch.setattr(perf_data, "HELPER_PATH", sanitized_helper)
    monkeypatch.setenv("ASAN_OPTIONS", "detect_leaks=0")  # The helper leaves its tables to the exit.


def hand_written():
    fields = USUAL_FIELDS | IDENTIFIER
    file = serial_then_parallel(Event(fields=fields), Event("dummy", config=9, fields=fields | CPU))
    file.map(1, "/usr/bin/env", 0x1000, 0x10000, build_id=b"\1" * 20)
    file.map(2, "//anon", 0x800, 0x1000)
    file.list_build_id("/usr/bin/env", b"\1" * 20)
    file.map_kernel(0xFFFFFFFF81000000)
    file.lose(50, 3)
    return file.to_bytes()


def test_a_damaged_file_never_gives_a_traceback(tmp_path):
    assert_survives_damage(hand_written(), tmp_path / "damaged")


@pytest.mark.heavy
@pytest.mark.usefixtures("under_sanitizers")
def test_the_helper_survives_several_damaged_events(tmp_path):
    assert_survives_damage(hand_written(), tmp_path / "damaged")


@pytest.mark.heavy
@pytest.mark.usefixtures("under_sanitizers")
def test_the_helper_survives_damaged_stacks(perflat):
    flags = ["--call-graph", "dwarf,512", "-F", "300"]
    path = record(perflat.folder, "system", flags, perflat.compile("process_tree.c"))
    assert_survives_damage(path.read_bytes(), perflat.folder / "damaged")
