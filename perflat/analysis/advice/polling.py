"""What a report must say of the time that was polled, where no instruction was seen."""

from collections.abc import Iterator

import numpy as np

from perflat.analysis.advice.margin import notable_share
from perflat.analysis.core.columns import Mask, lookup, sum_by
from perflat.analysis.core.profile import Charges, Kind, Profile
from perflat.recording.capabilities import Capability
from perflat.recording.tables import PollCause, Source

_CAUSES = {
    PollCause.NOT_LOADED: "its program cannot take perflat's library, as a static or set-user-ID one cannot",
    PollCause.OWN_HANDLER: "its program has its own use for SIGURG, as Go has",
    PollCause.BLOCKS_SIGNAL: "its threads block SIGURG",
    PollCause.SMALL_STACK: "its threads have small alternate signal stacks",
    PollCause.SECCOMP: "its program set a seccomp filter",
    PollCause.NO_TIMER: "its threads could not be given a timer",
    PollCause.SILENT: "its threads got no signal: they run between ticks, or keep the signal from perflat",
    PollCause.IO_URING: "its program waits in io_uring, which the signal could interrupt",
}


def _is_polled(profile: Profile, charges: Charges) -> Mask:
    is_polled: Mask = lookup(profile.samples.source == Source.POLLED, charges.sample, False)
    is_polled &= charges.kind != Kind.RUNNABLE
    return is_polled


def may_be_spin(profile: Profile, charges: Charges) -> Mask:
    """Native code beside other threads. A pool that spins while its caller works alone looks just the same."""
    is_doubtful: Mask = _is_polled(profile, charges) & (charges.kind == Kind.NATIVE) & (charges.parallelism > 1)
    return is_doubtful


def polling_caveats(profile: Profile) -> Iterator[str]:
    charges = profile.charges
    is_polled, total_seconds = _is_polled(profile, charges), max(charges.latency_seconds.sum(), 1e-12)
    polled_share = charges.cpu_seconds[is_polled].sum() / max(charges.cpu_seconds.sum(), total_seconds)
    if not profile.capabilities & (Capability.INSTRUCTION_ADDRESSES | Capability.EXACT_STACKS):
        yield (
            "The poll backend sees no native functions, kernel time or very short processes. Code that runs "
            "without the GIL counts as native, and spin is an estimate. `perflat doctor` says how to get the "
            "full backend."
        )
    elif polled_share > notable_share(profile):
        cause = np.minimum(profile.samples.subject[charges.sample[is_polled]], max(PollCause) + 1)
        commonest = int(sum_by(cause, charges.cpu_seconds[is_polled], 1).argmax())
        why = dict[int, str](_CAUSES.items()).get(commonest, "it could not be sampled safely")
        yield (
            f"{charges.cpu_seconds[is_polled].sum() / charges.cpu_seconds.sum():.0%} of the CPU time was polled, "
            f"because {why}. It has no native functions, and its spin is an estimate. `perflat doctor` says how to "
            "get the perf backend."
        )
    if (share := charges.latency_seconds[may_be_spin(profile, charges)].sum() / total_seconds) > notable_share(profile):
        yield (
            f"For {share:.0%} of the wall clock, several threads ran and some were in native code. Polling cannot tell "
            "whether those work or spin, so spin may be higher than shown, and cores lower."
        )
