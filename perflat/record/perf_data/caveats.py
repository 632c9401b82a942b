"""What a converted perf.data file lacks, in words for the report's header."""

import platform
from collections.abc import Iterator

from perflat.record.perf_data.events import Event, EventFlag, listed
from perflat.record.perf_data.header import Header
from perflat.record.perf_data.replay import Totals, can_unwind


def has_switches(header: Header) -> bool:
    return any(event.flags & EventFlag.CONTEXT_SWITCH for event in header.events)


def caveats(
    header: Header, shown: list[Event], totals: Totals, damaged_places: list[str], like_perf: bool
) -> list[str]:
    return [
        *_about_weights(header, shown, totals, like_perf),
        *_about_samples(header, shown, totals),
        *_about_stacks(header, shown[0]),
        *_about_damage(header, totals, damaged_places),
    ]


def _names(events: list[Event]) -> str:
    return listed([event.name for event in events])


def _about_weights(header: Header, shown: list[Event], totals: Totals, like_perf: bool) -> Iterator[str]:
    if totals.is_system_wide and not like_perf and shown[0].counts_time:
        yield (
            "This is a system-wide recording, so each instant is shared among all the programs that ran in it. "
            "Time in which no CPU had work is a wait of `swapper`. --comms and --pid pick out a program."
        )
    if not shown[0].counts_time:
        yield (
            f"{_names(shown)} is no measure of time. Each row's percentage of CPU is its share of that event, by "
            "perf's rule, and the seconds are only those shares to scale. For times, use cycles or cpu-clock."
        )
    elif not has_switches(header):
        flags = "`perf record --latency`, or before perf 6.15 with --switch-events"
        yield (
            "This perf.data has no context switches, so it is a CPU profile, and its latency is only a guess from "
            f"the samples. Record with {'--switch-events' if totals.is_system_wide else flags}."
        )


def _about_samples(header: Header, shown: list[Event], totals: Totals) -> Iterator[str]:
    """Accounts for every sample that is not in the profile."""
    counts = zip(header.events, totals.event_samples, strict=True)
    others = {event: count for event, count in counts if count and event not in shown}
    by_event = listed([f"{event.name} ({count:,})" for event, count in others.items()])
    absent = {
        f"of other events, which --event shows: {by_event}": sum(others.values()),
        "of idle CPUs, which --model perf shows as swapper": totals.idle_samples,
        "of exited threads, which have no id": totals.threadless_samples,
        "damaged": totals.malformed_samples,
    }
    if absent_count := sum(absent.values()):
        count = sum(totals.event_samples) + totals.malformed_samples
        reasons = "; ".join(f"{number:,} {reason}" for reason, number in absent.items() if number)
        yield (
            f"This shows {count - absent_count:,} of the file's {count:,} samples, of {_names(shown)}. "
            f"Left out: {reasons}."
        )


def _about_stacks(header: Header, event: Event) -> Iterator[str]:
    if event.copies_stacks and not can_unwind(header):
        yield (
            f"The stacks that perf copied are {header.machine}'s, which cannot be unwound on {platform.machine()}, so "
            f"the profile is flat. For callers, open the file on {header.machine}, or record with --call-graph fp."
        )
    if event.has_lbr_stacks:
        yield "LBR keeps only the innermost 8 to 32 calls, so deeper stacks lack their outer callers."


def _about_damage(header: Header, totals: Totals, damaged_places: list[str]) -> Iterator[str]:
    if damaged_places:
        yield f"The file is cut or damaged at {listed(damaged_places)}. The records from there on are left out."
    if not header.is_whole:
        yield (
            "The file lacks part of perf's description of it, so some code may have no names. "
            "perf was killed, or the file was cut."
        )
    if totals.malformed_records:
        yield f"{totals.malformed_records:,} damaged records are left out."
    if totals.lost_records:
        yield (
            f"perf lost {totals.lost_records:,} records, so the times around them are estimated. "
            "Record with a larger -m, or a lower -F."
        )
