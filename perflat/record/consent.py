"""Gives the helper of a program that profiles itself access to it and to its descendants, where Yama would deny it."""

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any

import psutil

from perflat.probes.hooks import Hooks
from perflat.record.hosts.host import sysctl
from perflat.record.hosts.permissions import may_trace_anyone
from perflat.record.spool import startup_search_path

_YAMA_ASKS_CONSENT = 1  # At 0 none is needed, and from 2 on none is heeded.
_MAX_EARLIER_CHILDREN = 256
_CONSENT_IN_WORKER = """
try:
    import os, runpy
    os.environ[variable] = helper
    runpy.run_path(path)["consent"]()
except Exception:
    pass  # The worker must start all the same. The report says if its memory could not be read.
"""


def needs_consent() -> bool:
    return sysctl("kernel.yama.ptrace_scope") == _YAMA_ASKS_CONSENT and not may_trace_anyone()


@contextlib.contextmanager
def memory_of_descendants() -> Iterator[dict[int, int]]:
    """Those that run already cannot be asked. As their ancestor we may open their memory, for the helper to read."""
    descriptors = {}
    try:
        for child in psutil.Process().children(recursive=True)[:_MAX_EARLIER_CHILDREN]:
            with contextlib.suppress(OSError):
                descriptors[child.pid] = os.open(f"/proc/{child.pid}/mem", os.O_RDONLY)
        yield descriptors
    finally:
        for fd in descriptors.values():
            os.close(fd)


@contextlib.contextmanager
def consenting_to(helper_pid: int) -> Iterator[None]:
    """This process consents, and so do its forks and the interpreters that it starts until the block ends."""
    from perflat.probes import consent

    scope = {"variable": consent.HELPER_VARIABLE, "helper": consent.identity(helper_pid), "path": consent.__file__}

    class ConsentWhenUnpickled:
        def __reduce__(self) -> tuple[object, ...]:
            return exec, (_CONSENT_IN_WORKER, scope)

    def add_consent(prepare: Callable[..., dict[str, Any]], *arguments: Any, **options: Any) -> dict[str, Any]:
        return prepare(*arguments, **options) | {"perflat": ConsentWhenUnpickled()}

    with _setting(consent.HELPER_VARIABLE, scope["helper"]), _setting("PYTHONPATH", startup_search_path()):
        consent.consent_unless_open()
        hooks = Hooks()  # The workers of a fork server that was started earlier see neither variable.
        hooks.when_imported(
            "multiprocessing.spawn", lambda spawn: hooks.wrap(spawn, "get_preparation_data", add_consent)
        )
        try:
            yield
        finally:
            hooks.remove()


@contextlib.contextmanager
def _setting(variable: str, value: str) -> Iterator[None]:
    before, os.environ[variable] = os.environ.get(variable), value
    try:
        yield
    finally:
        if os.environ.get(variable) == value:  # Else the program has set its own.
            del os.environ[variable]
            os.environ.update({} if before is None else {variable: before})
