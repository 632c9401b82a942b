"""Lets a command line written for TFLite's benchmark_model run unchanged, or says why it cannot."""

import re
from collections.abc import Collection, Sequence

from perflat.errors import PerflatError

_SWITCHES = ("--enable_op_profiling", "--use_xnnpack")
_TRUTH_VALUES = ("true", "false", "1", "0")
_DELEGATES = {"use_nnapi": "NNAPI", "use_legacy_nnapi": "NNAPI", "use_gpu": "GPU", "use_hexagon": "Hexagon"}
_DELEGATE_SETTING = re.compile(r"(?:(?:disable_)?nnapi|gpu|hexagon)_\w+")
# There, -1 threads leaves the choice to the runtime, and a negative least time is none.
_UNSET = re.compile(r"--(?:num_threads=-1|input_layer\w*=)")
_SAME_MEANING = (
    (re.compile(r"(--num_threads)=0"), r"\1=1"),
    (re.compile(r"(--(?:warmup_)?min_secs)=-[\d.]+"), r"\1=0"),
)


def translate_flags(arguments: Sequence[str], known: Collection[str]) -> tuple[list[str], list[str]]:
    """The arguments as click needs them, and those that are ignored.

    Hyphens and underscores are both accepted in a flag's name. benchmark_model only warns of a flag that it does
    not know. So does a command line with its --graph, and any other is refused for what may be a typing error.
    """
    spellings = {name.replace("-", "_").lstrip("_"): name for name in known if name.startswith("--")}
    is_lenient = any(argument.partition("=")[0] == "--graph" for argument in arguments)
    translated, ignored = [], []
    remaining = list(arguments)
    while remaining:
        argument = remaining.pop(0)
        name, equals, value = argument.partition("=")
        if not name.startswith("--"):
            translated.append(argument)
            continue
        bare = name[2:].replace("-", "_")
        name = spellings.get(bare, name)
        if (bare in _DELEGATES or name in _SWITCHES) and not equals:
            equals = "="
            value = remaining.pop(0) if remaining and remaining[0].lower() in _TRUTH_VALUES else "true"
        elif name == "--num_threads" and not equals and remaining:
            equals, value = "=", remaining.pop(0)
        if bare in _DELEGATES:
            _refuse_if_on(name, _DELEGATES[bare], value)
        elif bare not in (*spellings, "help") and (is_lenient or _DELEGATE_SETTING.fullmatch(bare)):
            has_value = not equals and remaining and not remaining[0].startswith("-")
            ignored.append(f"{argument} {remaining.pop(0)}" if has_value else argument)
        elif not _UNSET.fullmatch(flag := name + equals + value):
            for pattern, replacement in _SAME_MEANING:
                flag = match.expand(replacement) if (match := pattern.fullmatch(flag)) else flag
            translated.append(flag)
    return translated, ignored


def _refuse_if_on(flag: str, delegate: str, value: str) -> None:
    """To ignore it would give the CPU's times under an accelerator's name."""
    if value.lower() not in ("false", "0", ""):
        raise PerflatError(
            f"{flag} is for benchmark_model's {delegate} delegate, which is Android-only. "
            "perflat runs models on a Linux CPU, so leave the flag out. "
            "To time work on a GPU, wrap it in FILE.py:FUNCTION.",
            exit_status=2,
        )
