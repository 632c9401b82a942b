"""Reaches into other packages: waits for their import without causing it, and wraps their functions."""

from __future__ import annotations

import sys
from functools import update_wrapper
from importlib import import_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any


class Hooks:
    """A set of changes to the running program, which `remove` takes back."""

    def __init__(self) -> None:
        self._awaited: dict[str, Callable[[ModuleType], None]] = {}
        self._searching: set[str] = set()
        self._wrapped: list[tuple[Any, str, Any, Any]] = []

    def when_imported(self, name: str, callback: Callable[[ModuleType], None]) -> None:
        """Call back once the module has run: now, or at the end of its import."""
        if sys.modules.get(name) is not None:
            callback(import_module(name))  # This waits if another thread is still running the module.
            return
        self._awaited[name] = callback
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def wrap(self, owner: Any, name: str, around: Callable[..., Any]) -> None:
        """Have owner.name(...) call around(original, ...)."""
        original = getattr(owner, name)

        def wrapper(*arguments: Any, **options: Any) -> Any:
            try:
                return around(original, *arguments, **options)
            finally:
                del arguments  # A traceback would keep them, and TFLite counts the references to its objects.

        # The entry itself is put back: looking it up unbinds a native method for good.
        self._wrapped.append((owner, name, vars(owner).get(name, original), wrapper))
        setattr(owner, name, update_wrapper(wrapper, original))

    def remove(self) -> None:
        self._awaited.clear()
        if self in sys.meta_path:
            sys.meta_path.remove(self)
        while self._wrapped:
            owner, name, original, wrapper = self._wrapped.pop()
            if getattr(owner, name) is wrapper:  # Else somebody has wrapped ours, and it must stay.
                setattr(owner, name, original)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        """As a finder on sys.meta_path: let the others find the module, and stand in for its loader."""
        if name not in self._awaited or name in self._searching:
            return None
        self._searching.add(name)
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        finally:
            self._searching.discard(name)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _ReportingLoader(spec, self._imported)  # type: ignore[assignment]
        return spec

    def _imported(self, name: str, module: ModuleType) -> None:
        callback = self._awaited.pop(name, None)
        if callback is not None:
            callback(sys.modules.get(name, module))


class _ReportingLoader:
    def __init__(self, spec: ModuleSpec, report: Callable[[str, ModuleType], None]) -> None:
        self._spec = spec
        self._loader: Any = spec.loader
        self._report = report

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        self._report(self._spec.name, module)
