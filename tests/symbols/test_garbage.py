"""Whatever a file holds, naming it ends with a name for every location."""

import random
import re

import pytest

from perflat.recording.tables import NodeType
from perflat.symbols.source_lines import source_lines
from tests.harness import WORKLOADS
from tests.symbols.recordings import names_of, output, recording_of

ROUNDS = 60


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    path = tmp_path_factory.mktemp("garbage") / "loops"
    output("cc", "-O1", "-g1", "-pthread", WORKLOADS / "loops.c", "-o", path)
    data = path.read_bytes()
    listed = re.findall(r"\] (\S+) +\w+ +\w{16} (\w+) (\w+)", output("readelf", "-SW", path))
    parts = {name: range(int(start, 16), int(start, 16) + int(size, 16)) for name, start, size in listed}
    parts["headers"] = range(4, 800)
    parts["section headers"] = range(int.from_bytes(data[40:48], "little"), len(data))
    return data, parts


@pytest.mark.parametrize(
    "damaged",
    [
        ["headers"],
        ["section headers"],
        [".symtab", ".strtab", ".dynsym", ".rela.plt", ".plt"],
        [".eh_frame_hdr", ".eh_frame", ".symtab"],
        [".text", ".debug_line", ".debug_info", ".debug_aranges"],
    ],
    ids=lambda parts: parts[0],
)
def test_a_damaged_file_is_survived(program, tmp_path, damaged):
    intact, parts = program
    for seed in range(ROUNDS):
        chance = random.Random(seed)
        data = bytearray(intact)
        for _ in range(chance.choice([1, 10, 100])):
            position, size = chance.choice(parts[chance.choice(damaged)]), chance.choice([1, 4, 8])
            data[position : position + size] = chance.choice([chance.randbytes(size), b"\xff" * size, bytes(size)])
        (tmp_path / "damaged").write_bytes(data if seed % 10 else data[: chance.randrange(len(data))])
        offsets = [*chance.sample(parts[".text"], 30), *chance.sample(parts[".plt"], 3), 0, 2**64 - 1]
        recording = recording_of(tmp_path / "damaged", offsets, NodeType(seed % 2))
        assert all(names_of(recording)), seed
        if seed % 6 == 0:
            assert all(source_lines(recording)), seed
