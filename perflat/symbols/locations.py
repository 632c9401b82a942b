"""The distinct code addresses of a recording, and how its stacks use them."""

import numpy as np

from perflat.recording.file import Recording, Records
from perflat.recording.tables import LOCATIONS, NODES, NodeType

_BLOCK_ROWS = 1 << 20


def distinct_locations(recording: Recording) -> tuple[Records, Records]:
    """New LOCATIONS rows, sorted by owner, and each node's row among them, or -1."""
    nodes = recording.table(NODES)
    code = np.flatnonzero(nodes["type"] <= NodeType.KERNEL)
    code = code[np.lexsort([nodes[field][code] for field in ("address", "type", "owner")])]
    is_first = np.zeros(len(code), bool)
    is_first[:1] = True
    for field in ("address", "type", "owner"):
        values = nodes[field][code]
        is_first[1:] |= values[1:] != values[:-1]

    locations = np.zeros(np.count_nonzero(is_first), LOCATIONS.dtype)
    for field in ("address", "type", "owner"):
        locations[field] = nodes[field][code[is_first]]
    node_location = np.full(len(nodes), -1, np.int32)
    node_location[code] = np.cumsum(is_first) - 1
    return locations, node_location


def rows_by_module(locations: Records) -> dict[int, Records]:
    """The rows of each module id's native locations."""
    native = np.flatnonzero(locations["type"] != NodeType.KERNEL)
    native = native[np.argsort(locations["owner"][native], kind="stable")]
    owners, firsts = np.unique(locations["owner"][native], return_index=True)
    return dict(zip(owners.tolist(), np.split(native, firsts[1:]), strict=False))


def lookup_addresses(locations: Records) -> list[int]:
    """A return address may lie in the next function, or the next line. The call is one byte before."""
    is_return = (locations["type"] == NodeType.NATIVE_RETURN) & (locations["address"] > 0)
    addresses: list[int] = (locations["address"] - is_return.astype(np.uint64)).tolist()
    return addresses


def location_rows(nodes: Records, locations: Records) -> Records:
    """Each node's row of LOCATIONS, or -1."""
    rows = np.full(len(nodes), -1, np.int32)
    if len(locations) == 0:
        return rows
    # Ranks make one integer key of a 64-bit address, a 32-bit owner and a type.
    addresses, address_rank = np.unique(locations["address"], return_inverse=True)
    keys = _key(address_rank, locations)
    order = np.argsort(keys)
    for start in range(0, len(nodes), _BLOCK_ROWS):
        block = nodes[start : start + _BLOCK_ROWS]
        rank = np.searchsorted(addresses, block["address"]).clip(max=len(addresses) - 1)
        key = _key(rank, block)
        row = order[np.searchsorted(keys[order], key).clip(max=len(keys) - 1)]
        is_found = (keys[row] == key) & (addresses[rank] == block["address"])
        rows[start : start + _BLOCK_ROWS] = np.where(is_found, row, -1)
    return rows


def _key(address_rank: Records, rows: Records) -> Records:
    return np.asarray(address_rank.astype(np.int64) << 35 | rows["owner"].astype(np.int64) << 3 | rows["type"] & 7)
