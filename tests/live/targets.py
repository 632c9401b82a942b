"""Programs that run beside a test, in a session of their own that ends with it."""

import contextlib
import os
import signal
import subprocess
import time


@contextlib.contextmanager
def running(perflat, *command, **options):
    """The process, once it has printed "ready". It belongs to `perflat`'s user."""
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    argv = [*perflat.prefix, *map(str, command)]
    with subprocess.Popen(argv, cwd=perflat.folder, start_new_session=True, **streams, **options) as process:
        try:
            assert process.stdout.readline() == "ready\n"
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def eventually(look, is_settled=bool):
    """What `look` gives once that is settled. A target says that it is ready a moment before it gets there."""
    deadline = time.monotonic() + 30
    while not is_settled(seen := look()):
        assert time.monotonic() < deadline, seen
        time.sleep(0.05)
    return seen
