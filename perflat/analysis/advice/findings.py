"""The few things about a profile that are most worth saying in words."""

from collections.abc import Iterator

import numpy as np

from perflat.analysis.advice.shortage import find_shortage
from perflat.analysis.core.columns import Mask, sum_by
from perflat.analysis.core.profile import FrameType, Kind, Profile
from perflat.analysis.core.tree import ROOT
from perflat.analysis.query.stack_keys import frame_lines, own_nodes, python_nodes
from perflat.analysis.query.thread_times import imbalance_seconds
from perflat.recording.tables import Reason

MOST_FINDINGS = 3
_WORTH_SAYING = 0.1
_FEWEST_PERIODS = 20
_WORTH_NAMING = 0.01
_WAITING_FOR = {
    Reason.SLEEP: "Sleeping",
    Reason.FILE: "Waiting for files",
    Reason.SOCKET: "Waiting for sockets",
    Reason.PIPE: "Waiting for pipes",
    Reason.CHILD: "Waiting for child processes",
    Reason.LOCK: "Waiting for locks or other threads",
    Reason.GPU: "Waiting for the GPU",
}
Finding = tuple[float, str]


def findings(profile: Profile) -> list[str]:
    if profile.charges.latency_seconds.sum() < _FEWEST_PERIODS * profile.period_ns / 1e9:
        return []
    reader = _Reader(profile)
    found = [*reader.serial_work(), *reader.waits(), *reader.lack_of_cpus(), *reader.wasted_threads()]
    ranked = sorted((finding for finding in found if finding[0] >= _WORTH_SAYING), key=lambda finding: -finding[0])
    return [text for _, text in ranked[:MOST_FINDINGS]]


class _Reader:
    def __init__(self, profile: Profile) -> None:
        self._profile, self._charges = profile, profile.charges
        self._total_seconds = float(self._charges.latency_seconds.sum())
        self._lines = frame_lines(profile)
        tree = profile.tree
        own = own_nodes(profile)
        self._blamed = np.where(own != ROOT, own, python_nodes(profile))
        is_import = [frame.file.startswith("<frozen importlib") for frame in profile.frames]
        self._in_import = (tree.innermost(tree.per_node(np.array(is_import, bool))) != ROOT)[self._charges.stack]

    def _share(self, rows: Mask) -> float:
        return float(self._charges.latency_seconds[rows].sum()) / self._total_seconds

    def _cpu_share(self, rows: Mask) -> float:
        return float(self._charges.cpu_seconds[rows].sum() / max(self._charges.cpu_seconds.sum(), 1e-12))

    def _where(self, rows: Mask) -> str:
        """Names the line of the user's own code with the most of this latency, or else the function."""
        profile = self._profile
        stack = self._charges.stack[rows]
        is_marker = profile.tree.per_node(np.array([frame.type == FrameType.MARKER for frame in profile.frames], bool))
        node = np.where(self._blamed[stack] != ROOT, self._blamed[stack], profile.tree.innermost(~is_marker)[stack])
        seconds = sum_by(profile.tree.frame[node] + 1, self._charges.latency_seconds[rows], 2)[1:]
        top = int(seconds.argmax())
        if seconds[top] < _WORTH_NAMING * self._total_seconds:
            return ""
        frame = profile.frames[top]
        place = self._lines[top] if frame.type == FrameType.PYTHON else frame.dso
        if seconds[top] > 0.95 * self._charges.latency_seconds[rows].sum():
            return f" It is in {frame.symbol} ({place})."
        return f" The largest part, {seconds[top] / self._total_seconds:.0%}, is in {frame.symbol} ({place})."

    def _about(self, subject: str, rows: Mask, compare_cpu: bool = False) -> Iterator[Finding]:
        share, cpu = self._share(rows), ""
        if share < _WORTH_SAYING:
            return
        if compare_cpu and share - self._cpu_share(rows) >= 0.05:
            cpu = f" but {self._cpu_share(rows):.0%} of the CPU"
        yield share, f"{subject} is {share:.0%} of the wall clock{cpu}.{self._where(rows)}"

    def serial_work(self) -> Iterator[Finding]:
        kind, is_serial = self._charges.kind, self._charges.parallelism == 1
        # Imports have their own cure, so they get their own finding where they matter.
        apart = self._in_import & (self._share(self._in_import) >= 2 * _WORTH_SAYING)
        yield from self._about("Importing modules", apart)
        rest = " outside imports" if apart.any() else ""
        yield from self._about(f"Serial Python{rest}", (kind == Kind.PYTHON) & is_serial & ~apart, True)
        yield from self._about(f"Native code on one core{rest}", (kind == Kind.NATIVE) & is_serial & ~apart, True)
        yield from self._about(f"Time in the kernel{rest}", (kind == Kind.KERNEL) & ~apart)
        parallel = np.isin(kind, [Kind.PYTHON, Kind.NATIVE]) & (self._charges.parallelism > 1)
        for share, text in self._about("Work that already runs on several cores", parallel):
            yield share / 3, text

    def waits(self) -> Iterator[Finding]:
        charges = self._charges
        is_wait = charges.kind == Kind.WAIT
        for reason, subject in _WAITING_FOR.items():
            yield from self._about(subject, is_wait & (charges.reason == reason))
        yield from self._about("Waiting", is_wait & ~np.isin(charges.reason, list(_WAITING_FOR)))

    def lack_of_cpus(self) -> Iterator[Finding]:
        profile, held_up = self._profile, self._charges.kind == Kind.RUNNABLE
        shortage = find_shortage(profile)
        if shortage is None:
            return
        text = f"Threads lacked a CPU, which cost {shortage.share:.0%} of the wall clock, because {shortage.cause}."
        if (share := self._share(held_up)) >= 0.01:
            text += f" No work was done for {share:.0%} of the wall clock (runnable).{self._where(held_up)}"
        yield max(shortage.share, _WORTH_SAYING) + share, text

    def wasted_threads(self) -> Iterator[Finding]:
        profile, timeline = self._profile, self._profile.timeline
        wall_ns = max(profile.wall_seconds * 1e9, 1)
        gil_share = float((timeline.end_ns - timeline.start_ns)[timeline.kind == Kind.GIL].sum() / wall_ns)
        yield (
            min(gil_share, 1) / 2,
            f"On average {gil_share:.1f} threads wait for the GIL, so threads do not speed this Python up. "
            "Processes or a free-threaded build may.",
        )
        imbalance = float(imbalance_seconds(profile).max(initial=0) * 1e9 / wall_ns)
        yield (
            imbalance / 2,
            f"For {imbalance:.0%} of the wall clock a caller spins while a worker finishes: the work is unevenly "
            "split (imbalance).",
        )
        spin = self._cpu_share(self._charges.kind == Kind.SPIN)
        yield (
            spin / 2,
            f"Spinning is {spin:.0%} of the CPU time and does no work. Turning it off frees CPUs for other "
            "programs, but may not make this one faster.",
        )
