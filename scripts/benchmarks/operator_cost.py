"""Measures how much `record --ops` slows each framework: python scripts/benchmarks/operator_cost.py [MODEL...]

Two processes hold the same model, one of them under `record --ops`, and take turns at the same number of
passes. The median is that of the paired turns. "In all" compares their summed times, so it also holds the
pauses in which PyTorch hands its events over. For ResNet-18, a third process runs torch.profiler, and the top
operators' shares are compared with its.
"""

import importlib.util
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import perflat

# The two models with a target need many rounds to be told from it. MiniLM must stay below its adapter's cap.
ROUNDS = {"resnet18": 60, "mobilenet": 100, "minilm-128": 15, "minilm-8": 15, "tiny-operators": 15}
SPIN_DOWN_SECONDS = 0.15  # An idle pool spins for up to 120 ms, which would slow the other side.
PASSES = {"resnet18": 4, "mobilenet": 40, "minilm-128": 20, "minilm-8": 20, "tiny-operators": 50}
REGION = "turn"


def model_builders() -> Any:
    path = Path(__file__).parents[2] / "tests" / "workloads" / "models.py"
    spec: Any = importlib.util.spec_from_file_location("models", path)
    models = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(models)
    return models


def build(name: str, folder: str) -> Callable[[], object]:
    models = model_builders()
    if name == "mobilenet":
        from ai_edge_litert.interpreter import Interpreter

        interpreter = Interpreter(models.write_mobilenet_tflite(f"{folder}/{os.getpid()}.tflite"), num_threads=2)
        interpreter.allocate_tensors()
        return lambda: interpreter.invoke()
    if name.startswith("minilm"):
        import onnxruntime

        session = onnxruntime.InferenceSession(models.minilm_onnx_path())
        inputs = models.minilm_inputs(int(name.partition("-")[2]))
        return lambda: session.run(None, inputs)
    import torch

    torch.set_grad_enabled(False)
    if name == "tiny-operators":
        ones = torch.ones(4)
        return lambda: [ones + ones for _ in range(1000)]
    model, images = models.resnet18(), torch.randn(5, 3, 224, 224)
    return lambda: model(images)


def serve(name: str, folder: str, role: str) -> None:
    """Take a turn for each line of input."""
    infer = build(name, folder)
    infer(), infer()
    self_micros: Counter[str] = Counter()
    print(flush=True)
    for _ in sys.stdin:
        with ExitStack() as profilers:
            if role == "torch.profiler":
                import torch

                theirs = profilers.enter_context(torch.profiler.profile(record_shapes=True, profile_memory=True))
                profilers.enter_context(torch.profiler.record_function(REGION))
            with perflat.region(REGION):
                for _ in range(PASSES[name]):
                    infer()
        if role == "torch.profiler":
            self_micros.update({row.key: row.self_cpu_time_total for row in theirs.key_averages()})
        print(json.dumps(self_micros), flush=True)


def take_turn(worker: "subprocess.Popen[str]") -> tuple[float, str]:
    assert worker.stdin and worker.stdout
    time.sleep(SPIN_DOWN_SECONDS)
    start = time.perf_counter()
    print(file=worker.stdin, flush=True)
    reply = worker.stdout.readline()
    return time.perf_counter() - start, reply


def compare(name: str, folder: str) -> None:
    recording = f"{folder}/{name}.data"
    prefixes = {"plain": [], "ops": [sys.executable, "-m", "perflat", "record", "--ops", "-o", recording, "--"]}
    if name == "resnet18":
        prefixes["torch.profiler"] = []
    turns: dict[str, list[tuple[float, str]]] = {role: [] for role in prefixes}
    with ExitStack() as running:
        workers = {}
        for role, prefix in prefixes.items():
            command = [*prefix, sys.executable, __file__, "--serve", name, folder, role]
            worker = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
            )
            workers[role] = running.enter_context(worker)
            if not (worker.stdout and worker.stdout.readline()):
                sys.exit(f"{name} did not start. To see why, run: {' '.join(command)}")
        for number in range(ROUNDS[name]):
            for role in list(workers)[:: 1 if number % 2 else -1]:
                turns[role].append(take_turn(workers[role]))
    plain, ops = ([seconds for seconds, _ in turns[role]] for role in ("plain", "ops"))
    slowdowns = [100 * (slow / fast - 1) for fast, slow in zip(plain, ops, strict=True)]
    low, median, high = statistics.quantiles(slowdowns)
    print(
        f"{name:16}{1e3 * statistics.median(plain) / PASSES[name]:7.1f} ms a pass, median {median:+.1f}% "
        f"(quartiles {low:+.1f} to {high:+.1f}), in all {100 * (sum(ops) / sum(plain) - 1):+.1f}%"
    )
    if "torch.profiler" in turns:
        theirs = Counter(json.loads(turns["torch.profiler"][-1][1]))
        ours = perflat.load(recording).operator_table(region=REGION).set_index("op")["share"]
        for operator, micros in theirs.most_common(5):
            if operator != REGION:
                print(f"  {operator:32}{ours[operator]:6.1%}, torch.profiler {micros / theirs.total():6.1%}")


def main() -> None:
    if sys.argv[1:2] == ["--serve"]:
        serve(*sys.argv[2:])
        return
    if unknown := set(sys.argv[1:]) - set(PASSES):
        sys.exit(f"There is no model {unknown.pop()}. Choose from: {', '.join(PASSES)}")
    with tempfile.TemporaryDirectory() as folder:
        for name in sys.argv[1:] or PASSES:
            compare(name, folder)


if __name__ == "__main__":
    main()
