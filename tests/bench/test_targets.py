"""What each way of writing a target runs."""

import sys

import pytest

from perflat.bench.targets import parse_target
from tests.harness import tool

MIB = 1 << 20


@pytest.mark.parametrize(
    ("text", "kind", "argv"),
    [
        ("models/a.onnx", "onnx", ()),
        ("my models/a@2x.tflite", "tflite", ()),
        ("dir/file.py:Class.method", "callable", ()),
        ("package.module:run", "callable", ()),
        ("cat a.onnx", "command", ("cat", "a.onnx")),
        ("echo host:port", "command", ("echo", "host:port")),
        ("echo 'a; b' \"c|d\" me@host", "command", ("echo", "a; b", "c|d", "me@host")),
        ("cat a | wc", "command", ("/bin/sh", "-c", "cat a | wc")),
        ('echo "$HOME"', "command", ("/bin/sh", "-c", 'echo "$HOME"')),
        ("A=1 env", "command", ("/bin/sh", "-c", "A=1 env")),
    ],
)
def test_the_kind_follows_from_the_text(text, kind, argv):
    target = parse_target(text)
    assert (target.kind, target.argv, target.python) == (kind, argv, None)


def test_a_function_gets_typed_parameters_and_its_output_stays_out_of_the_json(bench):
    bench.write("f.py", """
        import os
        from log import log
        print("imported")
        def work(n, rate, name, fast):
            os.write(1, b"{not json")
            log(repr((n, rate, name, fast)).replace(" ", ""))
    """)  # fmt: skip
    params = ["--param=n=2", "--param=rate=0.5", "--param=name=abc", "--param=fast=false"]
    (row,) = bench.rows("f.py:work", *params, "--warmup_runs=2")
    assert bench.log() == ["(2,0.5,'abc',False)"] * 5
    assert (row["target"], row["count"], row["warmup"]["count"]) == ("f.py:work", 3, 2)
    assert row["params"] == {"n": 2, "rate": 0.5, "name": "abc", "fast": False}


@pytest.mark.parametrize(
    ("source", "log"),
    [
        ("def f():\n log('set')\n return lambda: log('run')", "set run run run run"),
        ("def f():\n log('set')\n yield lambda: log('run')\n log('end')", "set run run run run end"),
        ("def f():\n yield 1\n yield 2\n log('run')", "run run run run"),
        ("async def f():\n log('run')", "run run run run"),
        (
            "async def g():\n log('run')\nasync def f():\n log('set')\n return lambda: g()",
            "set run run run run",
        ),
        ("async def f():\n yield 1\n log('run')", "run run run run"),
        ("def f():\n log('load')\n return lambda tokens: log('wrong')", "load load load load"),
        ("class M:\n def __call__(self, *a): log('wrong')\ndef f():\n log('load')\n return M()", "load " * 4),
    ],
)
def test_only_the_work_is_repeated_and_it_runs_to_its_end(bench, source, log):
    bench.write("f.py", f"from log import log\n{source}")
    bench.run("f.py:f")
    assert bench.log() == log.split()


def test_set_up_is_initialisation_and_each_phase_has_its_own_peak(bench):
    bench.write("f.py", """
        import itertools, time
        def f():
            time.sleep(0.2)
            b"x" * (120 << 20)
            sizes = itertools.chain([60], itertools.repeat(0))
            return lambda: b"x" * (next(sizes) << 20)
    """)  # fmt: skip
    (row,) = bench.rows("f.py:f")
    assert row["init_seconds"] >= 0.2
    assert row["init_peak_memory_bytes"] > 120 * MIB > row["warmup"]["peak_memory_bytes"]
    assert row["warmup"]["peak_memory_bytes"] > 60 * MIB > row["peak_memory_bytes"]


def test_a_file_may_use_its_package_the_workers_names_and_a_process_pool(bench):
    bench.write("app/__init__.py", "")
    bench.write("app/other.py", "ANSWER = 42")
    bench.write("app/timing.py", "MINE = True")
    bench.write("app/models.py", """
        import multiprocessing
        from timing import MINE
        from .other import ANSWER
        def answer():
            return ANSWER
        def f():
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                yield lambda: 1 / (pool.apply(answer) == 42)
    """)  # fmt: skip
    assert bench.rows("app/models.py:f")[0]["count"] == 3


def test_commands_fill_in_placeholders_as_typed(bench):
    bench.write("script.py", "import sys, log; log.log('script' + sys.argv[1])")
    once = ["--num_runs=1", "--warmup_runs=0", "--param=v=3.10"]
    rows = bench.rows(*once, "echo shell{v}{x} >> log", "script.py {v}", "--", "sh", "-c", "echo words{v} >> log")
    assert bench.log() == ["shell3.10{x}", "script3.10", "words3.10"]
    assert rows[2]["target"] == "sh -c 'echo words{v} >> log'"


def test_a_commands_peak_memory_is_its_own(bench):
    (row,) = bench.rows("--num_runs=1", "--", sys.executable, "-c", "b'x' * (100 << 20)")
    assert 100 * MIB < row["peak_memory_bytes"] < 140 * MIB
    assert "at most" in bench.run("true").stdout


@pytest.mark.heavy
def test_each_target_runs_in_its_own_interpreter(bench):
    bench.write("f.py", "import sys, log\ndef f():\n log.log(sys.version_info[1])\n return lambda: 0")
    old, new = tool("pythons/3.9"), tool("pythons/3.14/bin/python")
    bench.run(f"f.py:f@{old}", "f.py:f")
    rows = bench.rows("f.py:f", "--python", new, "--python", old)
    assert bench.log() == ["9", str(sys.version_info[1]), "14", "9"]
    assert [row["target"] for row in rows] == [f"f.py:f@{new}", f"f.py:f@{old}"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "Name something to time"),
        (["f.py:wrok"], "no function wrok. Did you mean work?"),
        (["f.py:SIZE"], "is of type int"),
        (["f.py:work"], "--param n=VALUE"),
        (["f.py:"], "names no function"),
        (["gone.py:work"], "gone.py does not exist"),
        (["gone.onnx"], "gone.onnx does not exist"),
        (["broken.py:work"], "SyntaxError"),
        (["needy.py:work"], "no_such_framework is not installed"),
        (["weights.pt"], "Load it in a function"),
        (["no-such-command 1"], "Cannot run no-such-command"),
        (["echo 'open"], "no closing quotation"),
        (["f.py:work@no/python"], "interpreter no/python was not found"),
        (["true", "--param", "n"], "--param n has no `=`"),
        (["true", "--param", "=1"], "needs a name"),
        (["true", "--param", "n=1,,2"], "empty value"),
        (["true", "--param", "n=1,m=2"], "holds two parameters"),
        (["true", "--param", "n=1", "--param", "n=2"], "given twice"),
        (["true", "--threads", "0,two"], "--threads takes whole numbers"),
        (["true", "--shape", "1x{n}"], "no --param fills"),
        (["true", "--input_layer_value_range=a,2,1"], "NAME,LOW,HIGH"),
        (["true", "--plot", "plot.txt"], ".png, .svg or .pdf"),
        (["true", "--max_secs=nan"], "max_secs"),
        (["--graph=m.tflite", "--use_nnapi=true"], "NNAPI delegate, which is Android-only"),
        (["--use_gpu", "m.tflite"], "GPU delegate, which is Android-only"),
        (["true", "--num_run=3"], "No such option"),
        (["true", *(f"--param={name}=0,1,2,3,4,5,6" for name in "abcde")], "16,807 points"),
    ],
)
def test_a_mistake_gets_a_message_that_names_it(bench, arguments, cause):
    bench.write("f.py", "SIZE = 1\ndef work(n): pass")
    bench.write("broken.py", "def work(:")
    bench.write("needy.py", "import no_such_framework")
    bench.write("weights.pt", "")
    assert cause in bench.refusal(*arguments)


@pytest.mark.parametrize(("model", "package"), [("m.onnx", "onnxruntime"), ("m.tflite", "ai-edge-litert")])
def test_a_missing_runtime_is_named(bench, model, package):
    bench.write(model, "")
    bench.write("bare", f'#!/bin/sh\nexec {sys.executable} -S "$@"')
    (bench.folder / "bare").chmod(0o755)
    assert f"pip install {package}" in bench.refusal(model, "--python=./bare")
