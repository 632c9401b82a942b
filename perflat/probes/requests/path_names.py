"""Names for the paths of requests whose route is unknown. A segment stays only if it reads like part of a route."""

from __future__ import annotations

import re

MAX_PATH_NAMES = 1000
_LONGEST_SEGMENT = 40
_MOST_DIGITS = 4

# As in items, getUser, v1beta2, resnet50 and v1.5, joined as in bert-base:predict and app.min.js.
_WORD = r"(?:[A-Z]?[a-z]+(?:[A-Z][a-z]{2,})*\d{0,3}|v\d{1,2}(?:\.\d{1,2}|(?:alpha|beta)\d?))"
_EXTENSION = r"\.(?:min|html?|css|m?js|map|json|xml|txt|ico|png|svg|gif|jpe?g|webp|woff2?|wasm|php|ya?ml)"
_ROUTE_SEGMENT = re.compile(rf"[._]{{0,2}}{_WORD}(?:[-_:]{_WORD})*(?:{_EXTENSION})*_{{0,2}}", re.ASCII)
# What follows one of these is a person's name or a secret, however much it reads like a word.
_BEFORE_IDENTITY = re.compile(
    r"u|people|(?:.*[-_])?(?:user|username|account|profile|member|customer|client|patient|employee|student|author"
    r"|person|contact|owner|tenant|email|avatar|reset|invite|verify|confirm|activate|unsubscribe|token|session|key"
    r"|password)s?",
    re.IGNORECASE,
)
_ACTIONS = frozenset(("me", "new", "list", "search", "login", "logout", "register", "signup", "settings", "refresh"))


def _is_route_word(segment: str, previous: str) -> bool:
    if len(segment) > _LONGEST_SEGMENT or not _ROUTE_SEGMENT.fullmatch(segment):
        return not segment
    if len(previous) <= _LONGEST_SEGMENT and _BEFORE_IDENTITY.fullmatch(previous):
        return segment in _ACTIONS
    return sum(map(str.isdigit, segment)) <= _MOST_DIGITS


class PathNames:
    """Clients choose paths, so the number of names is capped."""

    def __init__(self) -> None:
        self._names: set[str] = set()

    def name(self, method: str, path: str) -> str:
        name = f"{method} {path}"
        if name in self._names:
            return name
        segments = path.split("/")
        kept = [each if _is_route_word(each, before) else "{id}" for before, each in zip(["", *segments], segments)]
        name = f"{method} {'/'.join(kept)}"
        if name not in self._names and len(self._names) >= MAX_PATH_NAMES:
            return "(other paths)"
        self._names.add(name)
        return name
