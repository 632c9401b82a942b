"""The time and the memory that reading a large trace of torch.profiler takes.

python -m scripts.benchmarks.trace_cost [MEGABYTES]
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator

import click

_LAYER_US = 100
_SHAPES = (
    '"Input type": ["float", "float"], "Input Strides": [[768, 1], [1, 768]], "Input Dims": [[141, 768], [768, 768]]'
)
_GRID = '"registers per thread": 168, "shared memory": 98304, "grid": [12, 3, 1], "block": [384, 1, 1]'


def _event(category: str, name: str, start_us: float, length_us: float, arguments: str, pid: int = 77) -> str:
    return (
        f'  {{\n    "ph": "X", "cat": "{category}", "name": "{name}", "pid": {pid}, "tid": {pid or 7},\n'
        f'    "ts": {1419247000000 + start_us:.3f}, "dur": {length_us:.3f},\n'
        f'    "args": {{\n      {arguments}\n    }}\n  }},\n'
    )


def _layer(number: int) -> Iterator[str]:
    """One call of a module, with Python frames and shapes: eleven calls on the host for one kernel."""
    start_us, ids = number * _LAYER_US, f'"Python parent id": {number}, "Python id": {number}, "Ev Idx": {number}'
    functions = [
        f"nn.Module: Linear_{number % 200}",
        "torch/nn/modules/module.py(1732): _wrapped_call_impl",
        "torch/nn/modules/module.py(1740): _call_impl",
        "torch/nn/modules/linear.py(124): forward",
        "<built-in function linear>",
    ]
    for depth, name in enumerate(functions):
        yield _event("python_function", name, start_us + 2.1 * depth, 95 - 4.3 * depth, ids)
    operators = (("linear", 12, 70), ("t", 13, 9), ("transpose", 15, 5), ("as_strided", 16, 2), ("addmm", 25, 50))
    for name, offset_us, length_us in operators:
        yield _event("cpu_op", f"aten::{name}", start_us + offset_us, length_us, f'"External id": {number}, {_SHAPES}')
    correlation = f'"correlation": {number + 1}'
    yield _event("cuda_runtime", "cudaLaunchKernel", start_us + 60, 6, correlation)
    yield _event("kernel", "gemm", start_us + 67, 40, f'"device": 0, "stream": 7, {correlation}, {_GRID}', pid=0)
    if number % 200 == 199:
        yield _event("cuda_runtime", "cudaDeviceSynchronize", start_us + 96, 3, '"correlation": 0')


@click.command()
@click.argument("megabytes", type=click.IntRange(1), default=100)
@click.option("--command", "commands", multiple=True, default=["gpu", "report"], help="What to run on it.")
def main(megabytes: int, commands: tuple[str, ...]) -> None:
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        size_bytes, number = file.write('{"traceEvents": [\n'), 0
        while size_bytes < megabytes * 10**6:
            size_bytes += file.write("".join(_layer(number)))
            number += 1
        file.write('{"ph": "i", "name": "end"}]}')
        file.flush()
        click.echo(f"{size_bytes / 1e6:,.0f} MB, {12 * number:,} events")
        for command in commands:
            child = subprocess.Popen([sys.executable, "-m", "perflat", command, file.name], stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(child.pid, 0)
            if status:
                raise click.ClickException(f"perflat {command} failed.")
            seconds = usage.ru_utime + usage.ru_stime
            click.echo(f"{command}: {seconds:.1f} s of CPU, {usage.ru_maxrss * 1024 / 1e6:,.0f} MB at the peak")


if __name__ == "__main__":
    main()
