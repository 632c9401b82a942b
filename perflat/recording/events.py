"""The records that the probes write from inside the profiled program. perflat/probes/ holds their twins.

A field that holds a text holds its 64-bit hash, or 0 for none. `read_texts` gives the texts.
"""

from collections import defaultdict
from enum import IntEnum

from perflat.recording.file import Recording
from perflat.recording.tables import table
from perflat.text import decode_name


class Event(IntEnum):
    """The kinds of EVENTS. In both kinds of end, `link` holds the call's FLOPs."""

    BEGIN_IN_LOOP = 1  # In an event loop. `subject` is the new call, `link` the call that it is inside, or 0.
    END_IN_LOOP = 2  # `subject` is the call, or 0 for the latest open one of that `name`.
    TASK_RESUME = 3  # The loop runs a task's next step, inside the call `subject`, or 0.
    TASK_SUSPEND = 4  # The step is over. Or, with a `subject`, that call goes on after one ended out of turn.
    BEGIN = 5  # Outside any event loop.
    END = 6  # It belongs to its thread's latest open BEGIN of the same `name`.


# The events of regions. No two processes share the id of a call.
EVENTS = table("EVNT", time_ns="<u8", subject="<u8", link="<u8", name="<u8", tid="<u4", spare=("u1", 3), kind="u1")
# A text comes in numbered pieces, and may come more than once.
TEXT_PIECES = table("PNAM", id="<u8", text=("u1", 53), length="u1", piece="u1", written="u1")


class OperatorKind(IntEnum):
    """The kinds of OPERATORS."""

    OPERATOR = 1
    PLACED_OPERATOR = 2  # Its duration is measured, and its start inferred from the order.
    RANGE = 3  # A range that the script named, such as torch's record_function. It is shown as a region.
    MEMORY = 4  # An instant at which `self_bytes` were allocated or freed outside any operator.
    GAP = 5  # Time that is neither in an operator nor known to be outside one. `name` says why.
    RUN = 6  # One run of a whole graph. `node` tells the graphs of a recording apart.


# Finished calls of a framework's operators, in no order. `node` is the place in the model's graph, if it has
# one. `self_bytes` is what the call allocated less what it freed, outside the operators that it called.
OPERATORS = table(
    "OPER", start_ns="<u8", end_ns="<u8", name="<u8", node="<u8", shapes="<u8", flops="<u8", self_bytes="<i8",
    tid="<u4", spare=("u1", 3), kind="u1",
)  # fmt: skip


def read_texts(recording: Recording) -> dict[int, str]:
    rows = recording.table(TEXT_PIECES)
    width = rows["text"].shape[1]
    letters = rows["text"].tobytes()
    pieces: defaultdict[int, dict[int, bytes]] = defaultdict(dict)
    for row, (text_id, length, piece) in enumerate(rows[["id", "length", "piece"]].tolist()):
        pieces[text_id][piece] = letters[row * width : row * width + min(length, width)]
    return {
        text_id: decode_name(b"".join(parts[piece] for piece in sorted(parts))) for text_id, parts in pieces.items()
    }
