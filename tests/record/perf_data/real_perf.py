"""Runs Linux perf, to make files and to say what is in them."""

import os
import subprocess
from collections import defaultdict

import numpy as np

from tests.harness import tool

CALL_GRAPHS = {
    "flat": [],
    "fp": ["-g"],
    "dwarf": ["--call-graph", "dwarf,1024"],
}  # Small, so that none is lost.


def perf(folder, version, *arguments, **options):
    """`version` is "newest", or "system" for the distribution's, which may know nothing of latency."""
    command = [tool("perf/perf") if version == "newest" else "perf", *map(str, arguments)]
    environment = {**os.environ, "HOME": str(folder), "DEBUGINFOD_URLS": ""}
    return subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True, **options).stdout


def record(folder, version, flags, *command):
    switches = "--latency" if version == "newest" else "--switch-events"
    perf(folder, version, "record", "-o", "perf.data", switches, *flags, "--", *command)
    return folder / "perf.data"


def report(folder, key, latency=True):
    """The percentages of each row, as (latency, CPU)."""
    flags = [
        "-i",
        "perf.data",
        "--stdio",
        "--no-children",
        "-g",
        "none",
        "--no-inline",
        "-t",
        "\t",
        "-s",
        key,
    ]
    # Unasked, perf adds its Latency column whenever two threads ran at once.
    columns = ["--latency"] if latency else ["--fields", f"overhead,{key}"]
    output = perf(folder, "newest", "report", *columns, *flags, text=True)
    rows = defaultdict(lambda: np.zeros(2))
    for line in output.splitlines():
        if line.strip() and not line.startswith("#"):
            *shares, name = [cell.strip() for cell in line.split("\t")][: 2 + latency]
            # A symbol follows "[.] " or "[k] ".
            rows[name[4:] if key == "symbol" else name] += [float(share.rstrip("%")) for share in shares]
    return {name: tuple(shares) for name, shares in rows.items()}
