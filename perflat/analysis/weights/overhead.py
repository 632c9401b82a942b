"""Takes the adapters' own work out of the program's time. The header shows it as overhead."""

from perflat.analysis.core import adapters
from perflat.analysis.core.profile import Charges, Spans
from perflat.analysis.ingest.editing import StackEditor


def without_adapters(stacks: StackEditor, timeline: Spans, charges: Charges) -> Charges:
    """Their spans stay on the timeline, and lose their CPU time, as those in which the helper ran do."""
    tree, frames = stacks.tree, stacks.frames
    is_work = adapters.beneath(adapters.ENTRIES, tree, frames)
    is_periodic = adapters.beneath(adapters.PERIODIC_THREAD, tree, frames)
    if not (is_work | is_periodic).any():
        return charges
    timeline.cpu_seconds[(is_work | is_periodic)[timeline.stack]] = 0
    return charges.take(~(is_work[charges.stack] | (is_periodic[charges.stack] & (charges.cpu_seconds > 0))))
