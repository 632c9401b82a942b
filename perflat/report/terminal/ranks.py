"""The default report on several recordings: which rank holds the job up, and why."""

from collections.abc import Sequence

import numpy as np
from rich.console import Console

from perflat.analysis.compare.ranks import RankComparison, compare_ranks
from perflat.analysis.query.rows import Measure
from perflat.report.digest import Digest
from perflat.report.writing.output import format_duration, format_percent, print_heading, print_table, print_text

_MOST_RANKS = 16


def _verdict(comparison: RankComparison, titles: Sequence[str]) -> str:
    straggler, lead = comparison.straggler, format_duration(comparison.lead_seconds)
    if straggler is None:
        return f"No rank stands out: the busiest leads the others by {lead} of own time."
    text = f"The straggler is {titles[straggler]}, with {lead} more own time than the others."
    cause = next((row for row in comparison.differences if row.rank == straggler), None)
    if cause:
        text += f" Its largest excess is {format_duration(cause.excess_seconds)} in {cause.function}."
    return text


def _print_ranks(
    console: Console, digests: Sequence[Digest], comparison: RankComparison, titles: Sequence[str], measure: Measure
) -> None:
    order = np.argsort(-comparison.own_seconds, kind="stable").tolist()
    left_out = max(len(order) - _MOST_RANKS, 0)
    if left_out:
        del order[_MOST_RANKS // 2 : -_MOST_RANKS // 2]
    rows = []
    for rank in order:
        digest, peers = digests[rank], comparison.peer_seconds[rank]
        assert digest.rank_times
        times = digest.rank_times
        seconds = digest.wall_seconds, comparison.own_seconds[rank], times.runnable_seconds[measure], times.cpu_seconds
        host = str(digest.recording.meta.get("host", "-"))
        with_peers = f"{format_duration(peers)} {format_percent(peers, digest.wall_seconds):>6}"
        wall, own, runnable, cpu = map(format_duration, seconds)
        rows.append([titles[rank], host, wall, own, with_peers, runnable, cpu])
    print_heading(console, "Ranks, by own time")
    headers = ["Rank", "Host", "Wall", "Own", "With peers", "Runnable", "CPU"]
    styles = ["bold" if rank == comparison.straggler else "" for rank in order]
    print_table(console, headers, rows, name_columns=(0, 1), row_styles=styles)
    if left_out:
        print_text(console, f"The {left_out:,} ranks in the middle are left out.", "dim")
    peers_text = (
        "No known collective library was seen, so waits for a socket, a lock or a GPU, and spinning ones, count as "
        "time with peers."
        if comparison.peers_are_guessed
        else "Time with peers is in collectives, or waiting for a GPU."
    )
    print_text(console, f"{peers_text} Own time is the rest.", "dim")


def print_comparison(console: Console, digests: Sequence[Digest], measure: Measure) -> None:
    comparison = compare_ranks([each.rank_times for each in digests if each.rank_times], measure)
    titles = [f"rank {each.recording.meta['rank']}" for each in digests]
    print_heading(console, _verdict(comparison, titles))
    _print_ranks(console, digests, comparison, titles, measure)
    if not comparison.differences:
        return
    rows = [
        [
            f"+{format_duration(row.excess_seconds)}",
            titles[row.rank],
            format_duration(row.seconds),
            format_duration(row.others_seconds),
            row.function if row.detail == row.function else f"{row.function}, mostly in {row.detail}",
        ]
        for row in comparison.differences
    ]
    print_heading(console, "Differences in own time")
    print_table(console, ["Excess", "On", "There", "Others", "Function"], rows, name_columns=(1, 4))
    print_text(console, "Others is the median of the other ranks. `--sort rank,function` lists every row.", "dim")
