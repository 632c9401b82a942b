"""`perflat bench`."""

import signal
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import click

from perflat.bench.compat import translate_flags
from perflat.cli.options import FiniteRange, format_option
from perflat.errors import PerflatError
from perflat.text import printable

_Function = TypeVar("_Function", bound=Callable[..., Any])
_LONG = 1e7  # Seconds.
_SECONDS = FiniteRange(0, _LONG)
_POSITIVE_SECONDS = FiniteRange(0, _LONG, min_open=True)
_RUNS = click.IntRange(-1, 10_000_000)  # benchmark_model takes -1 for "as many as the time allows".
_PROFILE_DIR = "perflat-bench"


class _BenchCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """The words after `--` are one command, where click would take each for a target."""
        end = args.index("--") if "--" in args else len(args)
        ctx.meta["command"] = args[end + 1 :]
        known = [name for param in self.params for name in param.opts]
        translated, ignored = translate_flags(args[:end], known)
        if ignored:
            click.echo(printable(f"Warning: perflat has no such flags, and ignores: {' '.join(ignored)}"), err=True)
        return super().parse_args(ctx, translated)


class _Option(click.Option):
    def get_help_extra(self, ctx: click.Context) -> Any:
        return {}  # The ranges only keep nonsense out, and would bury the help.


def _option(names: str, metavar: str | None, text: str, **attributes: Any) -> Callable[[_Function], _Function]:
    return click.option(*names.split(), cls=_Option, metavar=metavar, help=text, **attributes)


# fmt: off
@click.command("bench", cls=_BenchCommand)
@click.argument("targets", nargs=-1, metavar="TARGET... [-- COMMAND...]")
@_option("--param params", "NAME=A,B",
         "Sweep a function's argument, a model's named dimension, or a {NAME} in a target.", multiple=True)
@_option("--threads --num_threads threads", "A,B", "Sweep the thread count. A model gets 1 by default.")
@_option("--python pythons", "PATH",
         "The interpreter or virtual environment to run in. Repeat it to compare.", multiple=True)
@_option("--shape shapes", "[NAME=]1x128", "The shape of a model's input.", multiple=True)
@_option("--seed", "N", "Seeds a model's inputs (0).", type=click.IntRange(0), default=0)
@_option("--num_runs", "N", "Measure at least N runs (50).", type=_RUNS, default=50)
@_option("--min_secs", "S", "Measure for at least S seconds (1).", type=_SECONDS, default=1)
@_option("--max_secs", "S", "Start no run after S seconds (150).", type=_POSITIVE_SECONDS, default=150)
@_option("--warmup_runs", "N", "Warm up for at least N runs (1).", type=_RUNS, default=1)
@_option("--warmup_min_secs", "S", "Warm up for at least S seconds (0.5).", type=_SECONDS, default=0.5)
@_option("--run_delay", "S", "Sleep for S seconds after each run.", type=FiniteRange(max=_LONG), default=0)
@_option("--rounds", "N",
         "Share a point's runs among N processes (4 in a sweep, else 1).", type=click.IntRange(1, 10_000))
@_option("--timeout", "S", "Fail a point whose set-up or run takes longer.", type=_POSITIVE_SECONDS)
@_option("--profile", None, "Also record each point, and say where its time went.", is_flag=True)
@_option("--profile-dir", "DIR", f"Where --profile saves ({_PROFILE_DIR}).")
@_option("--enable_op_profiling op_profiling", "true",
         "Also show the time in each operator.", type=bool, default=False)
@_option("--plot", "FILE", "Draw latency against the first parameter (.png, .svg or .pdf).")
@_option("--force", None, "Replace files even if they are not plots or recordings of perflat's.", is_flag=True)
@_option("--show-output", None, "Pass the targets' output on to standard error.", is_flag=True)
@format_option
@_option("--graph", "FILE", "A model, as benchmark_model names it.")
@_option("--input_layer", "A,B", "Names for the model's inputs, in their order.")
@_option("--input_layer_shape", "1,8:1,4", "benchmark_model's form of --shape.")
@_option("--input_layer_value_range", "A,LOW,HIGH", "The range of an input's values.")
@_option("--use_xnnpack", "false", "Turn TFLite's XNNPACK off.", type=bool, default=True)
@click.pass_context
def command(
    ctx: click.Context,
    /,
    targets: tuple[str, ...],
    params: tuple[str, ...],
    threads: str | None,
    pythons: tuple[str, ...],
    shapes: tuple[str, ...],
    profile: bool,
    profile_dir: str | None,
    plot: str | None,
    output_format: str,
    graph: str | None,
    input_layer: str | None,
    input_layer_shape: str | None,
    input_layer_value_range: str | None,
    **plain_settings: Any,
) -> None:
    """Time models, Python functions or commands, and sweep their parameters.

    \b
      perflat bench model.onnx --shape 1x128 --threads 1,2
      perflat bench old.py:encode new.py:encode --param tokens=8,64
      perflat bench model.onnx@venv-old model.onnx@venv-new
      perflat bench --param level=1,9 -- gzip -{level} -kf data.bin

    A function gets the parameters as keyword arguments. If it returns a function, that one is timed, and
    the rest is set-up. The exit status is 1 if any point failed.
    """
    from perflat.bench import output
    from perflat.bench import targets as target_forms
    from perflat.bench.params import layer_shapes, parse_params, parse_ranges
    from perflat.bench.plan import Settings, make_points
    from perflat.bench.plot import check_plot_path, save_plot
    from perflat.bench.sweep import run_sweep

    try:
        found = [target_forms.graph_target(graph)] if graph else []
        found += map(target_forms.parse_target, targets)
        if ctx.meta["command"]:
            found.append(target_forms.command_target(ctx.meta["command"]))
        settings = Settings(
            shapes=[*layer_shapes(input_layer, input_layer_shape), *shapes],
            layers=input_layer.split(",") if input_layer else (),
            ranges=parse_ranges(input_layer_value_range),
            profile_dir=profile_dir or (_PROFILE_DIR if profile else None),
            **plain_settings,
        )
        points = make_points(target_forms.with_interpreters(found, pythons), parse_params(params, threads), settings)
        if plot:
            check_plot_path(plot, settings.force)
    except PerflatError as error:
        raise PerflatError(str(error), 2) from None  # Status 1 means that a point ran and failed.

    # The workers have sessions of their own, so whatever ends perflat must end them first.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    sweep = run_sweep(points, settings)

    rows = [result.row() for result in sweep.results]
    output.write_sweep(sweep, rows, output_format)
    if plot and any(row["count"] for row in rows):
        save_plot(rows, plot, settings.force)
    if sweep.interrupted:
        sys.exit(128 + signal.SIGINT)
    if failures := output.describe_failures(sweep):
        raise PerflatError(failures)
