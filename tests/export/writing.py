"""Calls the writers on profiles that a test has made."""

import io
import json
from collections import defaultdict

from perflat.analysis.core.intervals import Window
from perflat.export import perfetto
from perflat.export.job import Rank


def job_of(*ranks):
    """Each rank is a list of its windows' profiles, the latest first."""

    def opener(windows):
        span = Window(windows[-1].start_ns, windows[0].end_ns)
        frames = [frame for profile in windows for frame in profile.frames]
        return lambda: Rank(windows[0].recording, span, frames, len(windows), windows)

    return list(map(opener, ranks))


def written(writer, job, *options):
    file = io.BytesIO()
    writer.write(job, file, *options)
    return file.getvalue()


def read_trace(text):
    """{track: [(name, start ms, end ms, *arguments)]} of a JSON trace, read in order of time as a viewer does."""
    titles, open_events, slices = {}, defaultdict(list), defaultdict(list)
    for event in sorted(json.loads(text)["traceEvents"], key=lambda event: event.get("ts", -1)):
        if event["name" if event["ph"] == "M" else "ph"] == "thread_name":
            titles[event["tid"]] = event["args"]["name"]
        elif event["ph"] == "B":
            open_events[event["tid"]].append(event)
        elif event["ph"] == "E":
            begin = open_events[event["tid"]].pop()
            row = begin["name"], begin["ts"] / 1e3, event["ts"] / 1e3, *begin["args"].values()
            slices[titles[event["tid"]]].append(row)
        elif event["ph"] == "C" and (steps := slices[event["name"]])[-1:] != [(event["args"]["value"],)]:
            steps += [(event["ts"] / 1e3,), (event["args"]["value"],)]
    assert not any(open_events.values())
    return {title: sorted(rows) if ":" in title else rows for title, rows in slices.items()}


def trace_slices(*ranks):
    """The threads' tracks of their JSON trace, and its warnings."""
    file = io.BytesIO()
    warnings = perfetto.write(job_of(*ranks), file, as_json=True)
    return {title: rows for title, rows in read_trace(file.getvalue()).items() if ":" in title}, warnings
