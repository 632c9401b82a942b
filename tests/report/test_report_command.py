"""`perflat report` on a recording whose right answers are known exactly."""

import csv
import io
import json
import os
import pty
import subprocess

import pytest
from click.testing import CliRunner
from rich.cells import cell_len

from perflat.cli.report import command
from perflat.errors import PerflatError
from perflat.loading import load_profile
from perflat.recording.tables import Reason
from perflat.report.selection import select
from perflat.report.terminal.views import View, print_report
from perflat.report.writing.output import make_console
from tests.synthetic import EPOCH_NS, MAIN, Synthetic

ODD_NAMES = [
    "функция",
    "函数",
    "𝒇🔥",
    "=cmd|calc",
    "[bold red]x[/]",
    "\x1b[2Jwipe\x07",
    "</script><b>",
    "long" * 60,
]


def inference():
    run = Synthetic(1000)
    run.run(MAIN, 0, 570, ["main:1", "preprocess:17"])
    run.run(MAIN, 570, 900, ["main:2", "/v/site-packages/nn/ops.py|forward:22", "libblas.so!gemm"])
    run.blocked(MAIN, 901, ["main:3", "send:30"], Reason.SOCKET)
    run.run(run.thread(101, name="pool"), 0, 570, ["libblas.so!idle*"], 1)
    run.run(101, 570, 900, ["libblas.so!gemm"], 1, caller=["main:2", "/v/site-packages/nn/ops.py|forward:22"])
    return run


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return inference().write(tmp_path_factory.mktemp("report") / "perflat.data")


def report(path, *flags):
    result = CliRunner().invoke(command, ["-i", str(path), *flags], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def latency_ms(path, key, *flags):
    rows = json.loads(report(path, "--format", "json", "--sort", key, *flags))["rows"]
    return {row[key]: round(row["latency_seconds"] * 1e3, 6) for row in rows if row["latency_seconds"]}


def test_the_default_view(path):
    text = report(path, "--latency")
    words = " ".join(text.split())
    assert "Wall 1.00 s CPU 1.80 s Spin 570 ms" in words
    assert "1,800 samples at 1000 Hz (perf backend), margin of error 2.9 points, 0 lost" in words
    assert "Serial Python is 57% of the wall clock but 32% of the CPU. It is in preprocess (app.py:17)." in words
    assert "57.0% 0.570 31.7% 0.570 1.0 python" in words
    assert "0.0% 0.000 31.7% 0.570 - spin" in words
    assert "2.0 forward nn/ops.py:22 33.0% 0.330 36.7% 0.660 2.0 gemm" in words
    assert "33.0% 0.330 36.7% 0.660 2.0 main app.py:2" in words
    assert "33.0% 0.330 36.7% 0.660 2.0 2" in words


def test_latency_or_cpu_decides_the_order(path):
    assert list(latency_ms(path, "function", "--latency")) == ["preprocess", "forward", "send"]
    assert list(latency_ms(path, "function")) == ["forward", "preprocess", "send"]


def test_json_has_the_fixed_fields_and_every_row(path):
    document = json.loads(report(path, "--format", "json", "--percent-limit", "50"))
    assert [document[key] for key in ("wall_seconds", "cpu_seconds", "spin_seconds")] == pytest.approx([1, 1.8, 0.57])
    assert (document["backend"], document["warnings"]) == ("perf", [])
    assert len(document["rows"]) == 5
    assert {"comm", "dso", "symbol", "latency_seconds", "cpu_seconds"} <= set(document["rows"][0])


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        ("comm", {"python": 835, "pool": 165}),
        ("pid", {100: 1000}),
        ("tid", {100: 835, 101: 165}),
        ("cpu", {0: 735, 1: 165, -1: 100}),
        ("dso", {"[python]": 570, "libblas.so": 330, "[wait]": 100}),
        ("parallelism", {1: 570, 2: 330, 0: 100}),
        ("line", {"app.py:17": 570, "nn/ops.py:22": 330, "app.py:30": 100}),
        ("reason", {"": 900, "socket": 100}),
        ("rank", {0: 1000}),
    ],
)
def test_sort_keys(path, key, expected):
    assert latency_ms(path, key) == expected


def test_srcline_gives_python_lines_and_offsets_where_there_is_no_dwarf(path):
    lines = latency_ms(path, "srcline")
    assert lines["app.py:17"] == 570
    assert [value for name, value in lines.items() if name.startswith("libblas.so+0x")] == [330]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--children"], {"main": 1000, "preprocess": 570, "forward": 330, "send": 100}),
        (["--children", "--no-children", "--stdio"], {"preprocess": 570, "forward": 330, "send": 100}),
        (["--parallelism", "1"], {"preprocess": 570}),
        (["--parallelism", "2,64-128"], {"forward": 330}),
        (["--kind", "wait,python"], {"preprocess": 570, "send": 100}),
        (["--comms", "pool"], {"forward": 165}),
        (["--dsos", "libblas.so"], {"forward": 330}),
        (["--symbols", "preprocess,gemm"], {"preprocess": 570, "forward": 330}),
        (["--pid", "7"], {}),
        (["--pid", "7", "--children"], {}),
        (["--tid", "101"], {"forward": 165}),
        (["--time", "0.5,0.6"], {"preprocess": 70, "forward": 30}),
        (["--time", f"{EPOCH_NS / 1e9 + 0.5},{EPOCH_NS / 1e9 + 0.6}"], {"preprocess": 70, "forward": 30}),
        (["--time", "500ms,600ms"], {"preprocess": 70, "forward": 30}),
        (["--time", "500 ms, 0.6 s"], {"preprocess": 70, "forward": 30}),
        (["--time", "500,600ms"], {"preprocess": 70, "forward": 30}),
        (["--time", ",1000us 950ms,"], {"preprocess": 1, "send": 50}),
        (["--time", "0.95, 0,0.1"], {"preprocess": 100, "send": 50}),
        (["--call-graph", "none"], {"preprocess": 570, "forward": 330, "send": 100}),
        (["--time", "0.95,"], {"send": 50}),
        (["--time", "10%/1,10%/10"], {"preprocess": 100, "send": 100}),
        (["--time", "50%-60%"], {"preprocess": 70, "forward": 30}),
        (["--model", "perf"], {"preprocess": 285, "[no Python frame]": 450, "forward": 165}),
    ],
)
def test_flags(path, flags, expected):
    assert latency_ms(path, "function", *flags) == expected


def test_a_filter_leaves_the_shares_as_they_were(path):
    assert "33.0%" in report(path, "--sort", "symbol", "--dsos", "libblas.so")
    assert "Nothing in the recording matches" in report(path, "--comms", "absent")


def names(text):
    table = text[text.index("Cores") :].splitlines()
    column = text.splitlines()[-len(table)].index("Cores") + len("Cores  ")
    return [line[column:] for line in table[1:] if line[:column].strip()[:1].isdigit() and "more row" not in line]


def test_hierarchy(path):
    assert names(report(path, "--latency", "-H", "--sort", "kind,symbol", "--percent-limit", "20")) == [
        "python", "  preprocess", "native", "  gemm", "spin", "  idle",
    ]  # fmt: skip


def test_call_tree_and_its_inverse(path):
    assert names(report(path, "--latency", "--tree"))[:4] == [
        "+ main  app.py", "  + preprocess  app.py", "  + forward  nn/ops.py", "    gemm  libblas.so",
    ]  # fmt: skip
    assert names(report(path, "--latency", "--inverted"))[:2] == ["+ preprocess  app.py", "  main  app.py"]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("--call-graph", "--tree"),
        ("-g graph,40,caller", "--tree --percent-limit 40"),
        ("--call-graph=fractal,callee", "--inverted"),
    ],
)
def test_perfs_call_graph(path, typed, meant):
    assert report(path, *typed.split()) == report(path, *meant.split())


def test_many_keys_lose_no_column(path):
    words = " ".join(report(path, "--sort", "comm,pid,tid,dso,symbol,line,kind").split())
    assert "0.570 1.0 python / 100 / 100 / [python] / preprocess / app.py:17 / python" in words


def test_threads(path):
    rows = json.loads(report(path, "--threads", "--format", "json"))["rows"]
    assert {row["comm"]: round(row["spinning_seconds"], 6) for row in rows} == {"python": 0, "pool": 0.57}
    assert "101 pool" in report(path, "--threads")


def test_several_recordings_are_weighed_apart_and_added(path):
    assert latency_ms(path, "rank", str(path)) == {0: 1000, 1: 1000}
    assert latency_ms(path, "function", "-i", str(path))["preprocess"] == 1140


@pytest.fixture(scope="module")
def odd_path(tmp_path_factory):
    run = Synthetic(100)
    for number, name in enumerate(ODD_NAMES):
        run.run(MAIN, number * 10, number * 10 + 10, [f"/a b;c/\udcff.py|{name.replace('|', '')}"])
    run.task(MAIN, 0, 2, "\x1b]0;title\x07")
    return run.write(tmp_path_factory.mktemp("odd") / "perflat.data")


@pytest.mark.parametrize(
    "flags", [[], ["-H"], ["-g"], ["-T"], ["--children", "-s", "comm,dso,line,symbol"], ["-s", "comm,dso,symbol"]]
)
def test_a_pipe_breaks_no_name_and_holds_no_controls(odd_path, flags):
    text = report(odd_path, *flags)
    assert ("long" * 60 in text) == (flags != ["-T"])
    assert not {"\x1b", "\x07"} & set(text)


@pytest.mark.parametrize("flags", [[], ["-H"], ["-g"], ["-T"], ["-s", "comm,dso,symbol"]])
def test_short_names_fit_80_columns(path, flags):
    assert max(map(cell_len, report(path, *flags).splitlines())) <= 80


def test_a_terminal_is_never_overrun(odd_path):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    console = make_console(Terminal(), plain=True)
    console.width = 70
    print_report(console, select(load_profile(odd_path)), View(keys=["comm", "symbol"]))
    assert max(map(cell_len, console.file.getvalue().splitlines())) == 70


@pytest.mark.parametrize("padding", range(0, 60, 7))
def test_a_finding_breaks_no_name_at_its_spaces(tmp_path, padding):
    run, symbol, file = Synthetic(100), "x" * padding + " a b c d e f g", "my-own long file name.py"
    run.run(MAIN, 0, 100, [f"/src/{file}|{symbol}:12"])
    findings = report(run.write(tmp_path / "perflat.data")).partition("By kind")[0]
    assert symbol in findings and f"{file}:12" in findings


def test_names_stay_exact(odd_path):
    assert {name.replace("|", "") for name in ODD_NAMES} <= set(latency_ms(odd_path, "function"))
    text = report(odd_path, "--sort", "function")
    assert all(name in text for name in ["функция", "函数", "𝒇🔥", "[bold red]x[/]", "\\x1b[2Jwipe\\x07"])
    assert "\\xff.py:1" in latency_ms(odd_path, "line")
    cells = {
        row["function"] for row in csv.DictReader(io.StringIO(report(odd_path, "-s", "function", "--format", "csv")))
    }
    assert {"'=cmdcalc", "函数"} <= cells


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--sort", "nonsense"], "no sort key 'nonsense'. Choose from"),
        (["--parallelism", "0"], "numbers from 1"),
        (["--parallelism", "4-2"], "cannot use '4-2'"),
        (["--kind", "slow"], "no kind 'slow'"),
        (["--pid", "python"], "--pid takes numbers"),
        (["--time", "soon"], "START,STOP"),
        (["--time", "2,3"], "outside the recording"),
        (["--tree", "--threads"], "Choose one"),
        (["--warmup", "1"], "--region"),
    ],
)
def test_bad_flags_name_the_cause(path, flags, message):
    with pytest.raises(PerflatError, match=message):
        report(path, *flags)


def test_a_terminal_gets_styles_and_a_closed_pipe_no_traceback(perflat, path):
    ours, theirs = pty.openpty()
    subprocess.run(perflat.argv("report", "-i", path, "-s", "kind"), stdout=theirs, check=True, env={"TERM": "xterm"})
    assert b"\x1b[1m" in os.read(ours, 4096)
    reading, writing = os.pipe()
    os.close(reading)
    assert subprocess.run(perflat.argv("report", "-i", path), stdout=writing, stderr=subprocess.PIPE).stderr == b""
    for descriptor in (ours, theirs, writing):
        os.close(descriptor)
