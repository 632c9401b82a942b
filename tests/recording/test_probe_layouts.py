"""The probes may import nothing of perflat, so they spell their records again. The two spellings must agree."""

import struct

import numpy as np
import pytest

from perflat.probes import transport
from perflat.probes.frameworks import adapter
from perflat.probes.regions import region
from perflat.probes.requests import events as probe_requests
from perflat.recording import events, request_events


@pytest.mark.parametrize(
    ("stream", "table"),
    [
        (transport.NAMES, events.TEXT_PIECES),
        (adapter.OPERATORS, events.OPERATORS),
        (region._events, events.EVENTS),
        (probe_requests.stream, request_events.REQUEST_EVENTS),
    ],
    ids=lambda value: str(value.tag),
)
def test_a_probe_and_the_reader_see_the_same_fields(stream, table):
    row_bytes = bytes(range(128, 128 + table.dtype.itemsize))  # Distinct, and negative where signed.
    (row,) = np.frombuffer(row_bytes, table.dtype)
    fields = [row[name] for name in table.dtype.names if name != "spare"]
    assert stream.tag.encode() == table.tag
    assert list(struct.unpack(stream.layout.format, row_bytes)) == [
        field.tobytes() if field.ndim else int(field) for field in fields
    ]


def test_the_probes_number_their_events_as_the_reader_does():
    for event in events.Event:
        assert getattr(region, f"_{event.name}") == event
    for enum in (request_events.RequestEvent, request_events.Leaving, request_events.Queue):
        for member in enum:
            assert getattr(probe_requests, member.name) == member
