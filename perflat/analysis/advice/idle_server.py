"""The verdict that a server had nothing to do, where its waits would otherwise look like a fault."""

import re
from collections.abc import Iterator

import numpy as np

from perflat.analysis.advice.reading import Finding, Reading
from perflat.analysis.core.columns import Mask, group_rows, sum_by
from perflat.analysis.core.intervals import Coverage
from perflat.analysis.core.profile import Frame, FrameType, Kind, State
from perflat.analysis.core.tree import ROOT
from perflat.analysis.query.stack_keys import marked_nodes, python_nodes
from perflat.recording.tables import Reason

_ACCEPTS = re.compile(r"(.*[._])?accept4?")
_SERVES = re.compile(
    r".*/(socketserver\.py .*serve_forever|asyncio/base_events\.py .*serve_forever|uvicorn/server\.py .*main_loop"
    r"|grpc/_server\.py .*(_serve|wait_for_termination)|gunicorn/(arbiter\.py .*sleep|workers/sync\.py .*wait)"
    r"|aiohttp/web\.py _run_app|gevent/baseserver\.py .*serve_forever)"
)
# From these, an idle server's threads wait for a job, a signal or one another.
_PARKS = re.compile(r".*/(threading|queue|selectors|concurrent/futures/\w+|multiprocessing/\w+)\.py")
# A main thread that waits in these is after a result. multiprocessing's own listeners serve no clients.
_AWAITS_RESULT = re.compile(r".*/(queue|concurrent/futures/\w+|multiprocessing/\w+)\.py")
_ONLY_WAIT_SHARE = 0.9
_MOSTLY = 0.5


def _serves(frame: Frame) -> bool:
    is_code = frame.type in (FrameType.PYTHON, FrameType.NATIVE)
    return is_code and bool(_ACCEPTS.fullmatch(frame.symbol) or _SERVES.fullmatch(f"{frame.file} {frame.symbol}"))


def idle_server(reading: Reading) -> Iterator[Finding]:
    """It is idle while a thread waits for clients, and all others are parked."""
    profile, charges, places = reading.profile, reading.charges, reading.places
    tree, spans = profile.tree, profile.timeline
    server, line = tree.innermost(marked_nodes(profile, _serves)), python_nodes(profile)
    server[places.beneath(lambda frame: frame.file.endswith("/multiprocessing/connection.py"))] = ROOT
    if not server.any():
        return
    parks = marked_nodes(profile, lambda frame: _PARKS.fullmatch(frame.file))[line] | (line == ROOT)
    # Beneath the server's loop, a handler may wait for something else.
    listens = (server != ROOT) & (tree.depth[server] >= tree.depth[tree.innermost(places.is_own)])
    listens &= (
        parks | (tree.depth[server] >= tree.depth[line]) | marked_nodes(profile, lambda f: f.symbol == "sleep")[line]
    )
    is_blocked = (spans.state == State.BLOCKED) & (spans.kind == Kind.WAIT)
    listening = is_blocked & listens[spans.stack]
    # A lock that the program's own line waits for may be a deadlock.
    is_parked = is_blocked & np.where(parks[spans.stack], True, (spans.reason == Reason.SLEEP) & _is_only_wait(reading))
    is_parked &= ~_is_for_client(reading, server != ROOT) | listening
    is_first_thread = (profile.threads.pid == profile.threads.tid) & (profile.threads.creator < 0)
    awaits_result = places.beneath(lambda frame: _AWAITS_RESULT.fullmatch(frame.file))
    is_parked &= ~(is_first_thread[spans.thread] & awaits_result[spans.stack])
    busy = ~(listening | is_parked) & (spans.state != State.SPINNING)

    rows = np.flatnonzero(charges.kind == Kind.WAIT)
    start_ns, end_ns = charges.start_ns[rows], charges.end_ns[rows]
    either_ns, busy_ns = (
        Coverage(spans.start_ns[part], spans.end_ns[part]).within(start_ns, end_ns) for part in (listening | busy, busy)
    )
    idle_part = np.zeros(len(charges))
    idle_part[rows] = (either_ns - busy_ns) / np.maximum(end_ns - start_ns, 1)
    share = float((charges.latency_seconds * idle_part).sum() / max(charges.latency_seconds.sum(), 1e-12))
    if share > 0:
        nodes = np.where(places.is_own[places.blamed], places.blamed, server)[spans.stack[listening]]
        frame = int(places.by_frame(nodes, (spans.end_ns - spans.start_ns)[listening] / 1e9).argmax())
        yield Finding(
            share,
            f"The server is idle for {share:.0%} of the wall clock: it waits for clients in {places.title(frame)}."
            + " To see what slows it, record it under load." * (share > _MOSTLY),
            idle_part > _MOSTLY,
        )


def _is_only_wait(reading: Reading) -> Mask:
    """Per span: whether its thread spends nearly all of its waiting on that stack."""
    spans = reading.profile.timeline
    waited_ns = (spans.end_ns - spans.start_ns) * (spans.kind == Kind.WAIT) * 1.0
    site, example = group_rows(spans.thread, spans.stack)
    of_thread = sum_by(spans.thread, waited_ns, len(reading.profile.threads))
    found: Mask = sum_by(site, waited_ns, len(example))[site] >= _ONLY_WAIT_SHARE * of_thread[spans.thread]
    return found


def _is_for_client(reading: Reading, beneath_server: Mask) -> Mask:
    """Per span: whether it is in a handler, beneath the server's loop or in a thread that was started for a client."""
    handles = reading.places.beneath(lambda frame: frame.symbol.endswith(("finish_request", "_WorkItem.run")))
    found: Mask = (handles | beneath_server)[reading.profile.timeline.stack]
    return found
