"""Short names for Python source files, and whose code they hold."""

import re
from collections import Counter
from collections.abc import Iterable

from perflat.analysis.core.profile import Frame, FrameType

_TYPED_IN = re.compile(r"<(string|stdin|python-input|ipython-input)")
_INSTALLED = re.compile(r".*/(?:(?:site|dist)-packages|lib(?:64)?/python\d\.\d+t?)/")


def is_own_code(frame: Frame) -> bool:
    """Python that is neither the standard library nor an installed package."""
    is_generated = frame.file.startswith("<") and not _TYPED_IN.match(frame.file)
    return frame.type == FrameType.PYTHON and not is_generated and not _INSTALLED.match(frame.file)


def short_paths(paths: Iterable[str]) -> dict[str, str]:
    """An installed file goes by its path in its package, and another by as little as tells it apart."""
    short = {}
    own = []
    for path in set(paths):
        if installed := _INSTALLED.match(path):
            short[path] = path[installed.end() :]
        else:
            own.append(path)
    parts = 1
    while own:
        tails = {path: "/".join(path.split("/")[-parts:]) for path in own}
        uses = Counter(tails.values())
        short.update(tails)
        own = [path for path in own if uses[tails[path]] > 1 and tails[path] != path]
        parts += 1
    return short
