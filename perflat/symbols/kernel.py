"""Kernel function names, from /proc/kallsyms."""

import bisect
import os
from datetime import datetime
from pathlib import Path
from typing import Any

import psutil

from perflat.symbols.demangle import short_name

KALLSYMS = Path("/proc/kallsyms")
UNKNOWN_KERNEL_CODE = "[unknown kernel code]"
_MAX_FUNCTION_BYTES = 1 << 20  # The list has no sizes. Code this far past a symbol is not its own.


def is_same_boot(meta: dict[str, Any]) -> bool:
    """Kernel addresses change with every boot, and process ids start again."""
    system = os.uname()
    if (meta.get("host", system.nodename), meta.get("kernel", system.release)) != (
        system.nodename,
        system.release,
    ):
        return False
    started = started_at(meta)
    return started is None or started >= psutil.boot_time()


def started_at(meta: dict[str, Any]) -> float | None:
    try:
        return datetime.fromisoformat(meta["started_at"]).timestamp()
    except (KeyError, TypeError, ValueError, OverflowError):
        return None


def kernel_names(addresses: list[int], like_perf: bool) -> list[str]:
    # Addresses have a fixed width, so sorting and searching the lines as text spares parsing 100,000 of them.
    lines = sorted(_read(KALLSYMS).splitlines())
    return [short_name(_name_in(lines, address), like_perf) or UNKNOWN_KERNEL_CODE for address in addresses]


def _name_in(lines: list[bytes], address: int) -> bytes:
    row = bisect.bisect(lines, b"%016x~" % address) - 1
    fields = lines[row].split() if row >= 0 else []
    if len(fields) < 3 or fields[1] not in b"tTwW":
        return b""
    start = int(fields[0], 16)  # 0 for a reader who may not see addresses.
    return fields[2] if start and address - start < _MAX_FUNCTION_BYTES else b""


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""
