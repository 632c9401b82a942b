"""The probes leave the program's descriptors, signals and tracer alone, and follow it to another user."""

import subprocess
import sys
import textwrap

import pytest

from perflat.record.hosts.permissions import may_trace_anyone
from tests.harness import NOBODY
from tests.marked import by

REUSES_DESCRIPTORS = """
    import os, sys, perflat

    def become_a_daemon():
        os.closerange(3, 1024)
        return [open(f"{number}.log", "w") for number in range(10)]

    def mark():
        for _ in range(2000):
            with perflat.region("work"), perflat.request("work"):
                pass

    def sign(files):
        for file in files:
            file.write(file.name)
            file.close()
"""


def run(perflat, source):
    argv = [*perflat.prefix, sys.executable, "-c", textwrap.dedent(source)]
    result = subprocess.run(argv, cwd=perflat.folder, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def assert_signed(perflat):
    assert [path.read_text() == path.name for path in perflat.folder.glob("*.log")] == [True] * 10


def test_marks_keep_no_descriptor(perflat_as_each_user):
    perflat = perflat_as_each_user
    source = """
    before = os.listdir("/proc/self/fd")
    mark()
    assert os.listdir("/proc/self/fd") == before
    files = become_a_daemon()
    mark()
    sign(files)
    """
    perflat.run("record", "--", sys.executable, "-c", textwrap.dedent(REUSES_DESCRIPTORS + source))
    assert_signed(perflat)
    assert by(perflat.json("regions")["rows"], "region")["work"]["calls"] == 4000


def test_a_profile_never_uses_a_descriptor_that_the_program_closed(perflat):
    source = """
    import gc
    with perflat.profile() as prof:
        if os.fork() == 0:
            files = become_a_daemon()
            prof.stop()
            del prof
            gc.collect()
            sign(files)
            os._exit(0)
        assert os.wait()[1] == 0
        files = become_a_daemon()
    print(prof.warnings)
    del prof
    gc.collect()
    sign(files)
    """
    assert "closed perflat's descriptors" in run(perflat, REUSES_DESCRIPTORS + source)
    assert_signed(perflat)


@pytest.mark.heavy
@pytest.mark.parametrize(
    "patch", ["from gevent.monkey import patch_all", "from eventlet import monkey_patch as patch_all"]
)
def test_greenlet_libraries_get_no_work_of_ours(perflat, patch):
    source = f"""
        import warnings
        warnings.simplefilter("ignore")
        from _thread import get_native_id
        {patch}
        patch_all()
        import signal, time, perflat
        from perflat.probes.frameworks.watch import PeriodicThread

        seen = []
        with perflat.profile() as prof, perflat.region("patched"):
            thread = PeriodicThread(lambda: seen.append(get_native_id()))
            thread.start()
            while not seen:
                time.sleep(0.01)
            thread.stop()
        print(seen[0] == get_native_id(), signal.pthread_sigmask(signal.SIG_BLOCK, ()), *prof.regions.region)
    """
    assert run(perflat, source) == "False set() patched\n"


def test_a_child_tells_whether_memory_can_be_read(perflat_as_each_user):
    source = """
        import os
        from perflat.probes import consent
        from perflat.record import command
        command.prctl(0x59616D61, -1)  # Any tracer, as Open MPI asks.
        command.prctl(4, 1)  # PR_SET_DUMPABLE
        print(consent.child_can_read(os.getpid()))
        command.prctl(4, 0)
        print(consent.child_can_read(os.getpid()))
    """
    is_root = perflat_as_each_user.user == "root"
    assert run(perflat_as_each_user, source).split() == ["True", str(is_root and may_trace_anyone())]


def test_marks_follow_the_program_to_another_user(perflat):
    """Only root can change its user."""
    program = f"""if True:
        import os, perflat
        if os.geteuid() == 0:
            os.setgid({NOBODY}), os.setuid({NOBODY})
        for _ in range(100):
            with perflat.region("r"):
                pass
    """
    perflat.run("record", "--", sys.executable, "-c", program, env={"TMPDIR": "/tmp"})
    assert by(perflat.json("regions")["rows"], "region")["r"]["calls"] == 100
