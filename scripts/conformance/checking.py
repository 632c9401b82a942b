"""What the checks of every sort of data share."""

import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

Row = dict[str, str]  # One file's row in the README, by column.


class MismatchError(Exception):
    pass


def expect(what: str, found: float, expected: float, tolerance: float = 0) -> None:
    if not abs(found - expected) <= tolerance:
        raise MismatchError(f"{what}: {found:,}, where {expected:,} is right")


def perflat(*arguments: str | Path) -> str:
    run = subprocess.run([sys.executable, "-m", "perflat", *arguments], capture_output=True, text=True)
    if run.returncode != 0:
        raise MismatchError(f"`perflat {arguments[0]}` failed: {run.stderr.strip()}")
    return run.stdout


def perflat_json(*arguments: str | Path) -> dict[str, Any]:
    document: dict[str, Any] = json.loads(perflat(*arguments, "--format", "json"))
    return document


def listed_files(readme: str, section: str) -> list[Row]:
    """The rows of the section's tables whose first column is `File`."""
    text = re.search(rf"^## {re.escape(section)}\s*$(.*?)(?=^## |\Z)", readme, re.MULTILINE | re.DOTALL)
    rows: list[Row] = []
    for table in re.findall(r"^\| *File *\|.*\n(?:\|.*\n?)+", text[1] if text else "", re.MULTILINE):
        titles, _, *lines = (
            [cell.strip(" `") for cell in line.strip().strip("|").split("|")] for line in table.splitlines()
        )
        rows += [dict(zip(titles, cells, strict=True)) for cells in lines]
    return rows
