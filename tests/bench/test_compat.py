"""A command line that works in TFLite's benchmark_model works here."""

import numpy as np
import pytest

from perflat.bench.params import layer_shapes, parse_ranges, parse_shapes
from perflat.bench.worker.inputs import Input, name_by_position
from perflat.cli.bench import command


def parsed(line):
    return command.make_context("bench", ["--graph=m.tflite", *line.split()]).params


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("--num_threads=-1", ""),
        ("--num_threads -1", ""),
        ("--num_threads=0", "--threads=1"),
        ("--min_secs=-1 --warmup_min_secs=-1.0", "--min_secs=0 --warmup_min_secs=0"),
        ("--input_layer= --input_layer_shape=", ""),
    ],
)
def test_values_that_mean_the_default(typed, meant, capsys):
    assert parsed(typed) == parsed(meant)
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("flag", ["--allow_fp16=true", "--gpu_backend=cl", "--benchmark_name first", "--verbose"])
def test_an_unknown_flag_only_warns(flag, capsys):
    assert parsed(f"{flag} --num_runs=7") == parsed("--num_runs=7")
    assert capsys.readouterr().err.endswith(f"ignores: {flag}\n")


@pytest.mark.parametrize("layers", ["a,b", "mask,ids"])
def test_input_layers_go_by_position(layers):
    first = layers.split(",")[0]
    shapes = parse_shapes(layer_shapes(layers, "1,8:1,4"))
    job = {"layers": layers.split(","), "shapes": shapes, "ranges": parse_ranges(f"{first},0,9")}
    notes = name_by_position([Input(name, [1, None], np.int32) for name in ("ids", "mask")], job)
    assert (job["shapes"], job["ranges"]) == ({"ids": [1, 8], "mask": [1, 4]}, {"ids": (0, 9)})
    assert f"{first} is the input ids" in notes[0]
