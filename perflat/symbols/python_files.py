"""What only the disk can say of a recording's Python files: their packages, and whether an installer put them there."""

import os
import re
from functools import cache
from pathlib import PurePosixPath
from typing import Any

from perflat.recording.file import Recording
from perflat.recording.tables import CODES
from perflat.symbols.files import read_start

_IN_SITE_OR_STANDARD_LIBRARY = re.compile(r"/((site|dist)-packages|lib(64)?/python\d\.\d+t?)/")
_MAX_FILES = 20_000
_MAX_RECORD_BYTES = 16 << 20
_MAX_STUB_BYTES = 2048
# What pip, uv, conda and setuptools write for a console script.
_STUB = re.compile(
    rb"^from [\w.]+ import \w+\n.*sys\.argv\[0\] = .*sys\.exit\([\w.]+\(\)\)\s*\Z|^# EASY-INSTALL-ENTRY-SCRIPT",
    re.MULTILINE | re.DOTALL,
)


def describe_python_files(recording: Recording) -> dict[str, Any]:
    """Keys for META. They leave out the files whose paths say it all."""
    files = {os.fsdecode(recording.raw_text(file)): recording.text(file) for file in recording.table(CODES)["file"]}
    paths = [path for path in files if path.startswith("/") and not _IN_SITE_OR_STANDARD_LIBRARY.search(path)]
    listed_in, is_package = cache(_files_installed_in), cache(lambda folder: os.path.isfile(folder / "__init__.py"))
    installed, packages = [], {}
    for path in sorted(paths)[:_MAX_FILES]:
        file = PurePosixPath(os.path.normpath(path))
        root = next((folder for folder in file.parents if str(file.relative_to(folder)) in listed_in(folder)), None)
        if root or _is_stub(path):
            installed.append(files[path])
        root = root or next((folder for folder in file.parents if not is_package(folder)), file.parent)
        if root != file.parent:
            packages[files[path]] = files[path].split("/")[len(root.parts) - len(file.parts)]
    return {key: value for key, value in (("installed_files", installed), ("packages", packages)) if value}


def _files_installed_in(folder: PurePosixPath) -> set[str]:
    """An editable install does not list its sources, which stay the user's."""
    try:
        names = [name for name in os.listdir(folder) if name.endswith(".dist-info")]
    except (OSError, ValueError):
        return set()
    lines = (line for name in names for line in read_start(folder / name / "RECORD", _MAX_RECORD_BYTES).splitlines())
    return {os.fsdecode(line.partition(b",")[0]) for line in lines}


def _is_stub(path: str) -> bool:
    text = read_start(path, _MAX_STUB_BYTES)
    return len(text) < _MAX_STUB_BYTES and text.startswith(b"#!") and bool(_STUB.search(text))
