"""Finds the subcommand, and turns its errors into messages."""

import gc
import importlib
import os
import sys

import click

from perflat import __version__
from perflat.errors import PerflatError
from perflat.text import printable

_SUMMARIES = {
    "record": "Run a command, or attach to a process, and record it.",
    "report": "Show where the wall-clock and CPU time went.",
    "run": "Record a command, then report on it.",
    "dump": "Print the stacks of a running process, and whether it is stuck.",
    "top": "Show where the last few seconds went, live.",
    "view": "Write an HTML page with flame graphs and a timeline.",
    "regions": "Show the time in each perflat.region().",
    "ops": "Show the time in each framework operator.",
    "gpu": "Show whether the host or the GPU is the bottleneck.",
    "requests": "Show why single requests were slow.",
    "bench": "Time models, callables or commands, and sweep parameters.",
    "diff": "Compare recordings from before and after a change.",
    "export": "Convert a recording for other tools.",
    "doctor": "Check what this host lets perflat see.",
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_SUMMARIES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _SUMMARIES:
            return None
        command: click.Command = importlib.import_module(f"perflat.cli.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_SUMMARIES.items()))


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="perflat")
def _perflat() -> None:
    """Say where a program's wall-clock time went.

    \b
      perflat record -- python infer.py
      perflat report --latency
    """


def _fail(message: str, exit_status: int) -> None:
    lines = "\n".join(map(printable, message.split("\n")))
    click.echo(f"perflat: {lines}", err=True)
    sys.exit(exit_status)


_OUT_OF_MEMORY = (
    "ran out of memory. A recording takes up to 1 GB to read, and a page or another tool's file may take more. "
    "Free some memory, read a part with --time, or copy the file to a larger machine."
)


def run() -> None:
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")  # A name may not fit the locale's encoding.
    try:
        _perflat(prog_name="perflat")
    except PerflatError as error:
        _fail(str(error), error.exit_status)
    except MemoryError:
        _fail(_OUT_OF_MEMORY, 1)
    except OSError as error:
        # What is still buffered for a failed stdout would fail again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        place = f"{os.fsdecode(error.filename)}: " if isinstance(error.filename, str | bytes) else ""
        _fail(f"{place}{error.strerror or error}.", 1)
    finally:
        gc.freeze()  # The collections at exit would spend 0.2 s on pandas' objects.
