"""What a run can leave behind: processes that still work, temporary folders, and maps of JIT code."""

import contextlib
import os
import re
import subprocess
import time
from collections.abc import Callable, Collection, Iterator

from perflat.record.helper import HELPER_PATH, cannot_run_helper

_GRACE_SECONDS = 0.2  # Servants such as multiprocessing's resource tracker end just after their master.
_CHECK_INTERVAL_SECONDS = 0.01
_NAMED_PROCESSES = 3
_MAP_FOLDER = "/tmp"
_MAP_NAME = re.compile(r"perf-(\d+)\.map")
_ONEDNN_ENTRY = re.compile(rb"[0-9a-f]+ [0-9a-f]+ ([\w:]+\.\d+|[\w:]*(jit_|gemm)[\w:]*)\n")
_MAX_ENTRY_BYTES = 4096


def own_children() -> set[int]:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return set()
    import psutil  # Only here, so that it does not delay the command's start.

    return {child.pid for child in psutil.Process().children()}


def survivors_warning(list_pids: Callable[[], set[int]]) -> str | None:
    """Names the target's descendants that go on after it. They are listed anew, as a daemon forks twice."""
    import psutil

    from perflat.record.hosts.attaching import has_exited

    def running() -> Iterator[str]:
        seen: set[int] = set()
        # One that has exited since the listing may have left a child.
        while time.monotonic() < deadline + _GRACE_SECONDS or not seen:
            if not (pids := list_pids() - seen):
                return
            seen |= pids
            for pid in sorted(pids):
                with contextlib.suppress(psutil.Error):
                    if not has_exited(pid):
                        yield f"{psutil.Process(pid).name()} (pid {pid})"

    deadline = time.monotonic() + _GRACE_SECONDS
    while (names := list(running())) and time.monotonic() < deadline:
        time.sleep(_CHECK_INTERVAL_SECONDS)
    if not names:
        return None
    more = f" and {len(names) - _NAMED_PROCESSES:,} more" if len(names) > _NAMED_PROCESSES else ""
    return (
        "The recording ends with the target, and lacks the rest of the work of its descendants that still ran: "
        f"{', '.join(names[:_NAMED_PROCESSES])}{more}. Keep them in the foreground, or attach with -p."
    )


@contextlib.contextmanager
def swept_if_killed(folder: str | None) -> Iterator[None]:
    """Starts a process that removes the folder if we die. Its own session spares it our group's fate."""
    if folder is None:
        yield
        return
    try:
        sweeper = subprocess.Popen(
            [HELPER_PATH, "sweep", folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
    except OSError as error:
        raise cannot_run_helper(error) from None
    sweeper.wait()  # It goes on in the background, so the helper stays our only child.
    try:
        yield
    finally:
        sweeper.communicate(b"done")


def remove_onednn_maps(pids: Collection[int], written_after: float) -> None:
    """A map that another compiler wrote to, as under `python -X perf`, was asked for by the user and stays."""
    with contextlib.suppress(OSError), os.scandir(_MAP_FOLDER) as entries:
        for entry in entries:
            name = _MAP_NAME.fullmatch(entry.name)
            if name and int(name[1]) in pids and entry.is_file(follow_symlinks=False):
                with contextlib.suppress(OSError):
                    if entry.stat().st_mtime >= written_after and _is_onednn_map(entry.path):
                        os.unlink(entry.path)


def _is_onednn_map(path: str) -> bool:
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        lines = iter(lambda: file.readline(_MAX_ENTRY_BYTES), b"")
        return all(map(_ONEDNN_ENTRY.fullmatch, lines)) and file.tell() > 0
