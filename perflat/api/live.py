"""`perflat.profile()`: records a block of the running process, through the same helper as `perflat record`."""

import atexit
import io
import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from time import monotonic_ns
from typing import Literal

from perflat.api.notebook import add_cells
from perflat.api.recorded import Recorded, Source
from perflat.errors import PerflatError
from perflat.loading import load_profile
from perflat.probes import transport
from perflat.probes.frameworks import Collection
from perflat.record.session import Attachment, RecordOptions
from perflat.record.spool import Spool, pass_on
from perflat.recording import chunks

_BACKENDS = ("auto", "perf", "timer", "poll")
_MAX_HZ = 10_000
_ADAPTERS_OF_RECORD = "_perflat_probes.frameworks"  # As probes/startup/sitecustomize.py names them.


def profile(
    *,
    record_shapes: bool = False,
    profile_memory: bool = False,
    operators: bool = True,
    frequency_hz: float | None = None,
    backend: Literal["auto", "perf", "timer", "poll"] = "auto",
    activities: Iterable[object] | None = None,
    with_flops: bool = True,
    with_stack: bool = True,
) -> Recorded:
    """Profile a block: `with perflat.profile() as prof:`. It covers all threads, and child processes.

    `record_shapes` and `profile_memory` add the operators' input shapes and memory. If `activities` has
    torch's `ProfilerActivity.CUDA`, or "CUDA", the GPU's work is recorded too. The last two arguments are
    torch.profiler's, and change nothing: perflat always records the CPU, FLOPs and stacks.
    """
    if backend not in _BACKENDS:
        raise PerflatError(f"There is no backend {backend!r}. Choose from: {', '.join(_BACKENDS)}.")
    if frequency_hz is not None and not 1 <= frequency_hz <= _MAX_HZ:
        raise PerflatError(f"frequency_hz must be from 1 to {_MAX_HZ:,}, not {frequency_hz}.")
    period_ns = None if frequency_hz is None else round(1e9 / frequency_hz)
    gpu = any(str(getattr(activity, "name", activity)).upper() == "CUDA" for activity in activities or ())
    adapters = Collection(record_shapes, profile_memory, gpu) if operators or gpu else None
    return Recorded(recorder=_OwnProcess(period_ns, backend, adapters))


class _OwnProcess:
    _running_in: int | None = None  # The process that has a profile running. A forked child has none.
    _attached: Attachment | None = None
    _lock = threading.Lock()

    def __init__(self, period_ns: int | None, backend: str, adapters: Collection | None) -> None:
        self._period_ns, self._backend, self._adapters = period_ns, backend, adapters
        self._pid: int | None = None

    def start(self) -> None:
        with self._lock:
            if _OwnProcess._running_in == os.getpid():
                raise PerflatError("A perflat.profile() is already running. Mark parts of it with perflat.region().")
            _OwnProcess._running_in = os.getpid()
        with ExitStack() as cleanup:
            cleanup.callback(setattr, _OwnProcess, "_running_in", None)
            folder = tempfile.mkdtemp(prefix="perflat-")  # A TemporaryDirectory would go when a forked child exits.
            cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
            self._path = os.path.join(folder, "perflat.data")
            spool = cleanup.enter_context(Spool(listens=False, gpu=self._adapters is not None and self._adapters.gpu))
            folders = (folder, os.path.dirname(spool.folder)) if spool.folder else (folder,)
            options = RecordOptions(self._path, self._period_ns, self._backend, temporary_folders=folders)
            self._attachment = Attachment([os.getpid()], options, spool)
            _OwnProcess._attached = self._attachment
            cleanup.callback(setattr, _OwnProcess, "_attached", None)
            self._probes = cleanup.enter_context(ExitStack())
            self._probes.callback(self._attachment.stop)
            self._switch_probes_on(spool)
            atexit.register(self._discard)
            cleanup.callback(atexit.unregister, self._discard)
            self._cleanup = cleanup.pop_all()
        self._pid, self._start_ns = os.getpid(), monotonic_ns()

    def _switch_probes_on(self, spool: Spool) -> None:
        self._outer_spool = transport.folder
        self._probes.callback(_use_spool, self._outer_spool, os.environ.get(transport.SPOOL_VARIABLE))
        _use_spool(spool.folder, spool.folder)
        if self._adapters is not None:
            if outer_adapters := sys.modules.get(_ADAPTERS_OF_RECORD):
                outer_adapters.make_way("the script started a perflat.profile() of its own")
            self._probes.callback(self._adapters.stop)
            self._adapters.gpu = spool.collects_gpu
            self._adapters.start()

    def stop(self) -> Source | None:
        end_ns = monotonic_ns()
        if self._pid != os.getpid():  # It never started, or a forked child is leaving the block.
            return None
        with self._cleanup:
            self._probes.close()
            with open(self._path, "ab", buffering=0) as file:  # Starting and stopping are no part of the block.
                chunks.append_document(file.fileno(), chunks.META_TAG, {"start_ns": self._start_ns, "end_ns": end_ns})
            add_cells(self._path)
            if self._outer_spool is not None:
                pass_on(self._path, self._outer_spool)
            return Source(load_profile(self._path), io.BytesIO(Path(self._path).read_bytes()))

    def _discard(self) -> None:
        """A profile that is never stopped leaves no files behind."""
        if self._pid == os.getpid():
            self._cleanup.close()


def _leave_parents_recording() -> None:
    """Else the child would close our descriptors at its exit, when their numbers may be its own."""
    attachment, _OwnProcess._attached = _OwnProcess._attached, None
    if attachment is not None:
        attachment.abandon()


os.register_at_fork(after_in_child=_leave_parents_recording)


def _use_spool(folder: str | None, childrens_folder: str | None) -> None:
    if childrens_folder is None:
        os.environ.pop(transport.SPOOL_VARIABLE, None)
    else:
        os.environ[transport.SPOOL_VARIABLE] = childrens_folder
    transport.switch_to(folder)
