"""Small programs whose time has one known cause. Usage: cause_cases.py CASE"""

import gc
import http.server
import sys
import threading
import time
import types

from stopwatch import burn

# torch's way of calling a module, under torch's file name, for interpreters that torch is not installed in.
MODULE_SOURCE = """
class Module:
    def __init__(self, **children):
        self.training = False
        self._modules = children

    def __call__(self):
        return self._wrapped_call_impl()

    def _wrapped_call_impl(self):
        return self._call_impl()

    def _call_impl(self):
        return (lambda: self.forward())()
"""


def layers():
    nn = types.ModuleType("nn")
    exec(compile(MODULE_SOURCE, "/site-packages/torch/nn/modules/module.py", "exec"), vars(nn))

    class Leaf(nn.Module):
        def forward(self):
            burn(0.02)

    class Pair(nn.Module):
        def forward(self):
            for child in self._modules.values():
                child()

    class Model(nn.Module):
        def forward(self):
            for block in self._modules["blocks"]._modules.values():
                block()
            self._modules["tail"]()
            Leaf()()

        def encode(self):
            self._modules["encoder"]()

    blocks = nn.Module(**{str(number): Pair(mlp=Leaf()) for number in range(2)})
    model = Model(blocks=blocks, tail=Pair(**{"0": Leaf(), "1": Pair(out=Leaf())}), encoder=Leaf())
    for _ in range(2):
        model()
        model.encode()


def slow_finalizer():
    """One thread computes while the other's collection waits in a finalizer."""
    started, finished = threading.Event(), threading.Event()

    class Cycle:
        def __del__(self):
            started.set()
            finished.wait()

    def beside():
        started.wait()
        burn(0.2)
        finished.set()

    kept = [[] for _ in range(300_000)]
    end = time.thread_time() + 0.2
    while time.thread_time() < end:
        gc.collect()
    burn(0.1)
    threading.Thread(target=beside).start()
    cycle = Cycle()
    cycle.itself = cycle
    del cycle
    gc.collect()
    return kept


def idle_server():
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    threading.Event().wait(1)


globals()[sys.argv[1]]()
