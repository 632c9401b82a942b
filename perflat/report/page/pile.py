"""Holds what a recording's windows give, in memory that does not grow with their number."""

from collections.abc import Callable, Sized
from typing import Generic, TypeVar

_Rows = TypeVar("_Rows", bound=Sized)


class Pile(Generic[_Rows]):
    """`shrink` makes one smaller table of several. It never gets the newest, so a single window loses nothing here."""

    def __init__(self, shrink: Callable[[list[_Rows]], _Rows], room_rows: int) -> None:
        self.tables: list[_Rows] = []
        self._shrink, self._room_rows = shrink, room_rows

    def add(self, rows: _Rows) -> None:
        if sum(map(len, self.tables)) > self._room_rows:
            self.tables = [self._shrink(self.tables)]
            # So the time stays linear where they do not shrink much.
            self._room_rows = max(self._room_rows, 2 * len(self.tables[0]))
        self.tables.append(rows)
