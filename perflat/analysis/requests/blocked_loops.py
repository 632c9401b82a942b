"""The event loops that were blocked while they served requests. Those that arrive meanwhile wait unmarked."""

from typing import Any

import numpy as np

from perflat.analysis.core.columns import Ints, sum_by
from perflat.analysis.query.event_loops import blocked_loops
from perflat.analysis.requests.latency import RequestProfile


def blocked_loop_rows(followed: RequestProfile, rows: Ints) -> list[dict[str, Any]]:
    profile, requests, found = followed.profile, followed.requests.take(rows), []
    for loop in blocked_loops(profile):
        served = requests.take(requests.thread == loop.thread)
        if not len(served):
            continue
        seconds = sum_by(loop.frame, loop.spans.end_ns - loop.spans.start_ns, 0) / 1e9
        blamed = np.argsort(-seconds, kind="stable")[: np.count_nonzero(seconds)].tolist()
        causes = [(profile.frames[frame], float(seconds[frame])) for frame in blamed]
        found.append(
            {
                "pid": int(profile.threads.pid[loop.thread]),
                "tid": int(profile.threads.tid[loop.thread]),
                "loop_seconds": loop.loop_seconds,
                "blocked_seconds": loop.blocked_seconds,
                "requests": len(served),
                "unknown_arrivals": int(np.sum(~served.is_arrival_known)),
                "rows": [
                    {"function": frame.symbol, "file": frame.file, "line": frame.line, "seconds": time}
                    for frame, time in causes
                ],
            }
        )
    return found
