"""Verdicts on time that the program's lines do not ask for: imports, compilers, and the interpreter's chores."""

import os
import re
from collections.abc import Iterator

import numpy as np

from perflat.analysis.advice.reading import WORTH_SAYING, Finding, Reading
from perflat.analysis.core.columns import Mask, sum_by
from perflat.analysis.core.profile import Frame, Kind
from perflat.analysis.core.tree import ROOT
from perflat.analysis.ingest.causes import GC, GIL_HANDOVER, PAGE_FAULTS, SHUTDOWN, START_UP, is_import
from perflat.analysis.query.stack_keys import marked_nodes, python_nodes, stack_labels
from perflat.recording.capabilities import Capability

_LEAST_CHORE_SHARE = WORTH_SAYING / 2  # No line shows a chore, and each has a cure.
_NAMED = 3
_WORTH_NAMING = 0.02
_LEAST_HANDOVER_SHARE = 0.02  # Of a line's time on a CPU. The rest of a handover is in the kernel.
_MOST_WAIT_PER_HANDOVER = 3
# For each compiler: the frame that it runs beneath, and how to keep its work for the next run.
_COMPILERS = {
    "numba": (r"numba/core/dispatcher\.py (\w+\.)?(_compile_for_args|compile)", "`cache=True` saves the code."),
    "torch.compile": (r"torch/_dynamo/convert_frame\.py _compile", "Keep TORCHINDUCTOR_CACHE_DIR between runs."),
    "JAX": (r"jax/_src/compiler\.py compile_or_get_cached", "JAX_COMPILATION_CACHE_DIR saves the code."),
}


def causes(reading: Reading) -> Iterator[Finding]:
    """Time counts for its outermost cause: a collection during an import is a part of the import."""
    tree, stack = reading.profile.tree, reading.charges.stack
    compilers = {name: re.compile(rf".*/{frame}") for name, (frame, _) in _COMPILERS.items()}

    def cause_of(frame: Frame) -> str:
        if is_import(frame):
            return "import"
        if frame in (GC, GIL_HANDOVER, PAGE_FAULTS, START_UP, SHUTDOWN):
            return frame.symbol
        return next((name for name, at in compilers.items() if at.fullmatch(f"{frame.file} {frame.symbol}")), "")

    names, numbers = np.unique(np.array(["", *map(cause_of, reading.profile.frames)]), return_inverse=True)
    number = tree.per_node(numbers[1:])
    cause = number[tree.outermost(number > 0)][stack]

    def rows_of(name: str) -> Mask:
        return np.isin(cause, np.flatnonzero(names == name))

    yield from _imports(reading, rows_of("import"))
    yield from _gil_handovers(reading, rows_of(GIL_HANDOVER.symbol))
    yield from _numba_code(reading, rows_of(""))
    about = "" if Capability.KERNEL_FRAMES in reading.profile.capabilities else "about "
    chores = [
        (GC.symbol, "Garbage collection is {}", "Make fewer small containers, call gc.freeze() once lasting ones are "
         "built, or raise gc.set_threshold()."),
        (PAGE_FAULTS.symbol, "Page faults are " + about + "{}", "They come from the first touch of fresh memory or of "
         "a mapped file: reuse large buffers, or use huge pages."),
        (START_UP.symbol, "Starting Python interpreters is {}", "Start fewer, and look for slow .pth files."),
        (SHUTDOWN.symbol, "The interpreter's shutdown is {}", "It frees every object and unloads every library."),
        *((name, f"Compiling with {name} is {{}}", cure) for name, (_, cure) in _COMPILERS.items()),
    ]  # fmt: skip
    for name, subject, advice in chores:
        has_line, rows = name not in (START_UP.symbol, SHUTDOWN.symbol), rows_of(name)
        if (share := reading.share(rows)) >= (_LEAST_CHORE_SHARE if has_line else WORTH_SAYING):
            where = reading.where(rows) if has_line else ""
            yield Finding(share, f"{subject.format(reading.in_words(share))}.{where} {advice}", rows)


def _with_dearest(reading: Reading, subject: str, rows: Mask, key: str, advice: str) -> Iterator[Finding]:
    if (share := reading.share(rows)) < WORTH_SAYING:
        return
    codes, values = stack_labels(reading.profile, key)
    shares = sum_by(codes[reading.charges.stack[rows]], reading.seconds[rows], len(values)) / reading.total_seconds
    top = [code for code in np.argsort(-shares, kind="stable")[:_NAMED].tolist() if shares[code] >= _WORTH_NAMING]
    dearest = ", ".join(f"{values[code]} {shares[code]:.0%}" for code in top if not str(values[code]).startswith("["))
    text = f"{subject} is {reading.in_words(share)}{': ' * bool(dearest)}{dearest}.{reading.where(rows)} {advice}"
    yield Finding(share, text, rows)


def _imports(reading: Reading, rows: Mask) -> Iterator[Finding]:
    advice = "`--sort import` lists the packages, and `--no-imports` leaves this time out."
    yield from _with_dearest(reading, "Importing modules", rows, "import", advice)


def _gil_handovers(reading: Reading, seen: Mask) -> Iterator[Finding]:
    """Where a line is seen at it, its time in the kernel and its waits for the GIL are of the handovers too."""
    charges, line = reading.charges, python_nodes(reading.profile)[reading.charges.stack]
    count = len(reading.profile.tree)
    in_handover, on_cpu, in_kernel = (
        sum_by(line, charges.cpu_seconds * rows, count) for rows in (seen, True, charges.kind == Kind.KERNEL)
    )
    is_frequent = (in_handover > _LEAST_HANDOVER_SHARE * on_cpu) & (np.arange(count) != ROOT)
    # Waits that dwarf the handovers are for a thread that keeps the GIL, which is another finding.
    waited = sum_by(line, reading.seconds * (charges.kind == Kind.GIL), count)
    is_frequent &= waited < _MOST_WAIT_PER_HANDOVER * (in_handover + in_kernel)
    unseen = np.isin(charges.kind, [Kind.KERNEL, Kind.GIL, Kind.RUNNABLE, Kind.UNKNOWN])
    unseen &= ~reading.places.beneath(lambda frame: frame == PAGE_FAULTS)[charges.stack]
    rows = seen | (is_frequent[line] & unseen)
    if (share := reading.share(rows)) >= _LEAST_CHORE_SHARE:
        yield Finding(
            share,
            f"Taking and dropping the GIL is {reading.in_words(share)}.{reading.where(rows)} Native code does it "
            "very often there: give each call more work, and in Cython declare nogil functions noexcept.",
            rows,
        )


def _numba_code(reading: Reading, unexplained: Mask) -> Iterator[Finding]:
    profile = reading.profile
    if not any("llvmlite" in os.path.basename(file.path) for file in profile.mapped_files):
        return
    # oneDNN's and XLA's kernels have no file either.
    is_jit = marked_nodes(profile, lambda f: f.dso == "[jit]" and not re.search(r"^\[|jit_|gemm|fusion", f.symbol))
    rows = unexplained & is_jit[reading.charges.stack] & (reading.charges.kind == Kind.NATIVE)
    advice = "A function that numba inlines counts as its caller, unless you record with NUMBA_DEBUGINFO=1."
    yield from _with_dearest(reading, "Code compiled by numba", rows, "symbol", advice)
