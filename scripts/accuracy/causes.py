"""Holds the causes that perflat names against each program's own measurements, on the perf and timer backends.

Run it from the repository's root, on an idle machine: python -m scripts.accuracy.causes [CHECK...]
docs/causes.md explains the rows.
"""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import click

from tests.causes import USER_OF_BACKEND, assert_not_polled, collecting_seconds, import_errors, layer_errors
from tests.harness import WORKLOADS, Perflat

MAX_GC_ERROR_PERCENT = 5
MAX_ERROR_POINTS = 3
# What the default report's findings must say of each program.
FINDINGS = {
    "gc_pauses": "Garbage collection is",
    "cython_hidden_gil": "Taking and dropping the GIL is",
    "page_faults": "Page faults are",
    "numba_nested": "Code compiled by numba is",
    "library_exec": "Importing modules is",
}


class Result(NamedTuple):
    text: str
    is_right: bool


def worst(errors: dict[str, float], things: str) -> Result:
    name = max(errors, key=lambda name: abs(errors[name]))
    text = f"{errors[name]:+.1f} points at worst of {len(errors)} {things}, in {name or 'the model'}"
    return Result(text, abs(errors[name]) <= MAX_ERROR_POINTS)


def check_gc(perflat: Perflat, flags: list[str]) -> Result:
    truth = perflat.record_timed(sys.executable, WORKLOADS / "gc_pauses.py", flags=flags)
    percent = 100 * (collecting_seconds(perflat) / truth["gc"] - 1)
    return Result(f"{percent:+.1f}% of gc.callbacks' {truth['gc']:.2f} s", abs(percent) <= MAX_GC_ERROR_PERCENT)


def check_layers(model: str) -> Callable[[Perflat, list[str]], Result]:
    def check(perflat: Perflat, flags: list[str]) -> Result:
        environment = {"HOME": str(perflat.folder), "USER": perflat.user}
        truth = perflat.record_timed(sys.executable, WORKLOADS / "model_layers.py", model, flags=flags, env=environment)
        return worst(layer_errors(perflat, truth), "layers")

    return check


def check_imports(perflat: Perflat, flags: list[str]) -> Result:
    result = perflat.run("record", *flags, "--", sys.executable, "-X", "importtime", "-c", "import pandas, torch")
    return worst(import_errors(perflat, result.stderr), "packages")


def check_numba(perflat: Perflat, flags: list[str]) -> Result:
    perflat.record_timed(sys.executable, WORKLOADS / "numba_nested.py", flags=flags, env={"NUMBA_DEBUGINFO": "1"})
    seconds = {row["symbol"]: row["cpu_seconds"] for row in perflat.json("report", "--sort", "symbol")["rows"]}
    percent = 100 * seconds["heavy"] / (seconds["heavy"] + seconds["light"])
    return Result(f"heavy {percent:.1f} to light {100 - percent:.1f}", abs(percent - 75) <= MAX_ERROR_POINTS)


def check_findings(perflat: Perflat, flags: list[str]) -> Result:
    shutil.copy(WORKLOADS / "cykernel.pyx", perflat.folder)
    build = [sys.executable, "-m", "Cython.Build.Cythonize", "-i", "cykernel.pyx"]
    subprocess.run(build, cwd=perflat.folder, check=True, capture_output=True)
    missed = []
    for program, words in FINDINGS.items():
        command = [sys.executable, WORKLOADS / f"{program}.py"]
        perflat.run("record", *flags, "--", *command, env={"PYTHONPATH": str(perflat.folder)})
        if not any(finding.startswith(words) for finding in perflat.json("report")["findings"]):
            missed.append(program)
    return Result(f"none for {', '.join(missed)}" if missed else f"all {len(FINDINGS)} name their cause", not missed)


CHECKS = {
    "gc": check_gc,
    "distilgpt2": check_layers("distilgpt2"),
    "resnet18": check_layers("resnet18"),
    "imports": check_imports,
    "numba": check_numba,
    "findings": check_findings,
}


@click.command(help=__doc__)
@click.argument("checks", nargs=-1, type=click.Choice(list(CHECKS)))
def main(checks: tuple[str, ...]) -> None:
    missed = []
    for name in checks or CHECKS:
        for backend, user in USER_OF_BACKEND.items():
            with tempfile.TemporaryDirectory() as folder:
                perflat = Perflat(Path(folder), user)
                result = CHECKS[name](perflat, ["--backend", backend])
                assert_not_polled(perflat)
            click.echo(f"{name:12}{backend:7}{result.text}")
            if not result.is_right:
                missed.append(f"{name} on {backend}")
    if missed:
        raise click.ClickException(f"Too far off: {', '.join(missed)}.")


if __name__ == "__main__":
    main()
