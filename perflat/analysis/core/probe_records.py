"""What the probes wrote inside the program. marks/ and requests/ replay it, for the reports that ask."""

from functools import cached_property
from typing import TYPE_CHECKING

from perflat.recording.events import read_texts
from perflat.recording.file import Recording
from perflat.recording.request_events import REQUEST_EVENTS

if TYPE_CHECKING:
    from perflat.analysis.marks.replays import Marks


class ProbeRecords:
    def __init__(self, recording: Recording, marks: "Marks | None" = None) -> None:
        self._recording, self._marks = recording, marks

    @property
    def marks(self) -> "Marks":
        """The regions and operators of the profile's window."""
        assert self._marks is not None, "sums and excerpts have none"
        return self._marks

    @property
    def has_requests(self) -> bool:
        """Anywhere in the recording."""
        return self._recording.row_count(REQUEST_EVENTS) > 0

    @cached_property
    def texts(self) -> dict[int, str]:
        """By the ids that the records hold."""
        return read_texts(self._recording)
