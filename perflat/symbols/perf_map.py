"""Names for code made at run time, from the /tmp/perf-PID.map files that JIT compilers write."""

import bisect
import os
import re
import stat
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from perflat.symbols.demangle import short_name
from perflat.symbols.files import open_regular

MAP_FOLDER = b"/tmp"
MAX_MAP_BYTES = 256 << 20
_ENTRY = re.compile(rb"^(?:0x)?([0-9a-fA-F]{1,16}) +(?:0x)?([0-9a-fA-F]{1,16}) +(.+)\n", re.MULTILINE)

# oneDNN numbers each copy of a kernel that it generates, in the order of first use.
_ONEDNN_COPY = re.compile(rb"^(\w*(?:jit_|gemm)\w*)\.\d+$")


class IgnoredMapError(Exception):
    """The map exists and may hold wrong names. The message says why."""


def jit_names(pid: int, addresses: list[int], written_after: float | None) -> dict[int, str]:
    """The names that a process's map has for these addresses. A later entry replaces an earlier one."""
    file = _open_map(pid)
    if file is None:
        return {}
    with file:
        _check_trust(os.fstat(file.fileno()), pid, written_after)
        text = file.read(MAX_MAP_BYTES)
    wanted = sorted(addresses)
    names: dict[int, bytes] = {}
    for entry in _ENTRY.finditer(text):
        start = int(entry[1], 16)
        covered = wanted[bisect.bisect_left(wanted, start) : bisect.bisect_left(wanted, start + int(entry[2], 16))]
        names.update(dict.fromkeys(covered, entry[3].rstrip()))
    return {address: short_name(_ONEDNN_COPY.sub(rb"\1", name)) for address, name in names.items()}


def _open_map(pid: int) -> BinaryIO | None:
    paths = [b"%s/perf-%d.map" % (MAP_FOLDER, pid)]
    with suppress(OSError):  # A process in a container writes under the id and the /tmp that it sees.
        if ids := re.search(rb"^NSpid:.*\t(\d+)$", Path(f"/proc/{pid}/status").read_bytes(), re.MULTILINE):
            paths.insert(0, b"/proc/%d/root/tmp/perf-%s.map" % (pid, ids[1]))
    return next(filter(None, (open_regular(path, follow_links=False) for path in paths)), None)


def _check_trust(status: os.stat_result, pid: int, written_after: float | None) -> None:
    """Anybody can put a file in /tmp, under a process id that is easy to foresee."""
    shared_with_group = status.st_mode & stat.S_IWGRP and status.st_gid != os.getegid()
    if status.st_uid not in (0, os.geteuid()):
        cause = "it belongs to another user. Record as that user to get its names"
    elif status.st_mode & stat.S_IWOTH or shared_with_group or status.st_nlink > 1:
        cause = "another user could have written it. Run the program with umask 022 to get its names"
    elif written_after is not None and status.st_mtime < written_after:
        cause = "an earlier process with the same id left it. Delete it"
    else:
        return
    raise IgnoredMapError(f"/tmp/perf-{pid}.map was ignored because {cause}.")
