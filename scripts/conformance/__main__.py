"""Prints a line for each file, and fails if any is wrong or none was checked."""

import sys
from collections.abc import Callable
from pathlib import Path

import click

from scripts.conformance import gpu_traces, perf_data
from scripts.conformance.checking import MismatchError, Row, listed_files

# By subfolder. A check returns what it found, in words, or raises MismatchError.
CHECKS: dict[str, Callable[[Path, Row], str]] = {
    "gpu-traces": gpu_traces.check,
    "perf-data": perf_data.check,
}


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("sorts", nargs=-1, type=click.Choice(list(CHECKS)))
def main(folder: Path, sorts: tuple[str, ...]) -> None:
    """Check the recordings in FOLDER against its README.md: all of them, or only those of SORTS."""
    sorts = sorts or tuple(sort for sort in CHECKS if (folder / sort).is_dir())
    if not sorts or not (folder / "README.md").is_file():
        raise click.ClickException(f"{folder} needs a README.md, and a subfolder among: {', '.join(CHECKS)}.")
    readme, failures = (folder / "README.md").read_text(), 0
    for sort in sorts:
        if not (rows := listed_files(readme, sort)):
            raise click.ClickException(f"README.md has no table of files under the heading `## {sort}`.")
        for row in rows:
            try:
                click.echo(f"ok    {sort}/{row['File']}: {CHECKS[sort](folder / sort, row)}")
            except MismatchError as mismatch:
                click.echo(f"FAIL  {sort}/{row['File']}: {mismatch}")
                failures += 1
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
