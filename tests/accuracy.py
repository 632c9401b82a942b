"""How accuracy is counted: inclusive latency against the same run's stopwatch, in points."""

import psutil

from perflat.analysis.core.profile import Kind
from perflat.loading import load_profile


class StealMeter:
    """What a hypervisor takes from the busy CPUs from now on, as the kernel counts it."""

    def __init__(self):
        self.start = psutil.cpu_times()

    def kept_share(self):
        now = psutil.cpu_times()
        used = sum(getattr(now, state) - getattr(self.start, state) for state in ("user", "nice", "system"))
        return used / (used + now.steal - self.start.steal)


def inclusive_seconds(rows, field="latency_seconds"):
    """Per plain function name, from the JSON rows of `report --children --sort function`."""
    seconds = {}
    for row in rows:
        name = row["function"].rpartition(".")[2]
        # Methods of one name, such as torch's many `forward`s, run inside the function that was timed.
        seconds[name] = max(seconds.get(name, 0.0), row[field])
    return seconds


def errors_in_points(rows, truth, field="latency_seconds"):
    seconds = inclusive_seconds(rows, field)
    total = sum(truth.values())
    return {name: 100 * (seconds.get(name, 0.0) - expected) / total for name, expected in truth.items()}


def assert_near_cpu_time(seconds, clocks, rel):
    """`clocks` are as `stopwatch.burn` returns them. They differ only by stolen time, which is hard to place."""
    assert (1 - rel) * min(clocks) <= seconds <= (1 + rel) * max(clocks)


def observed_cpu_seconds(profile):
    """Without the charge that makes up the difference to getrusage, so that this can be held against it."""
    charges = profile.charges
    return charges.cpu_seconds[(charges.kind != Kind.UNKNOWN) | (charges.instant_ns < profile.end_ns)].sum()


def assert_matches_stopwatch(perflat, truth, points=3):
    """Check the folder's recording, and both invariants with it."""
    errors = errors_in_points(perflat.json("report", "--children", "--sort", "function")["rows"], truth)
    assert max(map(abs, errors.values())) <= points, errors
    report = perflat.json("report", "--sort", "kind")
    assert abs(sum(row["latency_seconds"] for row in report["rows"]) / report["wall_seconds"] - 1) <= 1e-6
    profile = load_profile(perflat.folder / "perflat.data")
    seconds, counted_seconds = observed_cpu_seconds(profile), profile.recording.meta["rusage_cpu_seconds"]
    # getrusage also has the exec and the end of each exit. It lacks children that nobody waited for.
    assert seconds >= 0.85 * counted_seconds - 0.05
    assert seconds <= 1.05 * counted_seconds + 0.02 or len(set(profile.threads.pid)) > 1
