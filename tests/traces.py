"""Writes traces as torch.profiler does. Times are microseconds from the start."""

import gzip
import json

from perflat.loading import load_profile

PID = 4242
ORIGIN_US = 1_419_247_000_000


class Trace:
    def __init__(self, rank=None):
        self.events, self._rank, self._correlation = [], rank, 0

    def add(self, category, name, start, end, tid=PID, pid=PID, **arguments):
        event = {"ph": "X", "cat": category, "name": name, "pid": pid, "tid": tid}
        self.events.append({**event, "ts": ORIGIN_US + start, "dur": end - start, "args": arguments})

    def python(self, name, start, end, tid=PID):
        self.add("python_function", name, start, end, tid)

    def op(self, name, start, end, tid=PID):
        self.add("cpu_op", name, start, end, tid)

    def call(self, name, start, end, tid=PID):
        """Returns its correlation."""
        self._correlation += 1
        self.add("cuda_runtime", name, start, end, tid, correlation=self._correlation)
        return self._correlation

    def work(self, name, start, end, correlation=999_999, stream=7, device=0, category="kernel"):
        self.add(category, name, start, end, stream, device, device=device, stream=stream, correlation=correlation)

    def launch(self, name, called, start, end, tid=PID, **where):
        """The launch takes 2 microseconds."""
        self.work(name, start, end, self.call("cudaLaunchKernel", called, called + 2, tid), **where)

    def sync_record(self, name, correlation, stream=-1, event=-1, event_stream=-1):
        waits_on = {"wait_on_stream": event_stream, "wait_on_cuda_event_record_corr_id": event}
        self.add("cuda_sync", name, 0, 0, stream, 0, device=0, stream=stream, correlation=correlation, **waits_on)

    def text(self):
        header = {} if self._rank is None else {"distributedInfo": {"rank": self._rank}}
        return json.dumps({"schemaVersion": 1, **header, "traceEvents": self.events}, indent=1)

    def save(self, path):
        path.write_bytes(gzip.compress(self.text().encode()) if path.suffix == ".gz" else self.text().encode())
        return path

    def load(self, folder):
        return load_profile(self.save(folder / "trace.json"))


def item_in_a_loop(rank=None):
    """1,000 us: a kernel that `.item()` waits for, Python that starves the GPU, and a kernel that outlasts the host."""
    trace = Trace(rank)
    trace.python("infer.py(1): main", 0, 900)
    trace.python("nn.Module: Net_0", 10, 100)
    trace.python("nn.Module: Linear_0", 20, 90)
    trace.python("infer.py(10): forward", 30, 80)
    trace.op("aten::linear", 40, 70)
    trace.op("aten::addmm", 45, 65)
    trace.launch("void gemm<float, 8>(float*)", 50, 57, 300)
    trace.python("infer.py(20): read_back", 100, 320)
    trace.op("aten::item", 105, 315)
    copy = trace.call("cudaMemcpyAsync", 110, 306)
    trace.work("Memcpy DtoH (Device -> Pageable)", 302, 304, copy, category="gpu_memcpy")
    trace.call("cudaStreamSynchronize", 308, 310)
    trace.python("infer.py(30): tokenize", 320, 850)
    trace.op("aten::relu", 860, 880)
    trace.launch("relu_kernel", 868, 875, 1000)
    return trace
