"""The verdict on a GPU, in words."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from perflat.analysis.advice.reading import WORTH_SAYING, Finding, Reading
from perflat.analysis.core.profile import Kind
from perflat.analysis.query.gpu import COMMUNICATION_BOUND, HOST_BOUND, GpuTables, verdicts
from perflat.analysis.query.stack_keys import NO_PYTHON
from perflat.recording.tables import Reason


def totals_of(devices: pd.DataFrame) -> dict[str, Any]:
    """The sums of all devices, with the verdict on those."""
    sums = devices.filter(like="_seconds").sum().to_frame().T
    verdict = verdicts(sums).iloc[0] if len(devices) else None
    return {"verdict": verdict, **{str(name): float(sums[name].iloc[0]) for name in sums.columns}}


def verdict_text(totals: Mapping[str, Any], idle: pd.DataFrame, operators: pd.DataFrame) -> str:
    span_seconds = max(totals["span_seconds"], 1e-12)
    busy, starved = totals["busy_seconds"] / span_seconds, totals["host_idle_seconds"] / span_seconds
    named = operators[~operators["op"].str.startswith("[") & (operators["share"] >= WORTH_SAYING)]
    text = (
        f"The work is {totals['verdict']}: from its first kernel to its last, the GPU is busy "
        f"{busy:.0%} of the time and idle {1 - busy:.0%}."
    )
    if totals["verdict"] == COMMUNICATION_BOUND:
        text += (
            f" For {totals['communication_seconds'] / span_seconds:.0%} it only communicates, which includes "
            "waiting for slower ranks."
        )
    elif totals["verdict"] != HOST_BOUND and len(named):
        text += f" The largest operator, {named['op'].iloc[0]}, has {named['share'].iloc[0]:.0%} of its time."
    if starved >= WORTH_SAYING:
        text += f" For {starved:.0%} it waits for the host's next launch"
        places = idle[idle["function"] != NO_PYTHON].groupby(["function", "line"])["idle_seconds"].sum()
        if len(places):
            function, line = places.index[int(places.argmax())]
            text += f", most of all ({places.max() / span_seconds:.0%}) in {function}" + f" ({line})" * bool(line)
        text += "."
    if (unexplained := totals["unexplained_seconds"] / span_seconds) >= WORTH_SAYING:
        text += (
            f" For {unexplained:.0%} launched work did not start, which may change the verdict: the recording may "
            "lack kernels, or another process may share the GPU."
        )
    return text


def gpu_verdict(reading: Reading) -> Iterator[Finding]:
    """It is always said, and comes first if the GPU was in use for most of the run."""
    profile, charges = reading.profile, reading.charges
    if not len(profile.gpu.work) or profile.scope:
        return
    tables = GpuTables(profile)
    totals = totals_of(tables.devices)
    text = verdict_text(totals, tables.view("idle"), tables.view("op"))
    share = float(np.ptp(np.append(profile.gpu.work.start_ns, profile.gpu.work.end_ns))) / 1e9
    rows = (charges.kind == Kind.GPU) | (charges.reason == Reason.GPU)
    yield Finding(max(share / max(profile.wall_seconds, 1e-12), WORTH_SAYING), f"{text} See `perflat gpu`.", rows)
