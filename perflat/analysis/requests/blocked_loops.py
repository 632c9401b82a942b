"""The event loops that were blocked while they served requests. Those that arrive meanwhile wait unmarked."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from perflat.analysis.core.columns import Ints, sum_by
from perflat.analysis.core.profile import Frame, Profile
from perflat.analysis.query.event_loops import FEWEST_BLOCKS, event_loops
from perflat.analysis.requests.whole_run import RunRequests


@dataclass
class _Loop:
    loop_seconds: float = 0
    block_count: int = 0
    first_blocked_ns: int = -1
    blocked_ns: Counter[Frame] = field(default_factory=Counter)


class LoopSums:
    def __init__(self) -> None:
        self._loops: defaultdict[int, _Loop] = defaultdict(_Loop)

    def add(self, profile: Profile) -> None:
        """The latest window comes first."""
        for found in event_loops(profile):
            loop, spans = self._loops[found.thread], found.spans
            loop.loop_seconds += found.loop_seconds
            if len(spans):
                goes_on = spans.end_ns[-1] == loop.first_blocked_ns
                loop.block_count += found.block_count - int(goes_on)
                loop.first_blocked_ns = int(spans.start_ns[0])
                blocked_ns = sum_by(found.frame, spans.end_ns - spans.start_ns, 0)
                for frame in np.flatnonzero(blocked_ns).tolist():
                    loop.blocked_ns[profile.frames[frame]] += int(blocked_ns[frame])

    def rows(self, run: RunRequests, rows: Ints) -> list[dict[str, Any]]:
        """Of those that served these requests, the longest blocked first."""
        began_on, is_unknown = run.requests.thread[rows], ~run.requests.is_arrival_known[rows]
        found: list[dict[str, Any]] = [
            {
                "pid": int(run.threads.pid[thread]),
                "tid": int(run.threads.tid[thread]),
                "loop_seconds": loop.loop_seconds,
                "blocked_seconds": loop.blocked_ns.total() / 1e9,
                "requests": int(served.sum()),
                "unknown_arrivals": int(np.sum(served & is_unknown)),
                "rows": [
                    {"function": frame.symbol, "file": frame.file, "line": frame.line, "seconds": time_ns / 1e9}
                    for frame, time_ns in loop.blocked_ns.most_common()
                ],
            }
            for thread, loop in sorted(self._loops.items())
            if loop.block_count >= FEWEST_BLOCKS and (served := began_on == thread).any()
        ]
        return sorted(found, key=lambda row: -row["blocked_seconds"])
