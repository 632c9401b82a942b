"""What naming needs of a recording, read in memory that does not grow with the recording's length."""

from typing import BinaryIO

import numpy as np

from perflat.recording import chunks, tables
from perflat.recording.file import Recording, Records
from perflat.recording.tables import NODES, SAMPLES, Source

_KEPT_TABLES = (tables.TEXT, tables.MODULES, tables.JIT_CODE, tables.JIT_SYMBOLS, tables.CODES, NODES, tables.TASKS)


class SkimmedRecording(Recording):
    """It has META, the tasks and the stacks. Of the samples it keeps sums, and the other tables are never read."""

    def __init__(self, file: BinaryIO, name: str) -> None:
        super().__init__(name)
        self.sample_count = 0  # Of running threads.
        self._counts: Records = np.zeros(1, np.int64)
        chunks.check_header(file, name)
        for chunk in chunks.read_chunks(file, {chunks.META_TAG, SAMPLES.tag, *(table.tag for table in _KEPT_TABLES)}):
            if chunk.tag == SAMPLES.tag:
                self._count(np.frombuffer(chunk.payload, SAMPLES.dtype))
            else:
                self._add_chunk(chunk)

    def samples_by_stack(self) -> Records:
        return self._counts

    def _count(self, samples: Records) -> None:
        node_count = len(self.table(NODES))
        if node_count >= len(self._counts):
            self._counts = np.pad(self._counts, (0, node_count))
        stacks = samples["stack"][samples["source"] == Source.TIMER]
        self.sample_count += len(stacks) + int(np.count_nonzero(samples["source"] == Source.POLLED))
        np.add.at(self._counts, stacks[stacks <= node_count], 1)
