"""The Evidence flags of a file's locations."""

from perflat.recording.file import Recording, Records
from perflat.recording.tables import Evidence, NodeType
from perflat.symbols.binary import Binary
from perflat.symbols.symbol_table import Function


class Stacks:
    def __init__(self, recording: Recording, locations: Records, node_location: Records) -> None:
        self.locations = locations


def hint_evidence(machine: str, before: bytes, code: bytes) -> int:
    return Evidence.AT_PAUSE if before.endswith(b"\xf3\x90") or code.startswith(b"\xf3\x90") else 0


def file_evidence(
    binary: Binary, stacks: Stacks, rows: Records, addresses: list[int], functions: list[Function]
) -> list[int]:
    read = binary.elf.read_memory
    return [
        hint_evidence("", read(address - 8, 8), read(address, 8)) if node_type == NodeType.NATIVE else 0
        for address, node_type in zip(addresses, stacks.locations["type"][rows].tolist(), strict=True)
    ]
