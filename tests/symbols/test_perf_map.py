import os
from datetime import UTC, datetime

import numpy as np
import pytest

from perflat.recording import tables
from perflat.recording.tables import ModuleType, NodeType, SpinEvidence, TaskEvent
from perflat.symbols import perf_map
from perflat.symbols.naming import UNNAMED_JIT_CODE
from tests.symbols.recordings import names_of, recording_of

PID = 5_000_000  # Above any real one.


@pytest.fixture
def map_path(tmp_path, monkeypatch):
    monkeypatch.setattr(perf_map, "MAP_FOLDER", bytes(tmp_path))
    path = tmp_path / f"perf-{PID}.map"
    path.write_text("1000 100 kernel\n")
    path.chmod(0o644)
    return path


def jit_recording(addresses=(0x1000,), pid=PID, tasks=(), **options):
    recording = recording_of("", addresses, module_type=ModuleType.ANONYMOUS, pid=pid, **options)
    rows = [(0, task_pid, task_pid, parent, event, b"") for task_pid, parent, event in tasks]
    recording.add_records(tables.TASKS, np.array(rows, tables.TASKS.dtype))
    return recording


def test_a_map_names_the_code_that_it_covers(map_path):
    map_path.write_bytes(
        b"1000 100 old\n0x1000 0x10 new name\nnonsense\n2000 10 _ZN3jit4convEv\n3000 1 bad\xff\n4000 10 cut"
    )
    names = names_of(jit_recording([0xFFF, 0x100F, 0x1010, 0x1100, 0x2000, 0x3000, 0x4000]))
    unnamed = UNNAMED_JIT_CODE
    assert names == [unnamed, "new name", "old", unnamed, "jit::conv", "bad\\xff", unnamed]
    assert names_of(jit_recording([0x1100], node_type=NodeType.NATIVE_RETURN)) == ["old"]


def test_onednns_copies_of_a_kernel_share_a_name(map_path):
    map_path.write_text("1000 1 jit_avx2_conv_t.3\n2000 1 jit_avx2_conv_t.28\n3000 1 fusion.7\n")
    assert names_of(jit_recording([0x1000, 0x2000, 0x3000])) == [
        "jit_avx2_conv_t",
        "jit_avx2_conv_t",
        "fusion.7",
    ]


@pytest.mark.parametrize("execs", [False, True])
def test_a_forked_child_has_its_parents_names_until_it_execs(map_path, execs):
    tasks = [(PID, 0, TaskEvent.PRESENT), (PID + 1, PID, TaskEvent.FORK)] + [(PID + 1, 0, TaskEvent.EXEC)] * execs
    assert names_of(jit_recording(pid=PID + 1, tasks=tasks)) == [UNNAMED_JIT_CODE if execs else "kernel"]


@pytest.mark.parametrize("kind", ["symlink", "fifo", "hard link", "writable"])
def test_what_another_user_could_have_placed_is_not_read(map_path, kind):
    other = map_path.with_name("other")
    if kind == "writable":
        map_path.chmod(0o666)
    else:
        map_path.rename(other)
        {
            "symlink": map_path.symlink_to,
            "hard link": map_path.hardlink_to,
            "fifo": lambda _: os.mkfifo(map_path),
        }[kind](other)
    assert names_of(jit_recording()) == [UNNAMED_JIT_CODE]


def test_another_users_map_is_refused_with_a_warning(map_path, monkeypatch):
    if os.geteuid() == 0:
        os.chown(map_path, 65534, 65534)
    else:  # Only root can give a file away, so be root in name instead.
        monkeypatch.setattr(os, "geteuid", lambda: 0)
    recording = jit_recording()
    assert names_of(recording) == [UNNAMED_JIT_CODE]
    assert "belongs to another user" in recording.warnings[0]


@pytest.mark.parametrize(("event", "name"), [(TaskEvent.EXEC, UNNAMED_JIT_CODE), (TaskEvent.PRESENT, "kernel")])
def test_a_map_older_than_its_process_is_stale(map_path, event, name):
    os.utime(map_path, (1000, 1000))
    recording = jit_recording(tasks=[(PID, 0, event)], started_at=datetime.now(UTC).isoformat())
    assert names_of(recording) == [name]


def test_the_copied_bytes_of_jit_code_show_a_pause(map_path):
    recording = jit_recording([0x1000, 0x1010], machine="x86_64")
    copies = np.zeros(2, tables.JIT_CODE.dtype)
    copies["address"], copies["module"], copies["instruction"] = [0x1000, 0x1010], 1, 0x90
    copies["before"][0] = list(b"\0\0\xf3\x90")
    recording.add_records(tables.JIT_CODE, copies)
    names_of(recording)
    locations = recording.table(tables.LOCATIONS)
    assert locations["evidence"].tolist() == [SpinEvidence.AT_PAUSE, 0]
    assert (locations["instruction"] == 0x90).all()
