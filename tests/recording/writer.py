"""The helper's writer as a program of its own, for rows that a test or a benchmark makes up."""

import struct
import subprocess
import sys
from pathlib import Path

from perflat.recording import tables

ROOT = Path(__file__).parents[2]
HELPERS_TABLES = [table for table in vars(tables).values() if isinstance(table, tables.Table)]


def build_writer(folder):
    native = ROOT / "native"
    with (folder / "tables.h").open("w") as header:
        subprocess.run([sys.executable, "-I", "-S", ROOT / "scripts/c_layouts.py"], stdout=header, check=True)
    sources = [native / name for name in ("output/writer.c", "output/deltas.c", "base/support.c")]
    flags = ["-O1", "-D_GNU_SOURCE", "-pthread", f"-I{native}", f"-I{folder}", "-o", folder / "write"]
    subprocess.run(["cc", *flags, Path(__file__).with_name("write_rows.c"), *sources], check=True)
    return folder / "write"


def writers_input(given):
    """The rows of each table, and then a flush."""
    lots = (struct.pack("<3Q", HELPERS_TABLES.index(t), len(r), r.nbytes) + r.tobytes() for t, r in given if len(r))
    return b"".join(lots) + bytes(24)
