"""Gives a function one name in several profiles, across moved lines, install paths and library versions."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, count
from typing import NamedTuple

import numpy as np

from perflat.analysis.core.profile import Frame, FrameType, Interpreter, MappedFile, Profile, Threads
from perflat.recording.tables import InterpreterStatus

_FIRST_WITH_QUALIFIED_NAMES = 0x030B0000
_WHEEL_HASH = re.compile(r"-[0-9a-f]{8}(?=[-.])")  # libgomp-a34b3233.so, as auditwheel renames it.
_LIBRARY_VERSIONS = re.compile(
    r"""
    (?<=\.so)(?:\.\w+)+$                      # libgomp.so.1.0.0
    | \.(?:cpython-[\w-]+|abi3)(?=\.so)       # _core.cpython-312-x86_64-linux-gnu.so
    | -r?\d+(?:\.\d+)+(?:\.dev)?(?=[-.])      # libopenblasp-r0.3.23.dev.so
    | (?<=python)\d\.\d+t?                    # libpython3.12.so
    """,
    re.VERBOSE,
)
_SYMBOL_VERSIONS = re.compile(
    r"""
    @@?[A-Z][\w.]*$                           # memcpy@@GLIBC_2.14
    | (?<=::)(?:lts_\d+|_?[vV]\d[\d_]*)::     # absl::lts_20240116::, an inline namespace
    """,
    re.VERBOSE,
)
_INSTALL_PREFIX = re.compile(r"^.*/(?:(?:site|dist)-packages|python\d\.\d+t?)/")
_OFFSET_NAME = re.compile(r"\+0x[0-9a-f]+$")

# A Python function: its name, and as much of its path as it takes to tell it from its namesakes.
_Function = tuple[str, tuple[str, ...]]


class Mismatch(NamedTuple):
    """What one recording can tell apart and another cannot. It is known before their samples are read."""

    has_plain_names: bool  # One has qualified names, and another has none.
    rebuilt_libraries: frozenset[str]

    @classmethod
    def among(cls, programs: Sequence[tuple[Sequence[Interpreter], Sequence[MappedFile]]]) -> "Mismatch":
        builds: defaultdict[str, set[frozenset[tuple[str, int, int]]]] = defaultdict(set)
        for _, mapped_files in programs:
            own = defaultdict(set)
            for path, size_bytes, mtime_ns in mapped_files:
                name = os.path.basename(path)
                own[library_identity(name)].add((name, size_bytes, mtime_ns))
            for identity, files in own.items():
                builds[identity].add(frozenset(files))
        return cls(
            len({_lacks_qualified_names(interpreters) for interpreters, _ in programs}) > 1,
            frozenset(identity for identity, found in builds.items() if len(found) > 1),
        )

    def blurred(self, frame: Frame) -> Frame:
        """Without the part of its name that cannot be matched."""
        if frame.type == FrameType.PYTHON and self.has_plain_names:
            return frame._replace(symbol=frame.symbol.rpartition(".")[2])
        is_nameless = frame.type == FrameType.NATIVE and self.rebuilt_libraries and _OFFSET_NAME.search(frame.symbol)
        if is_nameless and library_identity(frame.dso) in self.rebuilt_libraries:
            return frame._replace(symbol=f"[unnamed code in {frame.dso}]")  # An offset means nothing in another build.
        return frame


def match_profiles(profiles: Sequence[Profile]) -> list[Profile]:
    """The same profiles, with each function and library named as in the last profile that has it."""
    mismatch = Mismatch.among([(profile.interpreters, profile.mapped_files) for profile in profiles])
    python, native = _PythonNames(profiles, mismatch), _NativeNames(profiles, mismatch)
    renamers = {FrameType.PYTHON: python.rename, FrameType.NATIVE: native.rename}
    matched = []
    for profile in profiles:
        frames = [renamers[f.type](f) if f.type in renamers else f for f in profile.frames]
        # A line's label holds as much path as the profile's files make necessary, so all must know all files.
        matched.append(replace(profile, frames=frames + python.all_files))
    return matched


def match_ids(profile: Profile, model: Profile, key: str) -> dict[int, int]:
    """A pid or tid differs in every run. The nth to start takes the model's nth, and later ones count on."""

    def by_birth(threads: Threads) -> list[int]:
        ids = getattr(threads, key)
        return list(dict.fromkeys(ids[np.lexsort((ids, threads.start_ns))].tolist()))

    known = by_birth(model.threads)
    return dict(zip(by_birth(profile.threads), chain(known, count(max(known, default=0) + 1)), strict=False))


def _lacks_qualified_names(interpreters: Sequence[Interpreter]) -> bool:
    return any(
        each.status == InterpreterStatus.READABLE and each.version < _FIRST_WITH_QUALIFIED_NAMES
        for each in interpreters
    )


class _PythonNames:
    def __init__(self, profiles: Sequence[Profile], mismatch: Mismatch) -> None:
        self._mismatch = mismatch
        frames = [[f for f in profile.frames if f.type == FrameType.PYTHON] for profile in profiles]
        self._depths: defaultdict[str, int] = defaultdict(int)
        for own in frames:
            files: defaultdict[str, set[str]] = defaultdict(set)
            for frame in own:
                files[self._name(frame)].add(frame.file)
            for name, paths in files.items():
                self._depths[name] = max(self._depths[name], _telling_depth(paths))

        self._latest: dict[_Function, Frame] = {}
        self._repeated: set[_Function] = set()  # Such as a file's lambdas: nothing says which became which.
        for own in frames:
            first_lines: dict[_Function, int] = {}
            for frame in own:
                function = self._function(frame)
                self._latest[function] = frame
                if first_lines.setdefault(function, frame.first_line) != frame.first_line:
                    self._repeated.add(function)
        self.all_files = list({frame.file: frame for frame in self._latest.values()}.values())

    def _name(self, frame: Frame) -> str:
        return self._mismatch.blurred(frame).symbol

    def _function(self, frame: Frame) -> _Function:
        name = self._name(frame)
        return name, _path_end(frame.file, self._depths[name])

    def rename(self, frame: Frame) -> Frame:
        function = self._function(frame)
        latest = self._latest[function]
        frame = frame._replace(symbol=function[0], file=latest.file)
        if function in self._repeated or not frame.line:
            return frame
        return frame._replace(line=frame.line - frame.first_line + latest.first_line, first_line=latest.first_line)


def _path_end(path: str, depth: int) -> tuple[str, ...]:
    """Its last `depth` parts, back to where the install's own folders begin."""
    parts = _INSTALL_PREFIX.sub("", path).split("/")
    return tuple(parts[-depth:]) if depth else ()


def _telling_depth(paths: set[str]) -> int:
    """How many of their last parts tell these paths apart. None, for one path: so a file may be renamed."""
    deepest = max(path.count("/") for path in paths) + 1
    most = len({_path_end(path, deepest) for path in paths})
    return next(depth for depth in range(deepest + 1) if len({_path_end(p, depth) for p in paths}) == most)


def library_identity(file_name: str) -> str:
    return _LIBRARY_VERSIONS.sub("", _WHEEL_HASH.sub("", file_name))


def symbol_identity(symbol: str) -> str:
    if symbol.startswith("__pyx_"):  # Cython numbers a module's functions in their order.
        return re.sub(r"(?<=_)\d+", "", symbol)
    return _SYMBOL_VERSIONS.sub("", symbol)


class _NativeNames:
    def __init__(self, profiles: Sequence[Profile], mismatch: Mismatch) -> None:
        frames = [f for profile in profiles for f in profile.frames if f.type == FrameType.NATIVE]
        self._libraries = {library_identity(frame.dso): frame for frame in frames}
        self._symbols = {symbol_identity(frame.symbol): frame.symbol for frame in frames}
        for profile in profiles:  # Two versions that ran side by side are two functions.
            symbols = {frame.symbol for frame in profile.frames if frame.type == FrameType.NATIVE}
            for identity, uses in Counter(map(symbol_identity, symbols)).items():
                if uses > 1:
                    self._symbols.pop(identity, None)
        self._mismatch = mismatch

    def rename(self, frame: Frame) -> Frame:
        library = self._libraries[library_identity(frame.dso)]
        symbol = self._symbols.get(symbol_identity(frame.symbol), frame.symbol)
        return self._mismatch.blurred(frame._replace(symbol=symbol, dso=library.dso, file=library.file))
