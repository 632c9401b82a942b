"""The decoder of line tables against each interpreter's own, on every function of two large modules."""

import ctypes
import json
import subprocess

import pytest

from tests.harness import heavy
from tests.native.unwind.drivers import C_FLAGS, NATIVE

DUMP = """
import argparse, asyncio.base_events, dis, json, sys

def codes(code):
    yield code
    for constant in code.co_consts:
        if hasattr(constant, "co_code"):
            yield from codes(constant)

def lines(code):
    if hasattr(code, "co_lines"):
        runs = [run for run in code.co_lines() if run[2]]
        return [(at // 2, line) for start, end, line in runs for at in range(start, end, 2)]
    return [(offset // 2, line) for offset, line in dis.findlinestarts(code)]

def table(code):
    return code.co_linetable if hasattr(code, "co_linetable") else code.co_lnotab

json.dump([
    (sys.version_info[1], code.co_firstlineno, table(code).hex(), lines(code))
    for module in (argparse, asyncio.base_events)
    for code in codes(compile(open(module.__file__, "rb").read(), "", "exec"))
], sys.stdout)
"""


@pytest.fixture(scope="module")
def decoder(tmp_path_factory):
    library = tmp_path_factory.mktemp("lines") / "lines.so"
    subprocess.run(["cc", *C_FLAGS, "-shared", "-fPIC", "-o", library, NATIVE / "cpython/lines.c"], check=True)
    return ctypes.CDLL(library)


@pytest.mark.parametrize("python", ["own", *heavy(["3.9", "3.10", "3.12", "3.15"])], indirect=True)
def test_every_instruction_has_its_line(decoder, python):
    codes = json.loads(subprocess.check_output([python, "-c", DUMP]))
    assert len(codes) > 200
    for minor, first_line, table, expected in codes:
        lines = (ctypes.c_uint64 * 2)()
        decoder.python_lines_decode(lines, minor, first_line, bytes.fromhex(table), ctypes.c_size_t(len(table) // 2))
        assert [[unit, decoder.python_line_at(lines, unit)] for unit, _ in expected] == expected
