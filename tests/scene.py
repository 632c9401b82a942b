"""One second of a program with everything that a page or an export shows, made by hand.

0-400 ms    preprocess, in Python, while a worker spins     region prepare
400-700 ms  forward, on two cores                           region model, with two layers; two operators
700-800 ms  save, asleep
800-1000 ms functions with awkward names, 40 ms each
"""

import os

from perflat.recording.events import EVENTS, OPERATORS, Event, OperatorKind
from perflat.recording.request_events import Outcome
from tests.analysis.requests.scenario import Scenario
from tests.synthetic import MAIN, ns

MARKUP = "</script><b>"
ODD_NAMES = ["подготовка", "前処理", "𠮷野家", MARKUP, "a;b $& ${c}"]
ODD_FOLDER = os.fsdecode(b"my app;\xff")
SHOWN_FOLDER = "my app;\\xff"
WORKER = 101
SOURCE = """\
def preprocess():
    return "</script><b>"
def forward():
    return a @ b
def save():
    time.sleep(0.1)
def main():
    preprocess()
    forward()
    save()
    others()
"""
LATENCY_SECONDS = {"preprocess": 0.4, "dgemm": 0.3, "[wait: sleep]": 0.1, **dict.fromkeys(ODD_NAMES, 0.04)}
CPU_SECONDS = {"preprocess": 0.4, "dgemm": 0.6, "idle_loop": 0.4, **dict.fromkeys(ODD_NAMES, 0.04)}


def add_region(run, name, start, end, inside=0):
    call = next(run.numbers)
    run.add(
        EVENTS, time_ns=ns(start), subject=call, link=inside, name=run.text(name), tid=MAIN, kind=Event.BEGIN_IN_LOOP
    )
    run.add(EVENTS, time_ns=ns(end), subject=call, name=run.text(name), tid=MAIN, kind=Event.END_IN_LOOP)
    run.rows[EVENTS].sort(key=lambda row: row["time_ns"])
    return call


def add_operator(run, name, start, end):
    run.add(OPERATORS, start_ns=ns(start), end_ns=ns(end), name=run.text(name), tid=MAIN, kind=OperatorKind.OPERATOR)


def make_scene(folder, preprocess_ms=400, **meta):
    """A longer preprocess moves everything after it."""
    path = folder / ODD_FOLDER / "app.py"
    path.parent.mkdir(exist_ok=True)
    path.write_text(SOURCE)

    def python(*frames):
        return [f"{path}|{frame}" for frame in frames]

    start = preprocess_ms
    run = Scenario(start + 600, **meta)
    run.thread(WORKER, name="w<b>\x1b[2J")
    run.run(MAIN, 0, start, python("main:8", "preprocess:2"))
    run.run(WORKER, 0, start, ["libblas.so!idle_loop*"], cpu=1)
    forward = python("main:9", "forward:4")
    run.run(MAIN, start, start + 300, [*forward, "libblas.so!dgemm"])
    run.run(WORKER, start, start + 300, ["libblas.so!dgemm"], cpu=1, caller=forward)
    run.blocked(MAIN, start + 350, python("main:10", "save:6"))
    for number, name in enumerate(ODD_NAMES):
        begins = start + 400 + 40 * number
        run.run(MAIN, begins, begins + 40, [*python("main:11"), f"<string>|{name}"])

    add_region(run, "prepare", 0, start)
    model = add_region(run, "model", start, start + 300)
    add_region(run, MARKUP, start + 20, start + 120, inside=model)
    add_region(run, MARKUP, start + 180, start + 280, inside=model)
    add_operator(run, "aten::linear", start + 10, start + 290)
    add_operator(run, "aten::addmm", start + 50, start + 250)
    run.begin(0, "GET /text").end(100)
    run.begin(100, "GET /text").end(start)
    run.begin(start + 300, MARKUP).end(start + 400, Outcome.RAISED, "OSError")
    return run
