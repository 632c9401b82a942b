"""What all windows of a recording share: its time, threads and stacks. It takes one pass over the samples."""

import numpy as np
import pandas as pd

from perflat.analysis.core.intervals import Window
from perflat.analysis.core.rates import read_rates
from perflat.analysis.ingest.causes import CollectionCounts
from perflat.analysis.ingest.stacks import Stacks
from perflat.analysis.ingest.threads import ThreadFinder, read_threads
from perflat.recording import tables
from perflat.recording.file import Recording
from perflat.recording.windows import most_rows


class WholeRun:
    def __init__(self, recording: Recording, interpreter_frames: bool) -> None:
        self.recording, self.window = recording, _window(recording)
        self.rates = read_rates(recording)
        tids: dict[int, None] = {}
        collections = CollectionCounts(node_count := len(recording.table(tables.NODES)) + 1)
        for samples in recording.batches(tables.SAMPLES):
            if samples["stack"].max(initial=0) >= node_count:
                raise recording.damaged("a sample refers to a stack that it does not have")
            tids |= dict.fromkeys(pd.unique(samples["tid"]).tolist())
            collections.add(samples)
        # A thread with neither a record of its birth nor a sample is not worth a pass over millions of switches.
        if recording.row_count(tables.SWITCHES) <= most_rows():
            tids |= dict.fromkeys(pd.unique(recording.table(tables.SWITCHES)["tid"]).tolist())
        self.threads, self.thread_names, self.comms = read_threads(recording, self.window, tids)
        self.thread_at = ThreadFinder(self.threads, self.window).rows
        root_pid = recording.meta.get("root_pid", self.threads.pid[0])
        mains = np.flatnonzero((self.threads.pid == root_pid) & (self.threads.tid == root_pid))
        self.main_thread = int(mains[-1]) if len(mains) else 0
        self.sites: dict[
            tuple[int, ...], int
        ] = {}  # Windows add the places at which threads wait, and share the numbers.
        self.stacks = Stacks(recording, interpreter_frames, collections)


def _window(recording: Recording) -> Window:
    blocks = [recording.blocks(table) for table in (tables.SAMPLES, tables.SWITCHES, tables.TASKS)]
    earliest_ns, latest_ns, _ = map(np.concatenate, zip(*blocks, strict=True))
    if not len(earliest_ns) and "start_ns" not in recording.meta:
        raise recording.damaged("it ends before the first sample")
    last_ns = int(latest_ns.max(initial=0))
    if last_ns >= 1 << 62:
        raise recording.damaged("it holds an impossible time")
    start_ns = recording.meta.get("start_ns", int(earliest_ns.min(initial=last_ns)))
    return Window(start_ns, max(start_ns, recording.meta.get("end_ns", last_ns)))
