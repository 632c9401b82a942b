"""The cell magic `%%perflat`."""

import inspect
import shlex
from typing import Any

import click
from IPython.core.error import UsageError
from IPython.display import display

from perflat.api.live import profile
from perflat.api.notebook import cell_number
from perflat.errors import PerflatError


@click.command("%%perflat", add_help_option=False)
@click.option("-o", "--output", "variable")
@click.option("-F", "--freq", "frequency_hz", type=float)
@click.option("--backend", default="auto")
@click.option("--record-shapes", is_flag=True)
@click.option("--profile-memory", is_flag=True)
def _options(**options: Any) -> dict[str, Any]:
    return options


def run_cell(shell: Any, line: str, cell: str) -> None:
    try:
        options = _options.main(shlex.split(line, comments=True), "%%perflat", standalone_mode=False)
        variable = options.pop("variable")
        if variable is not None and not variable.isidentifier():
            raise PerflatError(f"-o names a variable to keep the profile in, and {variable!r} is none.")
        recorded = profile(**options)
    except (click.ClickException, PerflatError, ValueError) as error:
        raise UsageError(f"{error} See `%%perflat?`.") from None
    # With the magic's own line, so that line numbers are those of the editor.
    source = f"# %%perflat {line}".rstrip() + "\n" + "\n" * _leading_blank_lines(cell) + shell.transform_cell(cell)
    callers = (cell_number(shell, frame.filename) for frame in inspect.stack(0))
    number = next((number for number in callers if number is not None), shell.execution_count)
    code = shell.compile(source, shell.compile.cache(source, number, raw_code=source), "exec")
    recorded.start()
    try:
        exec(code, shell.user_global_ns, shell.user_ns)
    finally:  # An interrupted cell is the one that people most want to see.
        recorded.stop()
        if variable is not None:
            shell.user_ns[variable] = recorded
        display(recorded)


def _leading_blank_lines(cell: str) -> int:
    """IPython drops them."""
    return cell[: len(cell) - len(cell.lstrip())].count("\n")
