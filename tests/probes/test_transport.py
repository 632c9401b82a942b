"""From the probes, through the spool, into a recording. No helper is involved."""

import os
import subprocess
import sys
import textwrap

import pytest

from perflat.record.spool import Spool
from perflat.recording import chunks
from perflat.recording.events import EVENTS, read_texts
from perflat.recording.file import read_recording

PRELUDE = """
import os, sys
from perflat.probes.regions import region as regions
from perflat.probes.transport import name_ids, new_id, warn_if_killed
emit = regions._emit
assert type(regions._try_emit) is type(len), "the native writer is missing: run `make`"
"""


class Rig:
    def __init__(self, path, in_python):
        self.path, self.spool, self.in_python = path, Spool(), in_python
        self.fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        os.write(self.fd, chunks.FILE_HEADER)

    def start(self, source):
        program = (
            PRELUDE + "regions._try_emit = regions._events._emit_in_python\n" * self.in_python + textwrap.dedent(source)
        )
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        return subprocess.Popen([sys.executable, "-c", program], env=os.environ | self.spool.environment(), **pipes)

    def run(self, source, drain=True):
        """Returns the exit code."""
        with self.start(source) as process:
            while drain and process.poll() is None:
                self.spool.drain(self.fd)
        return process.returncode

    def finish(self):
        self.spool.finish(self.fd)
        return read_recording(self.path)


@pytest.fixture(params=["C", "Python"])
def rig(request, tmp_path):
    rig = Rig(tmp_path / "perflat.data", in_python=request.param == "Python")
    with rig.spool:
        yield rig
    os.close(rig.fd)


def test_threads_and_forks_lose_and_repeat_nothing_while_being_drained(rig):
    rig.run("""
        import threading
        def write():
            for number in range(20_000):
                emit(1, new_id(), number)
        emit(2)
        child = os.fork()
        sys.setswitchinterval(1e-5)
        threads = [threading.Thread(target=write) for _ in range(3)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
        os.wait() if child else os._exit(0)
    """)
    events = rig.finish().table(EVENTS)
    assert (events["kind"] == 2).sum() == 1
    events = events[events["kind"] == 1]
    assert len(set(events["subject"].tolist())) == 120_000
    for tid in set(events["tid"].tolist()):
        assert sorted(events["link"][events["tid"] == tid].tolist()) == list(range(20_000))


def test_a_killed_process_loses_nothing_and_leaves_no_files(rig):
    assert rig.run("emit(1, 7); os.kill(os.getpid(), 9)") == -9
    rig.spool.drain(rig.fd)
    assert os.listdir(rig.spool.folder) == []
    assert rig.finish().table(EVENTS)["subject"].tolist() == [7]


def test_a_running_process_is_read_as_it_goes(rig):
    with rig.start("emit(1, 1); print(flush=True); input(); emit(1, 2)") as process:
        process.stdout.readline()
        rig.spool.drain(rig.fd)
        assert read_recording(rig.path).table(EVENTS)["subject"].tolist() == [1]
        process.communicate(b"\n")
    assert rig.finish().table(EVENTS)["subject"].tolist() == [1, 2]


def test_any_text_arrives(rig):
    names = ["", "шаг 模型 🙂" * 30, "nul\0inside", "bad \udcff byte", "lone \ud800", "é" * 100_000]
    rig.run(f"for name in {names[:-1]!a} + ['é' * 100_000]: name_ids[name]")
    expected = {*names[:3], "bad \\xff byte", "lone \\ud800", "é" * 4096 + "..."}
    assert set(read_texts(rig.finish()).values()) == expected


@pytest.mark.parametrize(
    ("obstacle", "cause"),
    [
        ("import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))", "File too large"),
        ("import perflat.probes.transport as own; own._MAX_UNREAD_SEGMENTS = 2", "does not keep up"),
    ],
)
def test_a_program_that_cannot_write_goes_on_and_the_recording_says_so(rig, obstacle, cause):
    assert rig.run(f"{obstacle}\nfor _ in range(50_000): emit(1)", drain=False) == 0
    recording = rig.finish()
    assert len(recording.table(EVENTS)) == 1024 + 2048
    assert [cause in warning for warning in recording.warnings] == [True]


def test_a_program_outlives_its_recorder(rig):
    with rig.start("emit(1); print(flush=True); input()\nfor _ in range(5000): emit(1)") as process:
        process.stdout.readline()
        rig.finish()
        process.communicate(b"\n")
    assert process.returncode == 0


def test_a_last_warning_stands_unless_it_is_withdrawn(rig):
    rig.run("warn_if_killed('a', 'First.'); warn_if_killed('b', 'Second.'); warn_if_killed('a', None)")
    assert rig.finish().warnings == ["Second."]


@pytest.mark.parametrize("rig", ["C"], indirect=True)
def test_an_event_is_kept_when_other_threads_fill_its_new_segment_first(rig):
    source = """
        library = regions._events._library
        use_segment = library.perflat_use_segment

        def use_and_fill(*arguments):
            library.perflat_use_segment = use_segment
            use_segment(*arguments)
            while not regions._try_emit(1, 0, 0, 0):
                pass

        library.perflat_use_segment = use_and_fill
        emit(1, 7, 0, 0)
        """
    assert rig.run(source) == 0
    subjects = rig.finish().table(EVENTS)["subject"].tolist()
    assert len(subjects) > 1
    assert subjects.count(7) == 1


@pytest.mark.parametrize("rig", ["C"], indirect=True)
def test_a_process_that_cannot_reach_the_spool_says_so(rig):
    folder = rig.spool.folder
    os.rename(folder, folder + ".hidden")
    assert rig.run("emit(1)", drain=False) == 0
    os.rename(folder + ".hidden", folder)
    assert ["stopped reporting regions" in warning for warning in rig.finish().warnings] == [True]


def test_a_full_segment_is_removed_while_its_process_runs(rig):
    with rig.start("for _ in range(1025): emit(1)\nprint(flush=True); input()") as process:
        process.stdout.readline()
        rig.spool.drain(rig.fd)
        assert [name[-2:] for name in os.listdir(rig.spool.folder)] == [".1"]
        process.communicate(b"\n")
    assert len(rig.finish().table(EVENTS)) == 1025
