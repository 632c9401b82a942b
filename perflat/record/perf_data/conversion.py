"""From a perf.data file to a recording with its names."""

import os
import platform
import tempfile
from contextlib import ExitStack
from datetime import UTC, datetime
from typing import Any, BinaryIO

import numpy as np
import pandas as pd

from perflat.errors import PerflatError
from perflat.record.perf_data.caveats import caveats, has_switches
from perflat.record.perf_data.events import Event, EventFlag, candidates, check_readable
from perflat.record.perf_data.header import Header, read_header
from perflat.record.perf_data.refusals import damaged, unsupported
from perflat.record.perf_data.replay import Records, Totals, build_id_cache, replay
from perflat.record.perf_data.unpacking import drained, unpack
from perflat.recording import chunks, tables
from perflat.recording.file import Recording
from perflat.symbols.kernel import KALLSYMS
from perflat.symbols.naming import add_names

_USUAL_PERIOD_NS = 250_000
_MAX_PERIOD_NS = 100 * 10**9


def convert(file: BinaryIO, name: str, event: str | None, like_perf: bool) -> Recording:
    """`like_perf` is for perf's rule, by which the samples of idle CPUs count too."""
    with ExitStack() as stack:
        if not file.seekable():
            file = stack.enter_context(drained(file, name))
        header = read_header(file, name)
        written_ns = min(max(os.fstat(file.fileno()).st_mtime_ns, 0), 1 << 62)
        records, damaged_places = Records(file, header.data_offset, header.data_bytes, written_ns), []
        if header.is_piped or header.is_compressed or header.is_directory:
            unpacked = stack.enter_context(tempfile.TemporaryFile())
            damaged_places = unpack(file, header, unpacked, name)
            records = Records(unpacked, 0, unpacked.tell(), written_ns)
        shown, recording, totals = _replay_best(records, header, event, like_perf, name)

    if totals.intact_bytes < records.size_bytes:
        damaged_places.append(f"byte {records.offset + totals.intact_bytes:,}")
    if not len(recording.table(tables.SAMPLES)):
        raise _no_samples(header, totals, bool(damaged_places), event, name)
    if totals.is_system_wide:
        _postpone_exits(recording)
    warnings = caveats(header, shown, totals, damaged_places, like_perf)
    meta = _meta(header, shown[0], recording, written_ns, totals.is_system_wide)
    recording.add_document(
        chunks.META_TAG, meta | {"warnings": warnings, "lost_samples": min(totals.lost_records, 1 << 61)}
    )
    if not _kernel_is_at(totals.kernel_text_address):
        nodes = recording.table(tables.NODES)
        nodes["address"][nodes["type"] == tables.NodeType.KERNEL] = 0  # Here they would name other functions.
    add_names(recording)
    return recording


def _replay_best(
    records: Records, header: Header, wanted: str | None, like_perf: bool, name: str
) -> tuple[list[Event], Recording, Totals]:
    """Only a replay shows which events have samples, so the first choice may have to give way."""

    def attempt(events: list[Event]) -> tuple[list[Event], Recording, Totals]:
        check_readable(events[0], header.events, name)
        recording, totals = replay(records, header, events, like_perf or not events[0].counts_time, name)
        if totals.has_hardware_trace:
            raise unsupported(name, "hardware trace")
        return events, recording, totals

    choices = candidates(header.events, wanted, name) or [header.events]
    first = attempt(choices[0])
    counts = dict(zip(header.events, first[2].event_samples, strict=True))
    best = next((events for events in choices if any(counts[event] for event in events)), choices[0])
    return first if best is choices[0] else attempt(best)


def _no_samples(header: Header, totals: Totals, is_cut: bool, event: str | None, name: str) -> PerflatError:
    if totals.idle_samples:
        return PerflatError(f"{name} has samples of idle CPUs only. --model perf shows them.")
    if event is not None and any(totals.event_samples):
        return PerflatError(f"{name} holds no samples of {event}. Leave out --event, or record a longer run.")
    if is_cut or totals.malformed_records or totals.malformed_samples or not header.is_whole:
        return damaged(name, "no sample precedes the damage")
    return PerflatError(f"{name} holds no samples. Record a longer run, or raise the rate with -F.")


def _postpone_exits(recording: Recording) -> None:
    """A CPU's events go on sampling a thread after its exit record, while it frees its memory."""
    tasks = recording.table(tables.TASKS)
    seen = np.concatenate([recording.table(table)[["time_ns", "tid"]] for table in (tables.SAMPLES, tables.SWITCHES)])
    events = pd.DataFrame({"time_ns": tasks["time_ns"], "tid": tasks["tid"], "row": np.arange(len(tasks))})
    latest = pd.merge_asof(
        pd.DataFrame(seen).sort_values("time_ns"), events.sort_values("time_ns", kind="stable"), "time_ns", by="tid"
    )
    last_seen_ns = latest.groupby("row")["time_ns"].max()
    rows = last_seen_ns.index.to_numpy(np.int64)
    is_exit = tasks["event"][rows] == tables.TaskEvent.EXIT
    tasks["time_ns"][rows[is_exit]] = last_seen_ns.to_numpy()[is_exit]


def _period_ns(event: Event, recording: Recording) -> int:
    if event.flags & EventFlag.FREQUENCY:
        period_ns = 10**9 // max(event.period_or_frequency, 1)
    elif event.is_clock:
        period_ns = event.period_or_frequency
    else:  # A fixed count takes as long as is usual between two samples of one thread.
        samples = recording.table(tables.SAMPLES)
        order = np.argsort(samples["tid"], kind="stable")
        gaps_ns = np.diff(samples["time_ns"][order])[np.diff(samples["tid"][order]) == 0]
        period_ns = int(np.median(gaps_ns[gaps_ns > 0])) if gaps_ns.any() else _USUAL_PERIOD_NS
    return min(max(period_ns, 1), _MAX_PERIOD_NS)


def _meta(header: Header, event: Event, recording: Recording, written_ns: int, is_system_wide: bool) -> dict[str, Any]:
    words = header.perf_command
    is_of_command = "--" in words and not is_system_wide  # Otherwise a command only set the length.
    started_ns = max(written_ns - (recording.meta["end_ns"] - recording.meta["start_ns"]), 0)
    meta = {
        "origin": "perf.data",
        "backend": "perf",
        "complete": True,
        "command": words[words.index("--") + 1 :] if is_of_command else ["perf", *words[1:]],
        "host": header.host,
        "kernel": header.kernel,
        "machine": header.machine or platform.machine(),
        "started_at": datetime.fromtimestamp(started_ns / 1e9, UTC).isoformat(timespec="seconds"),
        "period_ns": _period_ns(event, recording),
        "counts_time": event.counts_time,
        "has_switches": has_switches(header),
        "build_id_cache": build_id_cache(),
    }
    if 0 < header.online_cpus <= header.possible_cpus < tables.NO_CPU:
        meta |= {"cpus": header.online_cpus, "possible_cpus": header.possible_cpus}
    return meta


def _kernel_is_at(text_address: int) -> bool:
    """The kernel moves with each boot, and a copied file's date does not tell which boot it is from."""
    try:
        with KALLSYMS.open("rb") as symbols:
            return any(int(line.split()[0], 16) == text_address for line in symbols if line.endswith(b" _text\n"))
    except OSError:
        return False
