"""The tables of offsets are those of the real headers, and a build that differs from them is refused."""

import struct
import subprocess
import sys

import pytest

from tests.harness import ROOT, tool
from tests.native.cpython.driver import HERE, NO_FRAMES, UNKNOWN_VERSION, Reader

pytestmark = pytest.mark.heavy


def generate(compiler):
    script = ROOT / "scripts/python_layouts.py"
    return subprocess.check_output([sys.executable, script, "--cc", compiler, tool("pythons")], text=True)


def test_the_offsets_are_the_same_on_aarch64():
    assert generate("aarch64-linux-gnu-gcc") == generate("cc")


@pytest.mark.parametrize("python", ["3.8", "3.13t"], indirect=True)
def test_an_unknown_version_gives_no_frames(stage):
    target, message, reader = stage("mixed")
    assert reader.interpreter["status"] == UNKNOWN_VERSION
    assert reader.interpreter["version"] == message["hexversion"]
    assert reader.ask("stack", target.pid)["result"] == NO_FRAMES


@pytest.mark.parametrize(
    ("position", "value", "is_readable"),
    [
        pytest.param(8, 0x030E63F0, True, id="a later patch release"),
        pytest.param(8, 0x030E00B1, False, id="a beta"),
        pytest.param(8, 0x036300F0, False, id="a later version"),
        pytest.param(272, 64, False, id="a member of the frame has moved"),
    ],
)
def test_what_the_process_publishes_decides(tmp_path, converse, reader_program, position, value, is_readable):
    prefix = tool("pythons/3.14.0")
    image = bytearray((prefix / "bin/python").read_bytes())
    struct.pack_into("<Q", image, image.index(b"xdebugpy" + struct.pack("<Q", 0x030E00F0)) + position, value)
    python = tmp_path / "python"
    python.write_bytes(image)
    python.chmod(0o755)
    target = converse("env", f"PYTHONHOME={prefix}", python, "-B", HERE / "scenes.py", "mixed")
    target.hear()
    reader = converse(reader_program, target.pid, kind=Reader)
    assert (reader.interpreter["status"] != UNKNOWN_VERSION) == is_readable
    assert bool(reader.ask("stack", target.pid)["frames"]) == is_readable


def test_a_debug_build_is_refused(tmp_path, converse, reader_program):
    """Debug builds are told by a function that only they export."""
    prefix = tool("pythons/3.12")
    image = (prefix / "bin/python").read_bytes()
    python = tmp_path / "python"
    python.write_bytes(image.replace(b"\0PyUnicode_DecodeUTF7\0", b"\0_Py_NegativeRefcount\0"))
    python.chmod(0o755)
    target = converse("env", f"PYTHONHOME={prefix}", python, "-B", HERE / "scenes.py", "mixed")
    target.hear()
    assert converse(reader_program, target.pid, kind=Reader).interpreter["status"] == UNKNOWN_VERSION


def test_a_program_without_python_has_no_interpreter(converse, reader_program):
    target = converse("cat")
    target.ask("{}")
    assert converse(reader_program, target.pid, kind=Reader).interpreter is None
