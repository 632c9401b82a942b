"""Holds `perflat bench` against a plain timing loop on the same model, in interleaved pairs of processes.

Usage: python scripts/bench_agreement.py MODEL.onnx|MODEL.tflite [--tokens N] [--rounds N]
It exits with 1 if the median of the paired ratios is more than 5% from 1.
"""

import argparse
import json
import statistics
import subprocess
import sys

_TOLERANCE = 0.05
_WARMUP_SECONDS, _MEASURED_SECONDS = 0.1, 0.3

# What a user would write, sharing no code with perflat. An ONNX model's inputs are (1, tokens) integers.
_PLAIN_LOOP = f"""
import sys, time
import numpy as np
path, tokens = sys.argv[1], int(sys.argv[2])
if path.endswith(".onnx"):
    import onnxruntime
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    feed = {{item.name: np.ones((1, tokens), np.int64) for item in session.get_inputs()}}
    run = lambda: session.run(None, feed)
else:
    from ai_edge_litert.interpreter import Interpreter
    model = Interpreter(path, num_threads=1)
    model.allocate_tensors()
    for item in model.get_input_details():
        model.set_tensor(item["index"], np.random.rand(*item["shape"]).astype(item["dtype"]))
    run = model.invoke
for seconds in ({_WARMUP_SECONDS}, {_MEASURED_SECONDS}):
    count, start = 0, time.perf_counter()
    while time.perf_counter() - start < seconds:
        run()
        count += 1
print((time.perf_counter() - start) / count)
"""


def _output(*arguments: str) -> str:
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True).stdout


def plain_seconds(model: str, tokens: int) -> float:
    return float(_output("-c", _PLAIN_LOOP, model, str(tokens)))


def bench_seconds(model: str, tokens: int) -> float:
    flags = ["--num_runs=1", f"--warmup_min_secs={_WARMUP_SECONDS}", f"--min_secs={_MEASURED_SECONDS}"]
    flags += [f"--shape=1x{tokens}"] if model.endswith(".onnx") else []
    (row,) = json.loads(_output("-m", "perflat", "bench", model, "--format=json", *flags))["rows"]
    return float(row["avg_seconds"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--tokens", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=30)
    options = parser.parse_args()
    pairs = []
    for index in range(options.rounds):
        order = (plain_seconds, bench_seconds)[:: -1 if index % 2 else 1]
        seconds = {method: method(options.model, options.tokens) for method in order}
        pairs.append((seconds[plain_seconds], seconds[bench_seconds]))
    low, median, high = statistics.quantiles([bench / plain for plain, bench in pairs])
    plain_ms, bench_ms = (1e3 * statistics.median(side) for side in zip(*pairs, strict=True))
    print(f"plain loop {plain_ms:.2f} ms, bench {bench_ms:.2f} ms")
    print(f"bench / plain: median {median:.3f} of {len(pairs)} pairs, quartiles {low:.3f} to {high:.3f}")
    sys.exit(abs(median - 1) > _TOLERANCE)


if __name__ == "__main__":
    main()
