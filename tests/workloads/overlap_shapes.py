"""More programs whose stages overlap, in the manner of overlap.py and with its arguments.

make       `make -j2` builds `train` and the shorter `load` side by side, and links them with `report`.
pipeline   A shell pipes the slower `load` into `train`.
barrier    Two processes run `train` and the shorter `load`, and meet at a barrier.
convoy     Three processes run `train` under one lock, and `load` outside it.
watched    The main process sleeps and polls until its child has run `train`. Another runs `load` for nobody.
stopped    `load` runs in a process until a flag tells it to stop, and is then joined.
"""

import os
import sys
import time

SETTINGS = [word for word in sys.argv[2:] if "=" in word]
FACTORS = {name: float(factor) for name, factor in (word.split("=") for word in SETTINGS)}
SELF = " ".join([sys.executable, "-S", __file__, "{}", *SETTINGS])
ITEMS = 100


def burn(stage, milliseconds):
    end = time.perf_counter() + milliseconds * FACTORS.get(stage, 1.0) / 1000
    while time.perf_counter() < end:
        pass


def load(milliseconds):
    burn("load", milliseconds)


def train(milliseconds):
    burn("train", milliseconds)


def report(milliseconds):
    burn("report", milliseconds)


def forking():
    import multiprocessing

    return multiprocessing.get_context("fork")


def side_by_side(*functions):
    processes = [forking().Process(target=function) for function in functions]
    for process in processes:
        process.start()
    for process in processes:
        process.join()


def make():
    import subprocess

    rules = ["all: link4", "link0:"]  # With exec, a shell finds the interpreter: make asks access(2) first.
    for step in range(1, 5):
        rules += [f"{job}{step}: link{step - 1}; @exec {SELF.format(f'{job}_job')}" for job in ("load", "train")]
        rules.append(f"link{step}: load{step} train{step}; @exec {SELF.format('report_job')}")
    subprocess.run(["make", "-j2", "-f", "-"], input="\n".join(rules), text=True, check=True)


def load_job():
    load(200)


def train_job():
    train(400)


def report_job():
    report(120)


def pipeline():
    assert os.system(f"{SELF.format('writer')} | {SELF.format('reader')}") == 0


def writer():
    for _ in range(ITEMS):
        load(20)
        os.write(1, b"x")


def reader():
    while os.read(0, 1):
        train(12)


def barrier():
    meeting = forking().Barrier(2)

    def rank(stage, milliseconds):
        for _ in range(ITEMS):
            stage(milliseconds)
            meeting.wait()

    side_by_side(lambda: rank(train, 20), lambda: rank(load, 12))


def convoy():
    lock = forking().Lock()

    def client():
        for _ in range(ITEMS // 2):
            load(4)
            with lock:
                train(14)

    side_by_side(client, client, client)


def watched():
    child = forking().Process(target=train, args=[2000])
    other = forking().Process(target=load, args=[60_000], daemon=True)
    child.start()
    other.start()
    while child.is_alive():
        time.sleep(0.005)


def stopped():
    stop = forking().RawValue("b")

    def until_stopped():
        while not stop.value:
            load(10)

    other = forking().Process(target=until_stopped)
    other.start()
    train(2000)
    stop.value = 1
    other.join()


start = time.perf_counter()
shape = globals()[sys.argv[1]]
shape()
if shape.__name__ in __doc__.split():
    print(time.perf_counter() - start)
