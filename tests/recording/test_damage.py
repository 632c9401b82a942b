"""A file that is no whole recording opens up to the damage with a warning, or is refused clearly."""

import io
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest

from perflat.analysis.build import build_profile
from perflat.analysis.query.rows import tabulate
from perflat.errors import PerflatError
from perflat.recording import chunks, tables
from perflat.recording.file import parse_recording
from perflat.report.selection import select
from perflat.report.terminal.views import View, print_report
from perflat.report.writing.output import make_console

VERSION_1 = Path(__file__).with_name("version-1.data")


def opened(content):
    """The warnings, or None for a refusal. Any other exception fails the test."""
    try:
        profile = build_profile(parse_recording(io.BytesIO(content), "damaged.data"))
        print_report(make_console(io.StringIO()), select(profile), View())
    except PerflatError:
        return None
    assert profile.charges.latency_seconds.sum() == pytest.approx(profile.wall_seconds, rel=1e-6, abs=1e-9)
    return profile.warnings


def chunks_of(content):
    return list(chunks.read_chunks(io.BytesIO(content[len(chunks.FILE_HEADER) :])))


def joined(parts):
    encoded = (piece for tag, size, payload in parts for piece in chunks.encode_chunks(tag, size, payload))
    return chunks.FILE_HEADER + b"".join(encoded)


def test_a_recording_of_format_version_1_opens_whole():
    with VERSION_1.open("rb") as file:
        profile = build_profile(parse_recording(file, "version-1.data"))
    rows = tabulate(profile, ["function"], children=True).set_index("function")["latency_seconds"]
    assert profile.warnings == []
    assert rows[["compute", "back_off"]].tolist() == pytest.approx([0.0448, 0.0301], abs=0.002)


def test_its_regions_and_requests_open_too(perflat):
    (region,), (request,) = (perflat.json(command, VERSION_1)["rows"] for command in ("regions", "requests"))
    assert (region["region"], region["total_seconds"]) == ("work", pytest.approx(0.074688606))
    assert (request["name"], request["latency_seconds"]) == ("job", pytest.approx(0.075136575))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"#!/bin/sh\necho this is something else\n", "not a perflat recording"),
        (chunks.MAGIC + struct.pack("<II", chunks.FORMAT_VERSION + 1, 0), "newer format version"),
        (chunks.FILE_HEADER, "ends before the first sample"),
        (None, "does not exist"),
    ],
)
def test_one_clear_message(perflat, content, message):
    if content is not None:
        (perflat.folder / "perflat.data").write_bytes(content)
    (line,) = perflat.refusal("report").splitlines()
    assert message in line


def test_a_cut_at_any_byte_keeps_the_whole_chunks_before_it():
    content = VERSION_1.read_bytes()
    ends = [len(chunks.FILE_HEADER), *(chunk.end_offset for chunk in chunks_of(content))]
    assert ends[-1] == len(content)
    for size in range(ends[0], len(content), 7):
        recording = parse_recording(io.BytesIO(content[:size]), "cut.data")
        assert recording.intact_bytes == max(end for end in ends if end <= size)
        assert bool(recording.warnings) == (size not in ends)
    for size in [*range(ends[0]), *(end + 3 for end in ends[:-1])]:
        assert opened(content[:size]) != []


@pytest.mark.parametrize("seed", range(15))
def test_flipped_bytes_are_noticed(seed):
    content, rng = bytearray(VERSION_1.read_bytes()), np.random.default_rng(seed)
    content[rng.integers(len(chunks.FILE_HEADER), len(content))] ^= 1 << rng.integers(8)
    assert opened(bytes(content)) != []


@pytest.mark.parametrize("seed", range(40))
def test_garbage_under_a_right_checksum_gives_no_traceback(seed):
    rng = np.random.default_rng(seed)
    parts = [(chunk.tag, chunk.record_bytes, bytearray(chunk.payload)) for chunk in chunks_of(VERSION_1.read_bytes())]
    for _ in range(rng.integers(1, 12)):
        _, record_bytes, payload = parts[rng.integers(len(parts))]
        if record_bytes:
            payload[rng.integers(len(payload))] = rng.choice([0, 1, 128, 255, rng.integers(256)])
    warnings = opened(joined(parts))
    assert warnings is None or all(isinstance(warning, str) for warning in warnings)


@pytest.mark.parametrize("value", ["null", '"x"', "-1", "1e400", "[[]]", "{}"])
@pytest.mark.parametrize("key", ["period_ns", "start_ns", "root_pid", "command", "lost_samples", "rank", "cpu_quota"])
def test_metadata_of_the_wrong_type_is_refused_or_ignored(key, value):
    extra = joined([(chunks.META_TAG, 0, f'{{"{key}": {value}}}'.encode())])[len(chunks.FILE_HEADER) :]
    assert opened(VERSION_1.read_bytes() + extra) in (None, [])


def test_a_chunk_cannot_ask_for_much_memory():
    bomb = zlib.compress(bytes(chunks.MAX_CHUNK_BYTES + 1))
    for raw_bytes in (16, 2**32 - 1):
        fields = struct.pack("<4sHHII", tables.TEXT.tag, 1, 1, len(bomb), raw_bytes)
        content = chunks.FILE_HEADER + fields + struct.pack("<I", zlib.crc32(fields + bomb)) + bomb
        assert len(parse_recording(io.BytesIO(content), "bomb.data").table(tables.TEXT)) == 0
