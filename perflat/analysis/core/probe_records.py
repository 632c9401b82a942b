"""What the probes wrote inside the program. marks/ and requests/ replay it, for the reports that ask."""

from functools import cached_property

from perflat.recording.events import EVENTS, OPERATORS, read_texts
from perflat.recording.file import Recording
from perflat.recording.origins import probe_table
from perflat.recording.request_events import REQUEST_EVENTS


class ProbeRecords:
    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self.regions = probe_table(recording, EVENTS)
        self.operators = probe_table(recording, OPERATORS)
        self.requests = probe_table(recording, REQUEST_EVENTS)

    @cached_property
    def texts(self) -> dict[int, str]:
        """By the ids that the records hold."""
        return read_texts(self._recording)
