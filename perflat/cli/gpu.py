"""`perflat gpu`"""

import click

from perflat.cli.options import format_option, input_paths, inputs_option, more_inputs_argument


@click.command("gpu")
@inputs_option
@more_inputs_argument
@click.option(
    "--view", type=click.Choice(["op", "layer", "kernel", "idle", "sync"]),
    help="Only this table. It also chooses the rows of JSON and CSV, which are otherwise the operators.",
)  # fmt: skip
@click.option("--limit", type=click.IntRange(min=0), metavar="ROWS", help="The most rows of a table. 0 shows all.")
@format_option
def command(
    paths: tuple[str, ...], more_paths: tuple[str, ...], view: str | None, limit: int | None, output_format: str
) -> None:
    """Show whether the host or the GPU is the bottleneck, and which lines starve the GPU.

    FILE is a recording made with `perflat record --gpu`, or a trace of torch.profiler, gzipped or not.
    """
    from perflat.loading import number_ranks, open_analysis
    from perflat.report.terminal.gpu import GpuDigest, write_gpu
    from perflat.report.writing.progress import analysis_progress

    files = input_paths(paths, more_paths)
    with analysis_progress(files) as step_done:
        digests = [GpuDigest(open_analysis(file, step_done=step_done), step_done) for file in files]
    number_ranks([digest.recording for digest in digests])
    write_gpu(digests, view, limit, output_format)
