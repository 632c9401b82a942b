"""Keeps names from the profiled program as plain text wherever they are written."""

import os
import re

# C0 and C1 controls, line separators, the bidirectional overrides and lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_FORMULA_STARTS = ("=", "+", "-", "@")


def decode_name(raw: bytes) -> str:
    """Decode UTF-8, spelling each invalid byte as \\xNN so that every output stays valid Unicode."""
    return raw.decode("utf-8", "backslashreplace")


def decode_argument(argument: str) -> str:
    """The same for a path or an argument that Python has already decoded."""
    return decode_name(os.fsencode(argument))


def printable(text: str) -> str:
    """Spell out the characters that a terminal would act on."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def csv_cell(text: str) -> str:
    """Text that a spreadsheet will not take for a formula, nor a terminal for a command."""
    text = printable(text)
    return "'" + text if text.lstrip().startswith(_FORMULA_STARTS) else text
