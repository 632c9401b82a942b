"""Files of Linux perf: each opens, and every one of its samples is shown or its absence explained."""

import re
from pathlib import Path
from typing import Any

from scripts.conformance.checking import MismatchError, Row, expect, perflat, perflat_json

_LEFT_OUT = re.compile(r"(?:Left out:|;) ([\d,]+) (of \w+ \w+|damaged)")
_OTHER_EVENT = re.compile(r"(\S+) \(([\d,]+)\)")


def check(folder: Path, expected: Row) -> str:
    path, count = folder / f"{expected['File']}.data", _number(expected["Samples, of all events"])
    report = perflat_json("report", "-i", path, "--sort", "comm")
    left_out = _left_out(report)
    expect("samples shown or explained", report["samples"] + sum(left_out.values()), count)
    if any("damaged" in warning or "kptr_restrict" in warning for warning in report["warnings"]):
        raise MismatchError(f"a whole file from another machine got these warnings: {report['warnings']}")
    if not any("no measure of time" in warning for warning in report["warnings"]):
        latency_seconds = sum(row["latency_seconds"] for row in report["rows"])
        expect("the rows' latency", latency_seconds, report["wall_seconds"], tolerance=1e-6)

    # The explanations name flags that show the rest. Those must work.
    others = [name for name, _ in _OTHER_EVENT.findall(_accounting(report))]
    if others or "of idle CPUs" in left_out:
        choices = [[], *(["--event", name] for name in others)]
        reports = [perflat_json("report", "-i", path, "--model", "perf", *choice) for choice in choices]
        reachable = sum(each["samples"] + _left_out(each).get("of exited threads", 0) for each in reports)
        expect("samples of all events, by --model perf", reachable, count)
    perflat("report", "-i", path)
    reasons = [f"{number:,} {reason}" for reason, number in left_out.items()]
    return ", ".join([f"{report['samples']:,} of {count:,} samples shown", *reasons])


def _number(text: str) -> int:
    return int(text.replace(",", ""))


def _accounting(report: dict[str, Any]) -> str:
    return next((warning for warning in report["warnings"] if "Left out:" in warning), "")


def _left_out(report: dict[str, Any]) -> dict[str, int]:
    return {reason: _number(number) for number, reason in _LEFT_OUT.findall(_accounting(report))}
