"""Appends the probes' records to a recording, and notes those whose ids and times are not the recorder's."""

from collections import Counter
from struct import Struct

from perflat.probes.segments import Origin, own_origin
from perflat.recording import chunks
from perflat.recording.tables import ORIGINS, UNKNOWN_NAMESPACE

ORIGIN_LAYOUT = Struct("<QQQq4s")  # That of ORIGINS, whose own dtype needs numpy.
_MAX_LEAD_NS = 2**63 - 1


class ProbeTables:
    """Every record of the probes' tables must go through one of these, which counts the rows."""

    def __init__(self) -> None:
        self._row_counts: Counter[bytes] = Counter()
        self._own_origin = own_origin()

    def append(self, fd: int, tag: bytes, record_bytes: int, records: bytes, origin: Origin) -> None:
        pid_namespace, time_namespace, clock_offset_ns = origin
        own_pid_namespace, own_time_namespace, own_clock_offset_ns = self._own_origin
        clock_lead_ns = 0 if time_namespace in (0, own_time_namespace) else clock_offset_ns - own_clock_offset_ns
        clock_lead_ns = max(-_MAX_LEAD_NS, min(clock_lead_ns, _MAX_LEAD_NS))
        row_count = len(records) // record_bytes
        if row_count and (clock_lead_ns or pid_namespace != own_pid_namespace):
            namespace = 0 if pid_namespace == own_pid_namespace else pid_namespace or UNKNOWN_NAMESPACE
            row = ORIGIN_LAYOUT.pack(self._row_counts[tag], row_count, namespace, clock_lead_ns, tag)
            chunks.append_records(fd, ORIGINS.tag, ORIGIN_LAYOUT.size, row)
        chunks.append_records(fd, tag, record_bytes, records)
        self._row_counts[tag] += row_count
