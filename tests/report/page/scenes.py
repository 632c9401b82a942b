"""Recordings for the page, beyond tests/scene.py. Times are in milliseconds."""

from perflat.recording import tables
from perflat.recording.events import OperatorKind
from perflat.recording.tables import LabelKind, Reason
from tests.analysis.dependencies.scenes import Scene
from tests.analysis.requests.scenario import Scenario
from tests.synthetic import MAIN

LOADER, LOGGER = 200, 101
STEPS = 20
_TORCH = "/lib/python3.12/site-packages/torch/nn/module.py|"
_PADDING = "".join(f"    step_{number}()\n" for number in range(150))
_SOURCES = {
    "train.py": "def loop():\n    batch = next(batches)\n    model(batch)\n    update()\ndef log_stats():\n    log()\n",
    "data/__init__.py": f"def load():\n{_PADDING}    return [decode(item) for item in items]\n",
    "model/__init__.py": "def forward():\n    return mlp(x)\ndef head():\n    return x @ w\n",
}


def _label(run, function, kind, text, pattern):
    code = run.rows[tables.NODES][run.stack([function]) - 1]["owner"]
    run.add(tables.CODE_LABELS, code=code, kind=kind, text=run._ref(text), pattern=run._ref(pattern))


def training_loop(folder):
    """A process loads a batch in 20 ms, and the loop needs 12 for it. A logger is busy throughout, and delays nothing.

    Operators are collected for the first 300 ms.
    """
    for name, text in _SOURCES.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    train, data, model = (f"{folder / name}|" for name in _SOURCES)
    end = 20 * STEPS + 20
    run = Scene(end)
    run.process(LOADER, 0, 20 * STEPS)
    run.run(LOADER, 0, 20 * STEPS, [data + "load:152", data + "load.<locals>.<listcomp>:152"], cpu=2)
    run.work(run.thread(LOGGER, name="logger"), 0, end, train + "log_stats:6")
    kernel = [_TORCH + "dispatch", _TORCH + "linear", "libtorch.so!mkl_blas_def_sgemm_kernel_0_zen"]
    for step in range(STEPS):
        ready = 20 * (step + 1)
        began, stop = ready - 8 if step else 0, ready + 12 if step < STEPS - 1 else end
        run.wait(MAIN, began, ready, train + "loop:2", waker=LOADER, reason=Reason.PIPE)
        in_model = [train + "loop:3", _TORCH + "call_net"]
        run.work(MAIN, ready, ready + 6, *in_model, model + "forward:2", _TORCH + f"call_{step % 2}", *kernel)
        run.work(MAIN, ready + 6, ready + 9, *in_model, model + "head:4")
        run.work(MAIN, ready + 9, stop, train + "loop:4")
        run.region("step", began, stop)
        run.region("compute", ready, ready + 9)
        if ready + 6 < 300:
            run.operator("aten::linear", ready, ready + 6)
            run.operator("aten::addmm", ready + 1, ready + 5)
    run.operator("[not collected]", 300, end, OperatorKind.GAP)
    _label(run, _TORCH + "call_net", LabelKind.MODEL, "(Net)", "(Net)")
    for number in range(2):
        _label(run, _TORCH + f"call_{number}", LabelKind.LAYER, f"h.{number}.mlp", "h.*.mlp")
    return run


def server():
    """Two requests share one pool thread, so the second is queued behind the first. The last has no sample."""
    run = Scenario(200)
    worker, clients = run.thread(110), [run.thread(101), run.thread(102)]
    run.run(worker, 10, 70, ["handle", "render"])
    run.run(worker, 70, 90, ["handle", "lookup"])
    run.begin(10, "slow", clients[0]).through_pool(10, worker, 10, 70)
    run.begin(20, "quick", clients[1]).through_pool(20, worker, 70, 90)
    run.run(MAIN, 100, 100.4)
    run.sample(MAIN, 100.2, ["ping"])
    run.run(MAIN, 110, 110.4)
    for start in (100, 110):
        run.begin(start, "ping").end(start + 0.4)
    return run
