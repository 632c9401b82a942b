"""What the probes wrote inside the program. marks/ and requests/ replay it, for the reports that ask."""

from functools import cached_property

from perflat.recording.events import EVENTS, OPERATORS, read_texts
from perflat.recording.file import Recording, Records
from perflat.recording.request_events import REQUEST_EVENTS


class ProbeRecords:
    def __init__(self, recording: Recording) -> None:
        self._recording = recording

    @property
    def regions(self) -> Records:
        return self._recording.table(EVENTS)

    @property
    def operators(self) -> Records:
        return self._recording.table(OPERATORS)

    @property
    def has_requests(self) -> bool:
        """Anywhere in the recording."""
        return self._recording.row_count(REQUEST_EVENTS) > 0

    @cached_property
    def texts(self) -> dict[int, str]:
        """By the ids that the records hold."""
        return read_texts(self._recording)
