"""What the object of each wait says about its end: whether it timed out, and who could have ended it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from perflat.analysis.core.columns import Floats, Ints, Mask, lookup
from perflat.analysis.core.waits import Waits
from perflat.analysis.ingest.observed import Observed
from perflat.recording import tables
from perflat.recording.file import Records
from perflat.recording.tables import Reason, WaitFlag

_ARMING_NS = 50_000  # From a timer's start to its thread's leaving the CPU.
_GIL_TIMEOUT_NS = 5_000_000  # Python's default, for recordings without objects.
_ALIKE_RATIO = 4  # An unread wait is on the same object as a read one only if their lengths are this near.

# The odds that no recorded thread ended a wait, against those of a thread that ran all through it.
_IF_IT_MAY_BE_OUTSIDE = 1.0
_IF_UNREAD_LOCK = 0.2  # It may have had a timeout.
_IF_BORROWED = 0.05
_IF_ONLY_THREADS_CAN = 0.001


@dataclass
class WaitObjects:
    """The first columns have a row for each wait."""

    is_own: Mask  # Its own object was read, as opposed to a similar wait's or none.
    has_timed_out: Mask
    is_outside: Mask  # No recorded thread can end it.
    may_be_outside: Mask
    odds_of_nobody: Floats
    futex: Ints  # Its address, or 0.
    peers: Ints  # A group of `groups`, or 0.
    is_for_peers_only: Mask
    is_private: Mask  # Only its own process can end it.
    groups: Records  # The recording's PEERS.

    def has_peer(self, rows: Ints, pid: Ints) -> Mask:
        members = self.groups["group"].astype(np.int64) << 32 | self.groups["pid"]
        return np.isin(self.peers[rows] << 32 | pid, members)


def read_objects(observed: Observed, waits: Waits, resumed_ns: Ints, resolution_ns: Ints) -> WaitObjects:
    """A wait that was too short to be read borrows the object, and the length of the timeout, with its stack."""
    records = observed.recording.table(tables.WAIT_OBJECTS)
    read_ns = lookup(observed.samples.time_ns, waits.sample, 0)
    is_read = (waits.sample >= 0) & (np.maximum(read_ns, observed.window.start_ns) >= waits.start_ns)
    is_read &= read_ns <= resumed_ns
    reads = np.flatnonzero(is_read)
    wait_of_sample = np.full(len(observed.samples), -1, np.int32)
    wait_of_sample[waits.sample[reads]] = reads
    lender = np.where(is_read, np.arange(len(waits)), lookup(wait_of_sample, waits.sample, -1))
    length_ns = resumed_ns - waits.start_ns
    is_alike = (lender >= 0) & (length_ns * _ALIKE_RATIO >= length_ns[lender])
    is_alike &= length_ns <= length_ns[lender] * _ALIKE_RATIO

    own_record = np.full(len(waits), -1)
    own_record[reads] = _record_of(records, observed.threads.tid[waits.thread[reads]], read_ns[reads])
    record = np.where(is_alike, own_record[lender], -1)
    is_known, flags = record >= 0, lookup(records["flags"], record, 0)
    peers = lookup(records["peers"], record, 0).astype(np.int64)
    timeout_ns = np.minimum(lookup(records["timeout_ns"], record, 0), 1 << 62).astype(np.int64)

    def has(flag: WaitFlag) -> Mask:
        return np.asarray(flags & flag != 0)

    timeout_ns -= waits.start_ns[lender] * has(WaitFlag.UNTIL_DEADLINE)
    # A deadline of its own is exact. A duration counts from a start that is known less well. Scans blur the end too.
    early_ns = np.where(is_read & has(WaitFlag.UNTIL_DEADLINE), 0, _ARMING_NS) + resolution_ns * 3 // 2
    if observed.begins_midway:
        early_ns += observed.rates.surely_read_ns(read_ns) * (waits.start_ns <= observed.window.start_ns)
    has_timed_out = has(WaitFlag.FOR_DURATION | WaitFlag.UNTIL_DEADLINE) & (length_ns >= timeout_ns - early_ns)
    # A sleep's deadline may be unknown, or differ from the last one's.
    has_timed_out |= (waits.reason == Reason.SLEEP) & is_alike & ~(is_read & is_known)
    # Without switches, its edges are too rough to show that a signal cut one short.
    has_timed_out |= (waits.reason == Reason.SLEEP) & (resolution_ns > 0)
    has_timed_out |= (waits.reason == Reason.GIL) & is_alike & ~is_known & (length_ns >= _GIL_TIMEOUT_NS)

    is_outside = has(WaitFlag.OUTSIDE) & ~has(WaitFlag.UNLISTED) & (peers == 0)
    is_outside |= ~is_known & is_alike & np.isin(waits.reason, [Reason.FILE, Reason.GPU])
    is_outside |= (waits.sample < 0) & (resolution_ns > 0)  # Nothing is known of it, not even its edges.
    may_be_outside = np.where(
        is_known, has(WaitFlag.OUTSIDE), is_alike & np.isin(waits.reason, [Reason.SOCKET, Reason.OTHER])
    )
    odds = np.select(
        [may_be_outside, ~is_known, ~is_read],
        [_IF_IT_MAY_BE_OUTSIDE, _IF_UNREAD_LOCK, _IF_BORROWED],
        _IF_ONLY_THREADS_CAN,
    )
    return WaitObjects(
        is_own=is_read & is_known,
        has_timed_out=has_timed_out,
        is_outside=is_outside,
        may_be_outside=may_be_outside,
        odds_of_nobody=odds,
        futex=lookup(records["futex"], record, 0).astype(np.int64),
        peers=peers,
        is_for_peers_only=(peers != 0) & ~has(WaitFlag.UNLISTED),
        is_private=has(WaitFlag.PRIVATE_FUTEX) | is_alike & (waits.reason == Reason.GIL),
        groups=observed.recording.table(tables.PEERS),
    )


def _record_of(records: Records, tid: Ints, read_ns: Ints) -> Ints:
    """The row of WAIT_OBJECTS for each read, or -1."""
    known = pd.MultiIndex.from_arrays([records["tid"].astype(np.int64), records["time_ns"].astype(np.int64)])
    rows = np.flatnonzero(~known.duplicated())
    return lookup(rows, known[rows].get_indexer(pd.MultiIndex.from_arrays([tid, read_ns])), -1)
