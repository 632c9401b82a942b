import contextlib
import csv
import io
import json
import os
import select
import signal
import subprocess

import pytest

import perflat as package
from perflat.bench.params import read_value
from perflat.bench.plan import Settings, make_points
from perflat.bench.plot import draw, save_plot
from perflat.bench.targets import command_target, parse_target
from tests.harness import Child


def test_rounds_are_interleaved_and_each_is_a_fresh_process(bench):
    bench.write("f.py", """
        import os
        from log import log
        def a(n): log(f"a{n} {os.getpid()}"); return lambda: 0
        def b(n): log(f"b{n} {os.getpid()}"); return lambda: 0
    """)  # fmt: skip
    rows = bench.rows("f.py:a", "f.py:b", "--param=n=1,2", "--rounds=2", "--num_runs=5")
    assert bench.log()[::2] == ["a1", "b1", "a2", "b2", "b2", "a2", "b1", "a1"]
    assert len(set(bench.log()[1::2])) == 8
    assert [(row["target"][-1], row["params"]["n"]) for row in rows] == [
        ("a", 1),
        ("b", 1),
        ("a", 2),
        ("b", 2),
    ]
    assert {(row["count"], row["warmup"]["count"], len(row["round_p50_seconds"])) for row in rows} == {(5, 2, 2)}


def test_threads_reach_the_environment_the_function_and_the_command(bench):
    bench.write("f.py", """
        import os, log
        def f(threads):
            log.log(f"{threads}={os.environ['OMP_NUM_THREADS']}")
            return lambda: 0
    """)  # fmt: skip
    command = "echo {threads}:$OPENBLAS_NUM_THREADS >> log"
    rows = bench.rows("f.py:f", command, "--threads=1,2", "--num_runs=1", "--warmup_runs=0")
    assert bench.log() == ["1=1", "1:1", "2=2", "2:2"]
    assert [row["params"] for row in rows[::2]] == [{"threads": 1}, {"threads": 2}]


def test_a_point_that_fails_keeps_its_error_and_the_others_are_kept(bench):
    bench.write("f.py", """
        import os, sys
        def f(how):
            if how == "raise": raise ValueError("too long")
            if how == "exit": sys.exit(0)
            if how == "kill": print("out of luck", file=sys.stderr); os.kill(os.getpid(), 9)
    """)  # fmt: skip
    result = bench.run("f.py:f", "--param=how=raise,exit,kill,well", "--format=json", check=False)
    raised, exited, killed, well = json.loads(result.stdout)["rows"]
    assert raised["error"] == f"ValueError: too long (at {bench.folder}/f.py:4)"
    assert "SystemExit" in exited["error"]
    assert "signal 9" in killed["error"]
    assert "out of luck" in killed["error"]
    assert (raised["count"], raised["avg_seconds"], well["count"], well["error"]) == (0, None, 3, None)
    assert result.returncode == 1
    assert "f.py:f how=raise failed: ValueError" in result.stderr


def test_a_command_that_fails_is_quoted(bench):
    assert "status 3. It last wrote: no disk" in bench.refusal("echo no disk >&2; exit 3")


def test_a_run_that_hangs_is_stopped(bench):
    assert "over 0.1 s" in bench.refusal("sleep 600", "--timeout=0.1")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_keeps_the_results_and_leaves_no_process(bench, number):
    os.mkfifo(bench.folder / "started")
    targets = ["true", "echo $$ > started; exec sleep 600"]
    argv = bench.perflat.argv("bench", *targets, "--rounds=1", "--min_secs=0", "--warmup_min_secs=0")
    with Child(
        [*argv, "--format=json"],
        cwd=bench.folder,
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job ignores it.
    ) as process:
        sleeper = os.pidfd_open(int((bench.folder / "started").read_text()))
        process.send_signal(number)
        done, cut = json.loads(process.communicate()[0])["rows"]
    assert (process.returncode, done["count"], cut["count"]) == (130, 50, 0)
    assert "Interrupted" in cut["error"]
    assert select.select([sleeper], [], [], 60)[0]
    os.close(sleeper)


def test_what_had_no_effect_or_fell_short_is_said(bench):
    bench.write("f.py", "import time\ndef f(): time.sleep(0.01)")
    function, command = bench.rows("f.py:f", "true", "--param=typo=1", "--num_runs=1000", "--max_secs=0.02")
    assert "f() has no argument typo" in function["warnings"][0]
    assert "maximum time of 0.02 s ran out" in function["warnings"][1]
    assert "no {typo}" in command["warnings"][-1]


def test_benchmark_models_switches_are_accepted_when_off(bench):
    flags = ["--use_nnapi=false", "--use_gpu=false", "--enable_op_profiling=false", "--run_delay=-1"]
    assert bench.rows("true", *flags, "--num-runs", "4")[0]["count"] == 4


def test_text_shows_every_statistic_and_keeps_names_as_text(bench):
    text = bench.run("true {name}", "--param=name=[red]a\x1b[0m,b").stdout
    assert "Count First Last Min Max Avg Std p50 p90 p99" in " ".join(text.split())
    assert all(word in text for word in ("warm-up", "measured", "Peak memory", "Summary", r"[red]a\x1b[0m"))


def test_csv_has_a_column_for_each_parameter(bench):
    output = bench.run("true {n} {count}", "--param=n==1+1,b", "--param=count=7", "--format=csv").stdout
    rows = list(csv.DictReader(io.StringIO(output)))
    assert [(row["n"], row["param_count"], row["count"]) for row in rows] == [
        ("'=1+1", "7", "3"),
        ("b", "7", "3"),
    ]


def test_a_terminal_gets_a_progress_bar(bench):
    controller, terminal = os.openpty()
    argv = bench.perflat.argv("bench", "true", "--num_runs=1", "--min_secs=0", "--warmup_min_secs=0")
    subprocess.run(argv, stdout=subprocess.PIPE, stderr=terminal, env={**os.environ, "TERM": "xterm"}, check=True)
    os.close(terminal)
    drawn = b""
    with contextlib.suppress(OSError), open(controller, "rb", buffering=0) as screen:
        while chunk := screen.read(4096):
            drawn += chunk
    assert b"true" in drawn
    assert b"%" in drawn
    assert bench.run("true").stderr == ""


def test_the_python_api_returns_a_dataframe(bench):
    bench.write("f.py", "def f(n): 1 / n")
    frame = package.benchmark(
        f"{bench.folder}/f.py:f", params={"n": range(2)}, num_runs=2, min_secs=0, warmup_min_secs=0
    )
    assert frame[["n", "count"]].to_numpy().tolist() == [[0, 0], [1, 2]]
    assert "ZeroDivisionError" in frame["error"][0]
    assert frame["p50_seconds"][1] > 0


def plotted_row(target, tokens, median):
    times = {"p10_seconds": median * 0.9, "p50_seconds": median, "p90_seconds": median * 1.2}
    return {"target": target, "params": {"batch": 1, "tokens": tokens}, "count": int(median > 0), **times}


def test_the_plot_has_a_line_with_error_bars_for_each_target(tmp_path):
    rows = [plotted_row("a", 20, 0.2), plotted_row("a", 10, 0.1)]
    rows += [plotted_row("_$b^$", 10, 0.3), plotted_row("_$b^$", 20, 0)]
    (axes,) = draw(rows).axes
    first, second = axes.containers
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("tokens", "latency (ms)")
    assert first.lines[0].get_xydata().ravel().tolist() == pytest.approx([10, 100, 20, 200])
    assert second.lines[2][0].get_segments()[0].ravel().tolist() == pytest.approx([10, 270, 10, 360])
    assert len(axes.get_legend().get_texts()) == 2
    save_plot(rows, str(tmp_path / "plot.svg"))
    assert "<svg" in (tmp_path / "plot.svg").read_text()


def test_the_command_writes_the_plot(bench):
    bench.run("true", "true again", "--plot=plot.png")
    assert (bench.folder / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_points_show_no_secret_and_stay_apart():
    texts = ["curl --token hunter2", "curl --token hunter3", "PGPASSWORD=hunter2 psql", "app.auth:login"]
    targets = [*map(parse_target, texts), command_target(["serve", "--password=a hunter2", "-v"])]
    params = {"db": ["pg://u:hunter2@h"], "api_key": ["hunter2", "hunter3"], "sig": ["0.5"]}
    points = make_points(targets, {name: list(map(read_value, each)) for name, each in params.items()}, Settings())
    assert [point.target.label for point in points[:5]] == [
        "curl --token *** #1",
        "curl --token *** #2",
        "PGPASSWORD=*** psql",
        "app.auth:login",
        "serve '--password=***' -v",
    ]
    assert points[5].params == {"db": "pg://u:***@h", "api_key": "*** #2", "sig": 0.5}
    assert len({point.title for point in points if "hunter" not in point.title}) == 10


def test_a_command_gets_its_secrets_and_the_table_does_not(bench):
    shown = bench.run("--param=token=hunter2,hunter3", "PASSWORD=hunter4; echo $PASSWORD {token} >>log")
    assert set(bench.log()) == {"hunter2", "hunter3", "hunter4"}
    assert "PASSWORD=***" in shown.stdout and "hunter" not in shown.stdout + shown.stderr
