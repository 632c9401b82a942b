"""perflat says where a program's wall-clock time went."""

import sys

from perflat.errors import PerflatError
from perflat.probes.regions.region import Region, region
from perflat.probes.requests.middleware import ASGIMiddleware, WSGIMiddleware
from perflat.probes.requests.request import hand_over, request

TYPE_CHECKING = False  # Programs import perflat for its markers, so it must not even load typing.
if TYPE_CHECKING:
    from typing import Any

    from perflat.api.live import profile
    from perflat.api.recorded import load
    from perflat.bench.api import benchmark

__version__ = "0.2.0"
__all__ = [
    "ASGIMiddleware",
    "PerflatError",
    "WSGIMiddleware",
    "benchmark",
    "hand_over",
    "load",
    "profile",
    "record_function",
    "region",
    "request",
]

# These need numpy or pandas, so they are imported on first use.
_LAZY_MODULES = {
    "benchmark": "perflat.bench.api",
    "load": "perflat.api.recorded",
    "profile": "perflat.api.live",
}


def record_function(name: str, args: "str | None" = None) -> Region:
    """`region` under torch.profiler's name. `args` is accepted, as there, and not recorded."""
    return region(name)


def load_ipython_extension(shell: "Any") -> None:
    """Adds `%%perflat`, for `%load_ext perflat`. Importing perflat in a notebook does so too."""

    def perflat(line: str, cell: str) -> None:
        """Profile the cell, and show the report and the page.

        %%perflat [-o VARIABLE] [-F HZ] [--backend NAME] [--record-shapes] [--profile-memory]

        -o keeps the profile in a variable. The others are the arguments of perflat.profile().
        """
        from importlib import import_module

        import_module("perflat.api.magic").run_cell(shell, line, cell)

    shell.register_magic_function(perflat, "cell")


def __getattr__(name: str) -> object:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module 'perflat' has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(_LAZY_MODULES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


if _shell := getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)():
    load_ipython_extension(_shell)
