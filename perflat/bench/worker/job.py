"""Sets a target up, times it, and tells perflat as it goes, in one JSON object a line."""

from __future__ import annotations

import json
import os
import sys
import time
import traceback
from typing import Any

from . import TargetError, callables, commands, models
from .timing import Limits, time_phase

_LOADERS = {
    "onnx": models.load_onnx,
    "tflite": models.load_tflite,
    "callable": callables.load_callable,
    "command": commands.load_command,
}


def run_job(path: str) -> None:
    with open(path, encoding="utf-8") as file:
        job = json.load(file)
    with open(job["channel"], "w", encoding="utf-8", buffering=1) as channel:

        def send(event: str, **fields: Any) -> None:
            channel.write(json.dumps({"event": event, **fields}) + "\n")

        advice = ""
        try:
            target = _LOADERS[job["kind"]](job)
            advice = target.advice
            send("ready", seconds=target.init_seconds, peak_bytes=target.init_peak_bytes, notes=target.notes)
            for phase in ("warmup", "measured"):
                time_phase(phase, target, Limits(**job[phase]), job["delay_seconds"], send, time)
            if target.close:
                target.close()
        except TargetError as error:
            send("error", message=str(error), add_output=isinstance(error, commands.CommandFailed))
        except BaseException as error:  # The target may call sys.exit().
            traceback.print_exc()
            message = describe(error)
            if advice:
                message = f"The model failed: {str(error).strip().rstrip('.')}. {advice}"
            send("error", message=message, add_output=isinstance(error, SystemExit))
        else:
            send("done")


def describe(error: BaseException) -> str:
    """The exception, with the line of the target's own code that led to it."""
    if isinstance(error, ModuleNotFoundError) and error.name:
        return (
            f"{error.name} is not installed in {sys.executable}. "
            "Install it there, or name another interpreter with --python."
        )
    own_folder = os.path.dirname(__file__)
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith((own_folder, "<frozen"))
    ]
    libraries = os.path.dirname(os.__file__)
    users = [f for f in frames if "-packages/" not in f.filename and not f.filename.startswith(libraries)]
    place = "".join(f" (at {frame.filename}:{frame.lineno})" for frame in (users or frames)[-1:])
    text = str(error).strip()
    return f"{type(error).__name__}{': ' if text else ''}{text}{place}"
