"""Causes, labels and ownership, exactly."""

import pytest

from perflat.analysis.advice.findings import findings
from perflat.analysis.core.sources import is_own_code
from perflat.analysis.query.call_tree import call_tree
from perflat.analysis.query.folding import with_libraries_folded
from perflat.analysis.query.imports import without_imports
from perflat.analysis.query.rows import tabulate
from perflat.recording import tables
from perflat.recording.tables import LabelKind, Reason, SampleFlag, Source
from perflat.report.terminal.overview import overview_tables
from tests.synthetic import MAIN, Synthetic, ns

C = "libpython3.12.so!"
LIB = "/env/lib/python3.12/site-packages/"
STD = "/usr/lib/python3.12/"
COLLECTING = SampleFlag.HOLDS_GIL | SampleFlag.COLLECTING


def milliseconds(profile, *keys, children=False):
    rows = tabulate(profile, keys, children).to_dict("records")
    return {";".join(row[key] for key in keys): round(1000 * row["latency_seconds"], 3) for row in rows}


def in_turn(*stacks, each_ms=10, **meta):
    run = Synthetic(each_ms * len(stacks), **meta)
    for number, stack in enumerate(stacks):
        run.run(MAIN, number * each_ms, (number + 1) * each_ms, stack)
    return run


def label(run, function, kind, text, pattern=None):
    code = run.rows[tables.NODES][run.stack([function]) - 1]["owner"]
    run.add(tables.CODE_LABELS, code=code, kind=kind, text=run._ref(text), pattern=run._ref(pattern or text))


def set_flags(run, *flags, each_ms=10):
    for row in run.rows[tables.SAMPLES]:
        row["flags"] = flags[(row["time_ns"] - ns(0)) // (each_ms * 1_000_000)]


CHORES = [
    ["build", C + "eval", C + "gc_collect_main", C + "visit_decref"],
    ["build", C + "eval", "fast.so!make", C + "gc_collect_main", "fast.so!traverse"],
    ["kernel", C + "eval", "fast.so!loop", C + "PyGILState_Ensure", C + "take_gil", "libc.so.6!pthread_mutex_lock"],
    ["fill", C + "eval", "fast.so!copy", "[kernel]!asm_exc_page_fault", "[kernel]!post_alloc_hook"],
]


def test_chores_are_named_beneath_their_lines_and_in_the_findings():
    profile = in_turn(*CHORES).profile()
    assert milliseconds(profile, "function", "symbol", "kind") == {
        "build;[gc];python": 20,
        "kernel;[taking and dropping the GIL];native": 10,
        "fill;[page faults];kernel": 10,
    }
    assert sorted(text.partition(".")[0] for text in findings(profile)) == [
        "Garbage collection is 50% of the wall clock",
        "Page faults are 25% of the wall clock",
        "Taking and dropping the GIL is 25% of the wall clock",
    ]


@pytest.mark.parametrize(("wait_ms", "is_handover"), [(1, True), (19, False)])
def test_long_waits_for_the_gil_are_not_called_handovers(wait_ms, is_handover):
    run, stack = Synthetic(5 * (wait_ms + 1) + 20), ["contended", C + "eval", C + "take_gil"]
    for start in range(0, 5 * (wait_ms + 1), wait_ms + 1):
        run.run(MAIN, start, start + 1, stack)
        run.blocked(MAIN, start + 1.5, stack, Reason.GIL)
    run.run(MAIN, 5 * (wait_ms + 1), 5 * (wait_ms + 1) + 20, ["other"])
    said = " ".join(findings(run.profile()))
    assert ("Taking and dropping" in said, "waits for the GIL" in said) == (is_handover, not is_handover)


def test_interpreter_frames_show_what_a_chore_hides():
    symbols = milliseconds(in_turn(*CHORES).profile(interpreter_frames=True), "symbol")
    assert set(symbols) == {"visit_decref", "traverse", "pthread_mutex_lock", "post_alloc_hook"}


def test_a_stripped_collector_is_told_from_a_thread_that_runs_during_its_finalizer():
    loop, collector = C + "libpython3.12.so+0x10", C + "libpython3.12.so+0x20"
    run = in_turn(["build", loop, collector], ["build", loop], ["beside", loop])
    set_flags(run, COLLECTING, SampleFlag.HOLDS_GIL, COLLECTING)
    assert milliseconds(run.profile(), "function", "symbol") == {
        "build;[gc]": 10,
        "build;build": 10,
        "beside;beside": 10,
    }


def test_without_native_frames_the_flag_decides():
    run = Synthetic(20, backend="poll", capabilities=["thread_states"])
    for time in range(20):
        run.sample(MAIN, time, ["build"], Source.POLLED, flags=COLLECTING if time < 5 else SampleFlag.HOLDS_GIL)
    assert milliseconds(run.profile(), "symbol") == {"[gc]": 5, "build": 15}


def test_unseen_kernel_time_goes_to_faults_only_where_they_could_fill_it():
    run = Synthetic(20, kernel_samples=False)
    run.run(MAIN, 0, 20)
    for time in range(1, 21):
        run.sample(MAIN, time - 0.01, ["fill" if time <= 10 else "read"], Source.MISSED)
        count = 500 if time <= 10 else 3
        run.add(tables.PAGE_FAULTS, time_ns=ns(time - 0.01), tid=MAIN, kernel_ns=1_000_000, count=count)
    found = milliseconds(run.profile(), "function", "symbol")
    assert found == pytest.approx({"fill;[page faults]": 10, "read;[kernel]": 10}, abs=1)


@pytest.mark.parametrize("program", ["python3.12", "game"])
def test_only_a_python_program_has_a_start_up_and_a_shutdown(program):
    outside = [f"{program}!_start", C + "Py_RunMain"]
    site, joining = ["<frozen importlib._bootstrap>|_find_and_load"], [STD + "threading.py|_shutdown"]
    found = milliseconds(in_turn(outside, site, ["<module>"], joining, outside).profile(), "function", children=True)
    expected = {"[interpreter start-up]": 20, "[interpreter shutdown]": 10}
    assert {name: ms for name, ms in found.items() if name.startswith("[")} == (
        expected if program == "python3.12" else {"[no Python frame]": 20}
    )


def importing():
    load = "<frozen importlib._bootstrap>|_find_and_load"
    torch = ["<module>", load + "_a", LIB + "torch/__init__.py|<module>"]
    numpy = [*torch, load + "_b", LIB + "numpy/core.py|<module>", "<string>|<module>"]
    run = in_turn(torch, torch, numpy, ["<module>", "work"])
    label(run, load + "_a", LabelKind.IMPORT, "torch")
    label(run, load + "_b", LabelKind.IMPORT, "numpy")
    return run.profile()


def test_imports_and_packages():
    profile = importing()
    assert milliseconds(profile, "import") == {"torch": 20, "numpy": 10, "[no import]": 10}
    assert milliseconds(profile, "import", children=True) == {"torch": 30, "numpy": 10, "[no import]": 10}
    assert milliseconds(profile, "package") == {"torch": 20, "numpy": 10, "app": 10}
    assert findings(profile)[0].startswith("Importing modules is 75% of the wall clock: torch 50%, numpy 25%.")
    assert milliseconds(without_imports(profile), "function") == {"work": 10}
    assert without_imports(profile).wall_seconds == pytest.approx(0.01)


@pytest.mark.parametrize(
    ("stack", "own"),
    [
        (["<module>", LIB + "a.py|clone", "<string>|<module>"], ["<module>"]),
        (["<module>", "<string>|__init__"], ["<module>"]),
        (["<string>|<module>", LIB + "a.py|apply", "<string>|callback"], ["<module>", "callback"]),
        (["<string>|<module>", STD + "multiprocessing/spawn.py|spawn_main", "work"], ["work"]),
        ([LIB + "IPython/core.py|run_code", "/tmp/ipykernel_7/123.py|train"], ["train"]),
        (["main", f"/cache/ab/c{'d' * 51}.py|call"], ["main"]),
        (["main", LIB + "a.py|check_output", "<string>|<module>", LIB + "b.py|probe"], ["main"]),
    ],
)
def test_whose_code_it_is(stack, own):
    profile = in_turn(stack).profile()
    assert [frame.symbol for frame in profile.stack_frames(profile.charges.stack[0]) if is_own_code(frame)] == own


def two_blocks(second_model="(Net)"):
    call = LIB + "torch/nn/modules/module.py|call_"
    linear = [LIB + "torch/nn/linear.py|helper", LIB + "torch/nn/linear.py|forward", "blas.so!gemm", "blas.so!kernel"]
    run = in_turn(["main", call + "m", call + "0", *linear], ["main", call + "n", call + "1", *linear], ["main"])
    label(run, call + "m", LabelKind.MODEL, "(Net)")
    label(run, call + "n", LabelKind.MODEL, second_model)
    for number in "01":
        label(run, call + number, LabelKind.LAYER, f"h.{number}.mlp", "h.*.mlp")
    return run


def test_layers_of_two_models_stay_apart():
    assert milliseconds(two_blocks().profile(), "layer") == {"h.0.mlp": 10, "h.1.mlp": 10, "[no layer]": 10}
    found = milliseconds(two_blocks("(Critic)").profile(), "block")
    assert found == {"(Net).h.*.mlp": 10, "(Critic).h.*.mlp": 10, "[no layer]": 10}


def test_text_folds_blocks_and_libraries_and_json_does_not(perflat):
    two_blocks().write(perflat.folder / "perflat.data")

    def names(*flags):
        return [line.split(None, 5)[5] for line in perflat.run("report", *flags).stdout.splitlines() if "%  " in line]

    assert names("--sort", "layer") == ["h.*.mlp", "[no layer]"]
    assert names("--sort", "layer", "--hierarchy") == ["h", "*", "mlp", "[no layer]"]
    assert "h.1.mlp" in names("--sort", "layer", "--unfold")
    assert [name.lstrip("+ ").split("  ")[0] for name in names("--tree")] == [
        "main",
        "layer (Net)",
        "forward",
        "kernel",
    ]
    assert len(names("--tree", "--unfold")) == len(perflat.json("report", "--tree")["rows"]) == 13
    assert names()[:2] == ["main  app.py:1", "h.*.mlp"]


def test_the_default_report_shows_an_import_as_its_package():
    rows = overview_tables(importing())[2]
    found = dict(zip(rows["line"], rows["latency_seconds"] * 1000, strict=True))
    assert found == pytest.approx({"import torch": 20, "import numpy": 10, "app.py:1": 10})


def test_a_folded_import_shows_packages():
    rows = call_tree([with_libraries_folded(importing())], inverted=False)
    found = dict(zip(rows["symbol"], rows["latency_seconds"] * 1000, strict=True))
    assert found == pytest.approx({"<module>": 40, "import torch": 30, "import numpy": 10, "work": 10})


@pytest.mark.parametrize(
    ("waits_in", "is_idle"),
    [
        ([STD + "threading.py|wait"], True),
        (["handle"], False),
        ([STD + "queue.py|get", STD + "threading.py|wait"], False),
        ([STD + "socketserver.py|finish_request", STD + "threading.py|wait"], False),
    ],
    ids=["parked", "deadlocked", "after a result", "in a handler"],
)
def test_a_server_is_idle_only_while_no_thread_has_a_job(waits_in, is_idle):
    run = Synthetic(100)
    listener = run.thread(101)
    run.blocked(MAIN, 1, ["main", *waits_in], Reason.LOCK)
    run.blocked(listener, 1, [STD + "socketserver.py|serve_forever", STD + "selectors.py|select"], Reason.SOCKET)
    for tid in (MAIN, listener):
        run.run(tid, 0, 0.5, cpu=tid - MAIN)
    said = " ".join(findings(run.profile()))
    assert ("The server is idle" in said, "Waiting for locks" in said) == (is_idle, not is_idle)
