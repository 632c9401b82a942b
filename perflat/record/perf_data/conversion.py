"""Converts what Linux perf recorded. The helper replays its records as it would the kernel's own."""

import os
import platform
import re
import struct
import subprocess
from datetime import UTC, datetime
from typing import Any, BinaryIO

import numpy as np

from perflat.errors import PerflatError
from perflat.record.helper import HELPER_PATH, cannot_run_helper
from perflat.record.perf_data.header import Event, EventFlag, Header, damaged, read_header, unsupported
from perflat.recording import chunks, tables
from perflat.recording.file import Recording, parse_recording
from perflat.symbols import add_names
from perflat.symbols.kernel import KALLSYMS
from perflat.text import decode_argument

_TYPE_HARDWARE, _TYPE_SOFTWARE = 0, 1
_CYCLES_CONFIGS, _CLOCK_CONFIGS, _DUMMY_CONFIG = (0, 9), (0, 1), 9
_CYCLES_NAME = re.compile(r"(\w+/)?(cpu[-_])?cycles([/:].*)?")
_SAMPLE_IP_TID_TIME, _SAMPLE_READ = 0b111, 1 << 4
_BRANCH_CALL_STACK = 1 << 11
_USUAL_PERIOD_NS = 250_000
_MAX_PERIOD_NS = 100 * 10**9

# The structs of native/sources/replay/plan.h.
_PLAN_HEADER = struct.Struct("<QQQIIII")
_PLAN_EVENT = struct.Struct("<QQQQQ??")
_PLAN_ID = struct.Struct("<QI")
_PLAN_BUILD_ID = struct.Struct("<20sI")


def convert(path: str | os.PathLike[str]) -> Recording:
    name = decode_argument(os.fspath(path))
    if os.path.isdir(path):
        raise unsupported(name, "directory")
    with open(path, "rb") as file:
        header = read_header(file, name)
        if header.machine and header.machine != platform.machine():
            raise PerflatError(
                f"{name} is from another architecture ({header.machine}), whose stacks perflat cannot "
                f"read on {platform.machine()}. Open it on the machine that recorded it."
            )
        events = _time_events(header, name)
        written_ns = min(max(os.fstat(file.fileno()).st_mtime_ns, 0), 1 << 62)
        recording = _replay(file, name, _plan(header, events, written_ns))

    totals = recording.meta.pop("replay")
    if totals["unsupported"]:
        raise unsupported(name, totals["unsupported"])
    if not len(recording.table(tables.SAMPLES)):
        if totals["intact_bytes"] < header.data_bytes or totals["malformed_records"] or not header.is_whole:
            raise damaged(name, "no sample precedes the damage")
        raise PerflatError(f"{name} holds no samples. Record a longer run, or raise the rate with -F.")
    meta = _meta(header, events[0], recording, written_ns)
    meta["warnings"] = _warnings(header, events, totals, meta["has_switches"])
    recording.add_document(chunks.META_TAG, meta)
    if not _kernel_is_at(totals["kernel_text_address"]):
        nodes = recording.table(tables.NODES)
        nodes["address"][nodes["type"] == tables.NodeType.KERNEL] = 0  # Here they would name other functions.
    add_names(recording)
    return recording


def _is_clock(event: Event) -> bool:
    return event.type == _TYPE_SOFTWARE and event.config in _CLOCK_CONFIGS


def _counts_time(event: Event) -> bool:
    # With two sorts of core, the config's upper half or the event's type says which.
    is_cycles = event.type == _TYPE_HARDWARE and event.config & 0xFFFFFFFF in _CYCLES_CONFIGS
    return _is_clock(event) or is_cycles or bool(_CYCLES_NAME.fullmatch(event.name))


def _sampling_events(header: Header) -> list[Event]:
    return [event for event in header.events if (event.type, event.config) != (_TYPE_SOFTWARE, _DUMMY_CONFIG)]


def _names(events: list[Event]) -> str:
    return ", ".join(event.name or f"event {event.type}:{event.config:#x}" for event in events[:5])


def _time_events(header: Header, name: str) -> list[Event]:
    """The first event that measures time, and its twins on the processor's other sorts of core."""
    candidates = [event for event in header.events if _counts_time(event)]
    if not candidates:
        raise PerflatError(
            f"{name} samples {_names(_sampling_events(header)) or 'no event'}, which is no measure of time. "
            "Record with -e cycles or -e cpu-clock."
        )
    first = candidates[0]
    for variant, applies in {
        "group read": any(event.sample_type & _SAMPLE_READ for event in header.events),
        "untimed": ~first.sample_type & _SAMPLE_IP_TID_TIME or not first.flags & EventFlag.SAMPLE_ID_ALL,
        "overwrite": first.flags & EventFlag.WRITE_BACKWARD,
        "deferred": first.flags & EventFlag.DEFER_CALLCHAIN,
        "lbr": first.branch_sample_type & _BRANCH_CALL_STACK,
    }.items():
        if applies:
            raise unsupported(name, variant)
    by_core: dict[str, Event] = {}
    for event in candidates:
        core, _, rest = event.name.partition("/")
        if event is first or (rest and rest == first.name.partition("/")[2]):
            by_core.setdefault(core, event)
    return list(by_core.values())


def _build_id_cache() -> str:
    return os.path.expanduser("~/.debug")


def _plan(header: Header, wanted: list[Event], written_ns: int) -> bytes:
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
    text, build_ids = bytearray(os.fsencode(_build_id_cache()) + b"\0"), []
    for path, build_id in sorted(header.build_ids.items()):
        build_ids.append(_PLAN_BUILD_ID.pack(build_id, len(text)))
        text += path + b"\0"
    counts = (len(events), len(ids), len(build_ids), len(text))
    head = _PLAN_HEADER.pack(header.data_offset, header.data_bytes, written_ns, *counts)
    return b"".join([head, *events, *ids, *build_ids, text])


def _replay(file: BinaryIO, name: str, plan: bytes) -> Recording:
    with open(os.memfd_create("perflat"), "w+b") as converted:
        converted.write(chunks.FILE_HEADER)
        converted.flush()
        try:
            run = subprocess.run(
                [HELPER_PATH, "replay", str(file.fileno())],
                input=plan,
                stdout=converted,
                stderr=subprocess.PIPE,
                pass_fds=[file.fileno()],
            )
        except OSError as error:
            raise cannot_run_helper(error) from None
        if run.returncode != 0:
            cause = run.stderr.decode(errors="replace").strip() or f"the helper ended with status {run.returncode}"
            raise PerflatError(f"Cannot convert {name}: {cause}. Check the file with `perf report --stats`.")
        converted.seek(0)
        return parse_recording(converted, name)


def _period_ns(event: Event, recording: Recording) -> int:
    if event.flags & EventFlag.FREQUENCY:
        period_ns = 10**9 // max(event.period_or_frequency, 1)
    elif _is_clock(event):
        period_ns = event.period_or_frequency
    else:  # A fixed number of cycles takes as long as is usual between two samples of one thread.
        samples = recording.table(tables.SAMPLES)
        order = np.argsort(samples["tid"], kind="stable")
        gaps_ns = np.diff(samples["time_ns"][order])[np.diff(samples["tid"][order]) == 0]
        period_ns = int(np.median(gaps_ns)) if len(gaps_ns) else _USUAL_PERIOD_NS
    return min(max(period_ns, 1), _MAX_PERIOD_NS)


def _meta(header: Header, event: Event, recording: Recording, written_ns: int) -> dict[str, Any]:
    words = header.perf_command
    started_ns = max(written_ns - (recording.meta["end_ns"] - recording.meta["start_ns"]), 0)
    meta = {
        "origin": "perf.data",
        "backend": "perf",
        "complete": True,
        "command": words[words.index("--") + 1 :] if "--" in words else ["perf", *words[1:]],
        "host": header.host,
        "kernel": header.kernel,
        "machine": platform.machine(),
        "started_at": datetime.fromtimestamp(started_ns / 1e9, UTC).isoformat(timespec="seconds"),
        "period_ns": _period_ns(event, recording),
        "has_switches": any(event.flags & EventFlag.CONTEXT_SWITCH for event in header.events),
        "build_id_cache": _build_id_cache(),
    }
    if 0 < header.online_cpus <= header.possible_cpus < tables.NO_CPU:
        meta |= {"cpus": header.online_cpus, "possible_cpus": header.possible_cpus}
    return meta


def _warnings(header: Header, used: list[Event], totals: dict[str, Any], has_switches: bool) -> list[str]:
    found = []
    if not has_switches:
        found.append(
            "This perf.data has no context switches, so it is a CPU profile, and its latency is only a "
            "guess from the samples. Record with `perf record --latency`, or before perf 6.15 with "
            "--switch-events."
        )
    if totals["intact_bytes"] < header.data_bytes:
        found.append(
            f"The file is cut or damaged at byte {header.data_offset + totals['intact_bytes']:,}. "
            "The records from there on are left out."
        )
    if not header.is_whole:
        found.append(
            "The file lacks part of the description that perf writes last, so some code may have no names. "
            "perf was killed, or the file was cut."
        )
    if totals["malformed_records"]:
        found.append(f"{totals['malformed_records']:,} damaged records are left out.")
    if totals["lost_records"]:
        found.append(
            f"perf lost {totals['lost_records']:,} records, so the times around them are estimated. "
            "Record with a larger -m, or a lower -F."
        )
    if ignored := [event for event in _sampling_events(header) if event not in used]:
        found.append(f"Only {_names(used)} is shown. The samples of {_names(ignored)} are left out.")
    return found


def _kernel_is_at(text_address: int) -> bool:
    """The kernel moves with each boot, and a copied file's date does not tell which boot it is from."""
    try:
        with KALLSYMS.open("rb") as symbols:
            return any(int(line.split()[0], 16) == text_address for line in symbols if line.endswith(b" _text\n"))
    except OSError:
        return False
