"""Damaged ELF files and made-up stacks, under ASan and UBSan. PERFLAT_FUZZ_SCALE=100 runs for longer."""

import os
import subprocess

import pytest

from tests.native.unwind.drivers import AARCH64, HERE, HOST, SANITIZE, Builder

pytestmark = pytest.mark.heavy
ROUNDS = 600 * int(os.environ.get("PERFLAT_FUZZ_SCALE", "1"))
LINK_FLAGS = {
    "usual": [],
    "old-style": ["-Wl,--hash-style=sysv", "-Wl,--no-eh-frame-hdr"],
}


@pytest.fixture(scope="module", params=["host", "aarch64"])
def sanitized(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sanitized")
    if request.param == "host":
        return Builder(HOST, folder, ["-O1", *SANITIZE])
    # ASan's shadow memory does not fit under the emulator.
    return Builder(AARCH64, folder, ["-O1", "-fsanitize=undefined", "-fsanitize-undefined-trap-on-error"])


@pytest.mark.parametrize("style", LINK_FLAGS)
def test_garbage_is_survived(sanitized, style, tmp_path):
    subject = tmp_path / "subject"
    sources = [HERE / "self_unwind.c", HERE / "kernels.S"]
    flags = [flag for flag in sanitized.flags if "sanitize" not in flag and flag != "-g"]
    flags += [
        "-fno-omit-frame-pointer",
        "-rdynamic",
        "-Wl,--unresolved-symbols=ignore-all",
        *LINK_FLAGS[style],
    ]
    subprocess.run([sanitized.machine.compiler, *flags, "-o", subject, *sources], check=True)

    (totals,) = sanitized.json_lines(sanitized.program("fuzz_unwind.c"), subject, 1, ROUNDS)

    # The damage is neither too light to matter, nor too heavy to get past the first check.
    assert 0 < totals["refused"] < ROUNDS / 4
    assert totals["callers"] > ROUNDS
