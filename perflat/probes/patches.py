"""Wrappers that are in place only while somebody records, so that a server runs as before once perflat has left."""

from __future__ import annotations

from . import transport

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_INHERITED = object()
_patches: list[tuple[Any, str, Any, Any]] = []


def patch(owner: Any, name: str, wrapper: Any) -> None:
    original = vars(owner).get(name, _INHERITED)
    setattr(owner, name, wrapper)
    _patches.append((owner, name, original, wrapper))


def _switch(is_recording: bool) -> None:
    for owner, name, original, wrapper in _patches if is_recording else reversed(_patches):
        present, wanted = (original, wrapper) if is_recording else (wrapper, original)
        if vars(owner).get(name, _INHERITED) is not present:  # Somebody else has patched it since.
            continue
        if wanted is _INHERITED:
            delattr(owner, name)
        else:
            setattr(owner, name, wanted)


transport.on_switch(_switch)
