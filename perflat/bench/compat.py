"""Lets a command line written for TFLite's benchmark_model run unchanged, or says why it cannot."""

import re
from collections.abc import Collection, Sequence

from perflat.errors import PerflatError

_SWITCHES = ("--enable_op_profiling", "--use_xnnpack")
_TRUTH_VALUES = ("true", "false", "1", "0")
_ACCELERATOR_FLAG = re.compile(r"--(use_(?:nnapi|gpu|hexagon)|(?:disable_)?nnapi_\w+|gpu_\w+|hexagon_\w+)")


def translate_flags(arguments: Sequence[str], known: Collection[str]) -> list[str]:
    """The arguments as click needs them. Hyphens and underscores are both accepted in a flag's name."""
    spellings = {name.replace("-", "_").lstrip("_"): name for name in known if name.startswith("--")}
    translated = []
    remaining = list(arguments)
    while remaining:
        argument = remaining.pop(0)
        name, equals, value = argument.partition("=")
        if not name.startswith("--"):
            translated.append(argument)
            continue
        bare = name[2:].replace("-", "_")
        name = spellings.get(bare, name)
        accelerator = _ACCELERATOR_FLAG.fullmatch(f"--{bare}")
        if (accelerator or name in _SWITCHES) and not equals:
            equals = "="
            value = remaining.pop(0) if remaining and remaining[0].lower() in _TRUTH_VALUES else "true"
        if not accelerator:
            translated.append(name + equals + value)
        elif value.lower() not in ("false", "0", ""):
            delegate = "NNAPI" if "nnapi" in bare else "Hexagon" if "hexagon" in bare else "GPU"
            raise PerflatError(
                f"{name} is for benchmark_model's {delegate} delegate, which is Android-only. "
                "perflat runs models on a Linux CPU, so leave the flag out. "
                "To time work on a GPU, wrap it in FILE.py:FUNCTION.",
                exit_status=2,
            )
    return translated
