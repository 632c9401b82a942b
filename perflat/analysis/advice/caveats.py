"""What a recording could not see, or what bent it, in words for the report's header.

People skip warnings that are always there. So each is weighed within the profile at hand, is given only where rows
are likely off by more than the margin of error, and says what to do.
"""

from collections.abc import Iterator

import numpy as np

from perflat.analysis.advice.late_reads import largest_excess
from perflat.analysis.advice.margin import SMALLEST_NOTABLE_SHARE, notable_share
from perflat.analysis.advice.polling import polling_caveats
from perflat.analysis.advice.shortage import AGAINST_STEAL, find_shortage
from perflat.analysis.core.columns import Mask
from perflat.analysis.core.intervals import without_overlap
from perflat.analysis.core.profile import Kind, Profile, State
from perflat.recording.capabilities import Capability
from perflat.recording.tables import InterpreterStatus

_LEAST_UNKNOWN_SHARE = 0.05  # It has a row of its own, so less misleads nobody.
_LEAST_STOLEN_SHARE = 0.05  # The loss is spread over the rows, so each moves by less.
_RUSAGE_SLACK_SHARE, _RUSAGE_SLACK_SECONDS = 0.05, 0.02


def caveats(profile: Profile) -> list[str]:
    found = [*dict.fromkeys(_interpreters(profile)), *_late_reads(profile), *polling_caveats(profile)]
    if not profile.recording.meta.get("complete") and profile.end_ns == profile.dependencies.window.end_ns:
        found.append(
            "The recording was interrupted, so it lacks the end of the run. "
            "To end one early, press Ctrl-C or give --duration."
        )
    found += [*_unobserved(profile), *_steal(profile), *_beyond_rusage(profile)]
    if shortage := find_shortage(profile):
        found.append(shortage.warning())
    return found


def _share(profile: Profile, rows: Mask) -> float:
    seconds = profile.charges.latency_seconds
    return float(seconds[rows].sum() / max(seconds.sum(), 1e-12))


def _interpreters(profile: Profile) -> Iterator[str]:
    for pid, version, status, is_replaced in profile.interpreters:
        if status == InterpreterStatus.READABLE:
            continue
        if _share(profile, _in_program_of(profile, pid, is_replaced)) <= SMALLEST_NOTABLE_SHARE:
            continue
        if status == InterpreterStatus.UNKNOWN_VERSION:
            name = f"Python {version >> 24}.{version >> 16 & 255}" if version else "Python"
            yield (
                f"This version or build of {name} is unknown to perflat, so it shows native frames only. "
                "CPython 3.9 to 3.15 give Python frames."
            )
        elif status == InterpreterStatus.MEMORY_DENIED:
            yield "A Python process's memory could not be read, so it shows native frames only. Run `perflat doctor`."


def _in_program_of(profile: Profile, pid: int, is_replaced: bool) -> Mask:
    """Per charge. A forked child has its parent's interpreter until it calls exec."""
    threads, charges = profile.threads, profile.charges
    is_own = threads.pid == pid
    until_ns = np.where(is_own, threads.exec_ns[is_own].max(initial=-1) if is_replaced else profile.end_ns, -1)
    for thread, creator in enumerate(threads.creator.tolist()):
        if creator >= 0 and not is_own[thread] and threads.start_ns[thread] < until_ns[creator]:
            until_ns[thread] = threads.exec_ns[thread] if threads.exec_ns[thread] >= 0 else profile.end_ns
    is_within: Mask = charges.instant_ns < until_ns[charges.thread]
    return is_within


def _late_reads(profile: Profile) -> Iterator[str]:
    if excess := largest_excess(profile, notable_share(profile)):
        yield (
            f"Python stacks were read late, so {excess.line} may have about {100 * excess.share:.0f} points too many. "
            "They belong to lines that ran just before. Leave a CPU free for perflat, or record as root."
        )


def _unobserved(profile: Profile) -> Iterator[str]:
    least_share, lost_share = notable_share(profile), _lost_share(profile)
    if lost_share > least_share:
        yield (
            f"The kernel dropped records, so {lost_share:.0%} of the wall clock is estimated. "
            "Raise `ulimit -l`, or lower the rate with -F."
        )
    if not profile.capabilities & (Capability.SWITCHES | Capability.THREAD_STATES):
        return  # Then all time off the CPUs is unknown, at any rate, and the recording's own warning says so.
    unknown_share = _share(profile, profile.charges.kind == Kind.UNKNOWN)
    if unknown_share - lost_share > max(least_share, _LEAST_UNKNOWN_SHARE):
        yield (
            f"{unknown_share:.0%} of the wall clock has no sample of its own, as in threads that live for less than "
            "a period. It is counted as kind `unknown`. A higher -F may show more."
        )


def _steal(profile: Profile) -> Iterator[str]:
    share = profile.stolen_seconds / max(profile.stolen_seconds + profile.timeline.cpu_seconds.sum(), 1e-12)
    if share * _share(profile, profile.charges.cpu_seconds > 0) > max(notable_share(profile), _LEAST_STOLEN_SHARE):
        yield (
            f"The hypervisor gave the CPUs to other machines for {share:.0%} of the time that threads ran (stolen). "
            f"That is in the latency of running code, and not in its CPU time. {AGAINST_STEAL}."
        )


def _beyond_rusage(profile: Profile) -> Iterator[str]:
    """getrusage leaves out children that nobody waited for, so it bounds only a single process."""
    counted_seconds, seconds = profile.recording.meta.get("rusage_cpu_seconds"), profile.charges.cpu_seconds.sum()
    if not counted_seconds or profile.scope or profile.model != "wall" or np.ptp(profile.threads.pid):
        return
    if seconds > counted_seconds * (1 + _RUSAGE_SLACK_SHARE) + _RUSAGE_SLACK_SECONDS:
        yield (
            f"Threads were on a CPU for {seconds:.2f} s, but getrusage counted {counted_seconds:.2f} s. The rest went "
            "to interrupts or to a hypervisor, and is spread over the rows. Measure again on a quiet machine."
        )


def _lost_share(profile: Profile) -> float:
    """A lost sample has no time. As many may be this profile's as it lacks for its CPU time."""
    meta, charges = profile.recording.meta, profile.charges
    on_cpu, share = charges.cpu_seconds > 0, 0.0
    if lost_count := meta.get("lost_samples"):
        due_count = max(profile.rates.periods_in(profile.timeline.cpu_seconds, profile.timeline.instant_ns).sum(), 1)
        share += np.clip(due_count - profile.sample_count, 0, lost_count) / due_count * _share(profile, on_cpu)
    if meta.get("lost_switches"):
        # While any thread's state is unknown, so is the number of CPUs that share the time.
        timeline = profile.timeline
        gaps = timeline.take((timeline.kind == Kind.UNKNOWN) & (timeline.state == State.BLOCKED))
        _, start_ns, end_ns = without_overlap(gaps.start_ns, gaps.end_ns)
        share += float((end_ns - start_ns).sum()) / max(profile.wall_seconds * 1e9, 1)
    return min(share, 1)
