"""Compact chunks, the index of their times, and what `record` reads back."""

import io
import subprocess
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from perflat.analysis.build import build_profile
from perflat.recording import chunks, events, request_events, tables
from perflat.recording.deltas import decode_deltas
from perflat.recording.file import parse_recording, read_recording
from perflat.recording.skim import SkimmedRecording
from tests.recording.writer import HELPERS_TABLES, build_writer, writers_input

VERSIONS = [Path(__file__).with_name(f"version-{number}.data") for number in range(1, chunks.FORMAT_VERSION + 1)]


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """Gives rows to the helper's writer, and returns the file."""
    program = build_writer(tmp_path_factory.mktemp("writer"))

    def write(given):
        result = subprocess.run([program], input=writers_input(given.items()), capture_output=True, check=True)
        return chunks.FILE_HEADER + result.stdout

    return write


def busy_switches(count=100_000):
    """64 CPUs that each switch 2,000 times a second, among 2,000 threads."""
    rng, rows = np.random.default_rng(0), np.zeros(count, tables.SWITCHES.dtype)
    rows["time_ns"] = (1 << 42) + np.cumsum(np.where(np.arange(count) % 2, rng.exponential(5e5, count), 2000))
    rows["tid"] = np.repeat(rng.integers(3_000_000, 3_002_000, count // 2), 2)
    rows["cpu"], rows["event"] = np.arange(count) * 64 // count, np.arange(count) % 2
    return rows


def test_a_switch_takes_under_8_bytes(written):
    rows = busy_switches()
    content = written({tables.SWITCHES: rows})
    assert len(content) < 8 * len(rows)
    assert np.array_equal(parse_recording(io.BytesIO(content), "busy").table(tables.SWITCHES), rows)


@pytest.mark.parametrize("count", [1, 32, 20_000])
@pytest.mark.parametrize("noise", [0, 0.03, 1])
def test_every_table_comes_back_as_it_was_with_its_times(written, count, noise):
    rng, given = np.random.default_rng(count), {}
    for table in HELPERS_TABLES:
        size = count * table.dtype.itemsize
        given[table] = (rng.integers(256, size=size) * (rng.random(size) < noise)).astype("u1").view(table.dtype)
    file = io.BytesIO(written(given))
    recording = parse_recording(file, "noise")
    assert all(recording.table(table).tobytes() == rows.tobytes() for table, rows in given.items())
    by_tag = {table.tag: table for table in HELPERS_TABLES}
    for entry in list(chunks.read_index(file)):
        file.seek(entry.offset)
        rows = np.frombuffer(next(chunks.read_chunks(file)).payload, by_tag[entry.tag].dtype)
        times = [rows[name] for name in ("time_ns", "start_ns", "end_ns") if name in rows.dtype.names]
        assert entry.times_ns == ((int(np.min(times)), int(np.max(times))) if times else None)


@pytest.mark.parametrize("table", [events.EVENTS, events.OPERATORS, request_events.REQUEST_EVENTS, tables.SAMPLES])
def test_the_chunks_that_python_writes_have_times_too(table):
    rows = np.zeros(3, table.dtype)
    for name in {"time_ns", "start_ns", "end_ns"} & set(table.dtype.names):
        rows[name] = [7, 5, 9] if name != "end_ns" else [20, 6, 10]
    (chunk,) = chunks.encode_chunks(table.tag, table.dtype.itemsize, rows.tobytes())
    (entry,) = chunks.read_index(io.BytesIO(chunks.FILE_HEADER + chunk))
    assert entry.times_ns == (5, 20 if table is events.OPERATORS else 9)


def test_the_documented_encoding_and_its_garbage():
    stored = bytes([2, 1, 0xB0, 0x09, 0x03, 0x02, 0xA2, 0x09, 0x05])  # +300, again, -1; -297, twice again.
    assert decode_deltas(stored, 3, 3) == bytes([44, 1, 2, 44, 1, 2, 43, 1, 2])
    assert decode_deltas(stored, 3, 4) is None
    assert all(decode_deltas(stored[:size], 3, 3) is None for size in range(len(stored)))
    rng = np.random.default_rng(0)
    for _ in range(300):
        garbled = bytearray(stored)
        garbled[rng.integers(len(stored))] = rng.integers(256)
        assert len(decode_deltas(bytes(garbled), 3, 3) or bytes(9)) == 9


def test_a_recording_of_format_version_2_opens_whole():
    """Two threads hand a byte to and fro 200 times, on one CPU."""
    recording = read_recording(VERSIONS[1])
    switches = recording.table(tables.SWITCHES)
    assert recording.warnings == []
    assert (len(switches), len(recording.table(tables.WAKE_UPS))) == (1022, 232)
    assert set(switches["tid"]) == set(recording.table(tables.TASKS)["tid"])
    assert "answer" in {frame.symbol for frame in build_profile(recording).frames}


@pytest.mark.parametrize("path", VERSIONS)
def test_a_skim_counts_what_the_whole_holds_and_a_cut_is_found(path):
    content, whole = path.read_bytes(), read_recording(path)
    skimmed = SkimmedRecording(io.BytesIO(content), "skimmed")
    assert np.array_equal(np.trim_zeros(skimmed.samples_by_stack(), "b"), whole.samples_by_stack())
    assert skimmed.sample_count == whole.samples_by_stack().sum() > 0
    assert skimmed.meta == whole.meta
    starts = [entry.offset for entry in chunks.read_index(io.BytesIO(content))]
    for size in range(starts[0], len(content), 97):
        cut, end = io.BytesIO(content[:size]), max(start for start in starts if start <= size)
        assert parse_recording(cut, "cut").intact_bytes == chunks.intact_bytes(cut) == end


def test_a_skim_holds_one_chunk_at_a_time():
    parts = [(table, bytes(table.dtype.itemsize * 5000)) for table in (tables.SAMPLES, events.EVENTS)]
    pair = b"".join(next(chunks.encode_chunks(table.tag, table.dtype.itemsize, rows)) for table, rows in parts)
    file = io.BytesIO(chunks.FILE_HEADER + 50 * pair)
    tracemalloc.start()
    try:
        assert SkimmedRecording(file, "long").sample_count == 250_000
        assert tracemalloc.get_traced_memory()[1] < 3 * len(pair)
    finally:
        tracemalloc.stop()
