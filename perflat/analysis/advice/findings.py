"""The few things about a profile that are most worth saying in words.

They go by critical time, unless the path says little about the program. A verdict, which names a cause, comes before
a plain share, and replaces one that is about the same time.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from perflat.analysis.advice.causes import causes
from perflat.analysis.advice.gpu import gpu_verdict
from perflat.analysis.advice.idle_server import idle_server
from perflat.analysis.advice.overlap import earlier_work, harmless_work, waiting_loops
from perflat.analysis.advice.polling import may_be_spin
from perflat.analysis.advice.reading import WORTH_SAYING, Finding, Reading
from perflat.analysis.advice.shortage import find_shortage
from perflat.analysis.advice.turns import blocked_event_loop, gil_held_seconds, gil_waits, pool_callbacks
from perflat.analysis.core.columns import Mask, sum_by
from perflat.analysis.core.occupancy import Occupancy
from perflat.analysis.core.profile import Kind, Profile
from perflat.analysis.core.waits import SLIGHT_SHARE
from perflat.analysis.query.thread_times import imbalance_seconds
from perflat.recording.capabilities import Capability
from perflat.recording.tables import Reason

MOST_FINDINGS = 3
_FEWEST_PERIODS = 20
_WAITING_FOR = {
    Reason.SLEEP: "Sleeping",
    Reason.FILE: "Waiting for files",
    Reason.SOCKET: "Waiting for sockets",
    Reason.PIPE: "Waiting for pipes",
    Reason.CHILD: "Waiting for child processes",
    Reason.LOCK: "Waiting for locks or other threads",
    Reason.GPU: "Waiting for the GPU",
}


def findings(profile: Profile) -> list[str]:
    if profile.charges.latency_seconds.sum() < _FEWEST_PERIODS * profile.mean_period_ns / 1e9:
        return []
    reading = Reading(profile)
    held_seconds = gil_held_seconds(reading)
    for_gil = _ranked(pool_callbacks(reading)) or _ranked(gil_waits(reading, held_seconds))
    verdicts = [*for_gil, *waiting_loops(reading), *earlier_work(reading), *blocked_event_loop(reading)]
    named = [*gpu_verdict(reading), *causes(reading), *_ranked(idle_server(reading))]
    slight = [finding for finding in named if finding.share < WORTH_SAYING]
    has_cause = np.zeros(len(profile.charges), bool)
    for finding in named:
        has_cause |= False if finding.rows is None else finding.rows
    is_gil_named = bool(for_gil) or reading.share(has_cause & (profile.charges.kind == Kind.GIL)) > SLIGHT_SHARE
    shares = [*_work(reading, has_cause), *_waits(reading), *_lack_of_cpus(reading), *_waste(reading, is_gil_named)]
    kept: list[Finding] = []
    explained = np.zeros(len(profile.charges), bool)
    for finding in (*_ranked([*named, *verdicts]), *_ranked(shares), *slight):
        is_new = finding.rows is None or 2 * reading.share(finding.rows & explained) <= reading.share(finding.rows)
        if is_new or any(finding is cause for cause in named):
            kept.append(finding)
            if finding.rows is not None:
                explained |= finding.rows
    # What delays nothing is said last, but is always said: it is what other profilers put first.
    harmless = list(harmless_work(reading, held_seconds > SLIGHT_SHARE**2 * reading.total_seconds))
    # A verdict on a small part must not push out the largest share.
    leading = sorted(kept, key=lambda finding: -finding.share)[:1]
    kept = [finding for finding in kept if finding is not leading[0]][: MOST_FINDINGS - len(harmless) - 1]
    return [finding.text for finding in (*leading, *kept, *harmless)]


def _ranked(found: Iterable[Finding]) -> list[Finding]:
    return sorted((finding for finding in found if finding.share >= WORTH_SAYING), key=lambda finding: -finding.share)


def _about(reading: Reading, subject: str, rows: Mask, compare_cpu: bool = False) -> Iterator[Finding]:
    share, cpu = reading.share(rows), ""
    if share < WORTH_SAYING:
        return
    if compare_cpu and share - reading.cpu_share(rows) >= 0.05:
        cpu = f" but {reading.cpu_share(rows):.0%} of the CPU"
    yield Finding(share, f"{subject} is {reading.in_words(share)}{cpu}.{reading.where(rows)}", rows)


def _is_serial(reading: Reading) -> Mask:
    """Work is no less serial for a bystander on another CPU."""
    charges = reading.charges
    busy = reading.is_bystander & (charges.parallelism > 0) & (charges.kind != Kind.SPIN)
    level = charges.parallelism
    if busy.any():
        bystanders = Occupancy(reading.profile.dependencies.window, charges.start_ns[busy], charges.end_ns[busy])
        level = level - bystanders.level_at((charges.start_ns + charges.end_ns) // 2)
    is_serial: Mask = (level <= 1) & (charges.parallelism > 0) & ~reading.is_bystander
    return is_serial


def _work(reading: Reading, apart: Mask) -> Iterator[Finding]:
    kind, is_serial = reading.charges.kind, _is_serial(reading)
    for subject, rows, compare_cpu in (
        ("Serial Python", (kind == Kind.PYTHON) & is_serial, True),
        ("Native code on one core", (kind == Kind.NATIVE) & is_serial, True),
        ("Time in the kernel", kind == Kind.KERNEL, False),
    ):
        rest = ", apart from that," * (reading.share(rows & apart) >= 0.01)
        yield from _about(reading, subject + rest, rows & ~apart, compare_cpu)
    parallel = np.isin(kind, [Kind.PYTHON, Kind.NATIVE]) & (reading.charges.parallelism > 1) & ~is_serial & ~apart
    is_doubtful = may_be_spin(reading.profile, reading.charges)
    for subject, rows in (
        ("Work that already runs on several cores", parallel & ~is_doubtful),
        ("Native code on several threads, of which some may only spin,", parallel & is_doubtful),
    ):
        for finding in _about(reading, subject, rows):
            yield finding._replace(share=finding.share / 3)


def _waits(reading: Reading) -> Iterator[Finding]:
    is_wait, reason = (reading.charges.kind == Kind.WAIT) & ~reading.trust.parked(), reading.charges.reason
    for wanted, subject in _WAITING_FOR.items():
        yield from _about(reading, subject, is_wait & (reason == wanted))
    yield from _about(reading, "Waiting", is_wait & ~np.isin(reason, list(_WAITING_FOR)))


def _lack_of_cpus(reading: Reading) -> Iterator[Finding]:
    shortage, held_up = find_shortage(reading.profile), reading.charges.kind == Kind.RUNNABLE
    if shortage is None:
        return
    text = f"Threads lacked a CPU, which cost {shortage.share:.0%} of the wall clock, because {shortage.cause}."
    if (share := reading.share(held_up)) >= 0.01:
        text += f" The run waited for one for {share:.0%} of the wall clock (runnable).{reading.where(held_up)}"
    yield Finding(max(shortage.share, WORTH_SAYING, share), text)


def _python_beside_the_busiest_seconds(reading: Reading) -> float:
    """What could run at the same time without the GIL. A thread that only passes data on has next to none."""
    charges, process = reading.charges, reading.profile.threads.process
    seconds = sum_by(charges.thread, charges.cpu_seconds * (charges.kind == Kind.PYTHON), len(process))
    busiest = np.zeros(len(process))
    np.maximum.at(busiest, process, seconds)
    return float(seconds.sum() - busiest.sum())


def _waste(reading: Reading, is_gil_named: bool) -> Iterator[Finding]:
    profile, timeline, counts = reading.profile, reading.profile.timeline, reading.threads_that_count()
    wall_ns = max(profile.wall_seconds * 1e9, 1)
    if not is_gil_named:
        waiting = (timeline.kind == Kind.GIL) & counts[timeline.thread]
        gil_share = float((timeline.end_ns - timeline.start_ns)[waiting].sum() / wall_ns)
        yield Finding(
            min(min(gil_share, 1) / 2, _python_beside_the_busiest_seconds(reading) * 1e9 / wall_ns),
            f"On average {gil_share:.1f} threads wait for the GIL, so threads do not speed this Python up. "
            "Processes or a free-threaded build may.",
        )
    imbalance = float(imbalance_seconds(profile)[counts].max(initial=0) * 1e9 / wall_ns)
    yield Finding(
        imbalance / 2,
        f"For {imbalance:.0%} of the wall clock a caller spins while a worker finishes: the work is unevenly "
        "split (imbalance).",
    )
    if Capability.EXACT_STACKS in profile.capabilities:  # There spin is assumed, and not seen.
        return
    spin = reading.cpu_share(reading.charges.kind == Kind.SPIN)
    yield Finding(
        spin / 2,
        f"Spinning is {spin:.0%} of the CPU time and does no work. Turning it off frees CPUs for other "
        "programs, but may not make this one faster.",
    )
