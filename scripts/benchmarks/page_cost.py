"""Measures the page's size and speed: python scripts/benchmarks/page_cost.py [RECORDING...]

Without arguments it makes two recordings of a million samples: 8 threads that block every 8 ms, with 400,000
operator calls. In one, stacks follow Zipf's law, as in real programs. In the other nearly every sample has a
stack of its own, which is the worst case. Needs playwright, and chromium on PATH.
"""

import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from perflat.recording import chunks, events, tables

SAMPLES = 1_000_000
THREADS = 8
PERIOD_NS = 1_618_034
SAMPLES_PER_RUN = 5
FUNCTIONS = 20_000
OPERATOR_CALLS = 400_000
ROUNDS = 5
# Resolves once a frame with the page's next change has been drawn.
AFTER_PAINT = "new Promise((done) => requestAnimationFrame(() => setTimeout(() => done(performance.now()))))"


def records(table: tables.Table, count: int, **columns: Any) -> NDArray[Any]:
    rows = np.zeros(count, table.dtype)
    for name, values in columns.items():
        rows[name] = values
    return rows


def python_stacks(rng: np.random.Generator, count: int) -> dict[tables.Table, NDArray[Any]]:
    """A random tree, some 40 frames deep."""
    names = [f"module_{rng.integers(1 << 32):x}.function_{number}".encode() for number in range(FUNCTIONS)]
    lengths = np.array([len(name) for name in names])
    codes = records(tables.CODES, FUNCTIONS, first_line=1)
    codes["name"]["length"], codes["name"]["offset"] = lengths, np.cumsum(lengths) - lengths
    parent = (np.arange(count) * rng.uniform(0.5, 1, count)).astype(int)
    function, line = rng.integers(1, FUNCTIONS + 1, count), rng.integers(1, 6, count)
    return {
        tables.TEXT: np.frombuffer(b"".join(names), tables.TEXT.dtype),
        tables.CODES: codes,
        tables.NODES: records(
            tables.NODES, count, parent=parent, owner=function, address=line, type=tables.NodeType.PYTHON
        ),
    }


def write_recording(path: Path, is_worst_case: bool) -> Path:
    rng, stack_count = np.random.default_rng(1), SAMPLES if is_worst_case else SAMPLES // 5
    odds = np.ones(stack_count) if is_worst_case else rng.permutation(1 / np.arange(1, stack_count + 1))
    runs = SAMPLES // SAMPLES_PER_RUN
    thread = np.arange(runs) % THREADS
    start_ns = ((np.arange(runs) // THREADS + rng.uniform(0, 0.15, runs)) * 6 * PERIOD_NS).astype(int) + 1
    end_ns = start_ns + SAMPLES_PER_RUN * PERIOD_NS
    where = {"tid": 100 + thread, "cpu": thread}
    call_ns = np.arange(OPERATOR_CALLS) * (step_ns := int(end_ns.max()) // OPERATOR_CALLS)
    parts = python_stacks(rng, stack_count) | {
        tables.TASKS: records(
            tables.TASKS, THREADS, pid=100, tid=100 + thread[:THREADS], event=tables.TaskEvent.PRESENT
        ),
        tables.SWITCHES: np.concatenate(
            [
                records(tables.SWITCHES, runs, time_ns=start_ns, event=tables.Switch.IN, **where),
                records(tables.SWITCHES, runs, time_ns=end_ns, event=tables.Switch.OUT_BLOCKED, **where),
            ]
        ),
        tables.SAMPLES: records(
            tables.SAMPLES,
            SAMPLES,
            time_ns=(start_ns[:, None] + (np.arange(SAMPLES_PER_RUN) + 0.5) * PERIOD_NS).ravel(),
            stack=1 + rng.choice(stack_count, SAMPLES, p=odds / odds.sum()),
            **{name: np.repeat(values, SAMPLES_PER_RUN) for name, values in where.items()},
        ),
        events.OPERATORS: records(
            events.OPERATORS,
            OPERATOR_CALLS,
            start_ns=call_ns,
            end_ns=call_ns + rng.integers(1, step_ns, OPERATOR_CALLS),
            name=rng.integers(1, 27, OPERATOR_CALLS),
            tid=100,
            kind=events.OperatorKind.OPERATOR,
        ),
        events.TEXT_PIECES: records(events.TEXT_PIECES, 26, id=range(1, 27), text=np.arange(65, 91)[:, None], length=1),
    }
    meta = {"period_ns": PERIOD_NS, "root_pid": 100, "start_ns": 1, "end_ns": int(end_ns.max()), "complete": True}
    with open(path, "wb", buffering=0) as file:
        file.write(chunks.FILE_HEADER)
        chunks.append_document(file.fileno(), chunks.META_TAG, meta)
        chunks.append_document(file.fileno(), tables.NAMES_TAG, [])
        for table, rows in parts.items():
            chunks.append_records(file.fileno(), table.tag, table.dtype.itemsize, rows.tobytes())
    return path


def browse(page_path: Path) -> tuple[float, float]:
    """Median seconds from navigation to the drawn page, and from a key press to the drawn range."""
    from playwright.sync_api import sync_playwright

    usable, narrowed = [], []
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=shutil.which("chromium")) as browser,
    ):
        for _ in range(ROUNDS):
            with browser.new_context(offline=True) as context:
                page = context.new_page()
                page.goto(page_path.as_uri())
                page.wait_for_selector(".lane canvas")
                usable.append(page.evaluate(AFTER_PAINT) / 1e3)
                page.locator(".tracks").focus()
                pressed_ms = page.evaluate(AFTER_PAINT)
                page.keyboard.press("ArrowRight")
                narrowed.append((page.evaluate(AFTER_PAINT) - pressed_ms) / 1e3)
    return statistics.median(usable), statistics.median(narrowed)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        recordings = [Path(path) for path in sys.argv[1:]] or [
            write_recording(Path(folder, name), is_worst_case)
            for name, is_worst_case in (("zipf", False), ("worst", True))
        ]
        page = Path(folder, "page.html")
        print(f"{'Recording':<16}{'Written in':>12}{'Size':>10}{'Usable in':>12}{'A range in':>12}")
        for recording in recordings:
            began = time.perf_counter()
            view = [sys.executable, "-m", "perflat", "view", "-i", str(recording), "-o", "-"]
            page.write_bytes(subprocess.run(view, stdout=subprocess.PIPE, check=True).stdout)
            written = time.perf_counter() - began
            usable, narrowed = browse(page)
            megabytes = page.stat().st_size / 1e6
            print(f"{recording.name:<16}{written:>10.1f} s{megabytes:>7.1f} MB{usable:>10.2f} s{narrowed:>10.2f} s")


if __name__ == "__main__":
    main()
