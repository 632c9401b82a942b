"""What a recording could not see, or what bent it, in words for the report's header."""

import numpy as np

from perflat.analysis.core.profile import Charges, Kind
from perflat.analysis.ingest.observed import Observed
from perflat.recording import tables
from perflat.recording.tables import InterpreterStatus, SampleFlag, Source

_NOTABLE_SHARE = 0.05
_NOTABLE_LATE_SHARE = 0.02


def caveats(observed: Observed, charges: Charges) -> list[str]:
    meta = observed.recording.meta
    found = [*_interpreters(observed), *_late_reads(observed)]
    if meta.get("backend") == "poll":
        found.append(
            "The poll backend sees no native functions, kernel time or very short processes. Code that runs "
            "without the GIL counts as native, and spin is an estimate. `perflat doctor` says how to get the "
            "full backend."
        )
    if meta.get("lost_samples") or meta.get("lost_switches"):
        found.append(
            f"The kernel dropped {meta.get('lost_samples', 0)} samples and {meta.get('lost_switches', 0)} switch "
            "records, so those moments are estimated. Raise `ulimit -l`, or lower the rate with -F."
        )
    if not meta.get("complete"):
        found.append("The recording was interrupted, so it lacks the end of the run.")
    unknown = charges.latency_seconds[charges.kind == Kind.UNKNOWN].sum()
    if unknown > _NOTABLE_SHARE * charges.latency_seconds.sum():
        found.append(
            f"{unknown / charges.latency_seconds.sum():.0%} of the wall clock has no sample of its own, as in "
            "threads that live for less than a period. It is counted as kind `unknown`. A higher -F may show more."
        )
    return found


def _interpreters(observed: Observed) -> list[str]:
    found = []
    for _, _, version, status in observed.recording.table(tables.INTERPRETERS).tolist():
        if status == InterpreterStatus.UNKNOWN_VERSION:
            name = f"Python {version >> 24}.{version >> 16 & 255}" if version else "Python"
            found.append(
                f"This version or build of {name} is unknown to perflat, so it shows native frames only. "
                "CPython 3.9 to 3.15 give Python frames."
            )
        elif status == InterpreterStatus.MEMORY_DENIED:
            found.append(
                "A Python process's memory could not be read, so it shows native frames only. Run `perflat doctor`."
            )
    return list(dict.fromkeys(found))


def _late_reads(observed: Observed) -> list[str]:
    flags = observed.samples.flags[observed.samples.source == Source.TIMER]
    late = np.count_nonzero(flags & SampleFlag.LATE)
    if late <= max(_NOTABLE_LATE_SHARE * len(flags), 5):
        return []
    return [f"{late / len(flags):.0%} of the Python stacks were read late, and may be those of a moment later."]
