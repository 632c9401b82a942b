"""Has the helper replay a file's records as it would the kernel's own."""

import json
import os
import platform
import struct
import subprocess
from dataclasses import dataclass
from typing import BinaryIO, NamedTuple

from perflat.errors import PerflatError
from perflat.record.helper import HELPER_PATH, cannot_run_helper
from perflat.record.perf_data.events import Event, EventFlag
from perflat.record.perf_data.header import Header
from perflat.recording import chunks
from perflat.recording.file import Recording, parse_recording

# The structs of native/sources/replay/plan.h.
_PLAN_HEADER = struct.Struct("<QQQIIII??")
_PLAN_EVENT = struct.Struct("<QQQQQ??")
_PLAN_ID = struct.Struct("<QI")
_PLAN_BUILD_ID = struct.Struct("<20sI")


class Records(NamedTuple):
    """Where the plain records are: in the file itself, or in its unpacked copy."""

    file: BinaryIO
    offset: int
    size_bytes: int
    written_ns: int  # When perf finished the file, on the wall clock.


@dataclass
class Totals:
    """What the helper found. Every sample that it could read is in `event_samples`."""

    event_samples: list[int]  # In the order of the header's events.
    idle_samples: int  # Of the wanted events, and left out.
    threadless_samples: int  # Likewise.
    malformed_samples: int
    malformed_records: int  # Of other types.
    lost_records: int
    intact_bytes: int
    kernel_text_address: int
    is_system_wide: bool
    has_hardware_trace: bool


def build_id_cache() -> str:
    return os.path.expanduser("~/.debug")


def can_unwind(header: Header) -> bool:
    return header.machine in ("", platform.machine())


def replay(
    records: Records, header: Header, wanted: list[Event], like_perf: bool, name: str
) -> tuple[Recording, Totals]:
    with open(os.memfd_create("perflat"), "w+b") as converted, open(os.memfd_create("totals"), "w+b") as totals:
        converted.write(chunks.FILE_HEADER)
        converted.flush()
        descriptors = [records.file.fileno(), totals.fileno()]
        try:
            run = subprocess.run(
                [HELPER_PATH, "replay", *map(str, descriptors)],
                input=_plan(records, header, wanted, like_perf),
                stdout=converted,
                stderr=subprocess.PIPE,
                pass_fds=descriptors,
            )
        except OSError as error:
            raise cannot_run_helper(error) from None
        if run.returncode != 0:
            cause = run.stderr.decode(errors="replace").strip() or f"the helper ended with status {run.returncode}"
            raise PerflatError(f"Cannot convert {name}: {cause}. Check the file with `perf report --stats`.")
        converted.seek(0)
        totals.seek(0)
        return parse_recording(converted, name), Totals(**json.load(totals))


def _plan(records: Records, header: Header, wanted: list[Event], like_perf: bool) -> bytes:
    events = [
        _PLAN_EVENT.pack(
            event.sample_type,
            event.read_format,
            event.sample_regs_user,
            event.branch_sample_type,
            event.period_or_frequency,
            bool(event.flags & EventFlag.SAMPLE_ID_ALL),
            event in wanted,
        )
        for event in header.events
    ]
    owners = sorted((number, row) for row, event in enumerate(header.events) for number in event.ids)
    ids = [_PLAN_ID.pack(*owner) for owner in owners]
    text, build_ids = bytearray(os.fsencode(build_id_cache()) + b"\0"), []
    for path, build_id in sorted(header.build_ids.items()):
        build_ids.append(_PLAN_BUILD_ID.pack(build_id, len(text)))
        text += path + b"\0"
    counts = (len(events), len(ids), len(build_ids), len(text))
    head = _PLAN_HEADER.pack(
        records.offset, records.size_bytes, records.written_ns, *counts, like_perf, can_unwind(header)
    )
    return b"".join([head, *events, *ids, *build_ids, text])
