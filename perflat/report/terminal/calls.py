"""What the tables of regions and of operators say of critical time."""

import pandas as pd

from perflat.analysis.advice.margin import notable_share
from perflat.analysis.advice.path_trust import PathTrust
from perflat.report.call_sums import Backdrop
from perflat.report.writing.output import format_duration
from perflat.report.writing.wide_table import Column

CRITICAL_NOTE = " Critical is the part of the total that held the run up."


def critical_columns(run: Backdrop, rows: pd.DataFrame) -> list[Column]:
    """The column, if some row is notably off the critical path. In a server, most calls are, and that means nothing."""
    is_off = rows["total_seconds"] - rows["critical_seconds"] > notable_share(run.detail) * run.wall_seconds
    is_shown = is_off.any() and not PathTrust(run.detail).says_little
    return [Column("Critical", "critical_seconds", format_duration)] if is_shown else []
