"""What a target on the command line means."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from perflat.errors import PerflatError
from perflat.recording.masking import masked_command, masked_text
from perflat.text import decode_argument

_PLACEHOLDER = re.compile(r"(?<!\$)\{(\w+)\}")
_CALLABLE = re.compile(r"(?P<source>.+\.py|[\w.]+)::?(?P<function>[^\W\d][\w.]*)")
_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\$`])*\"""", re.DOTALL)
_SHELL_SYNTAX = re.compile(r"[|&;<>()$`*?\[~\n]|^\s*\w+=|^\s*(?:exit|cd|exec|:)(?:\s|$)")
_OTHER_MODELS = (".pt", ".pth", ".pb", ".h5", ".keras", ".safetensors", ".gguf")


@dataclass(frozen=True)
class Target:
    label: str  # It is only shown, so a command's secrets are masked in it.
    kind: Literal["onnx", "tflite", "callable", "command"]
    source: str = ""  # A model's path, or a function's file or module.
    function: str = ""
    argv: tuple[str, ...] = ()
    python: str | None = None

    @property
    def is_model(self) -> bool:
        return self.kind in ("onnx", "tflite")

    @property
    def is_script(self) -> bool:
        return self.kind == "command" and self.argv[0].endswith(".py")

    @property
    def placeholders(self) -> set[str]:
        return {name for text in (self.source, *self.argv) for name in _PLACEHOLDER.findall(text)}

    def job_fields(self, texts: Mapping[str, str]) -> dict[str, Any]:
        """What the worker needs to know, with each {name} filled in."""
        argv = [fill(word, texts) for word in self.argv]
        if self.is_script and (self.python or not shutil.which(argv[0])):
            argv.insert(0, self.python or sys.executable)
        return {
            "kind": self.kind,
            "source": fill(self.source, texts),
            "function": self.function,
            "argv": argv,
        }

    def interpreter(self) -> list[str]:
        """The start of the worker's command line."""
        if self.kind == "command":
            # The kernel counts the launcher's size in a command's peak memory, so keep it small.
            return [sys.executable, "-I", "-S"]
        return [self.python or sys.executable]


def fill(text: str, texts: Mapping[str, str]) -> str:
    """Replace {name} for each parameter. Other braces, such as awk's or the shell's ${name}, stay."""
    return _PLACEHOLDER.sub(lambda match: texts.get(match[1], match[0]), text)


def find_python(text: str) -> str:
    """An interpreter, given by name, by path, or as its environment's folder."""
    path = os.path.expanduser(text)
    found = shutil.which(os.path.join(path, "bin", "python") if os.path.isdir(path) else path)
    if not found:
        raise PerflatError(
            f"The interpreter {decode_argument(text)} was not found. "
            "Name a python program, or the folder of a virtual environment."
        )
    return os.path.abspath(found)  # Following links would leave the virtual environment.


def _python_target(text: str, label: str) -> Target | None:
    """A model or a function. Either may have spaces in its path, as a command that ends in one has."""
    match = _CALLABLE.fullmatch(text)
    path = match["source"] if match else text
    if len(path.split()) > 1 and not os.path.exists(path):
        first = path.split()[0]
        if shutil.which(first) or first.endswith(".py") or _SHELL_SYNTAX.search(path):
            return None
    if match:
        return Target(label, "callable", path, match["function"])
    if text.lower().endswith((".onnx", ".ort")):
        return Target(label, "onnx", text)
    return Target(label, "tflite", text) if text.lower().endswith(".tflite") else None


def parse_target(text: str) -> Target:
    label = decode_argument(text)
    if target := _python_target(text, label):
        return target
    for at in (match.start() for match in re.finditer("@", text)):
        head, python = text[:at], text[at + 1 :]
        if target := _python_target(head, label):
            return replace(target, python=find_python(python))
        if head.endswith(".py") and os.path.isfile(head):
            return Target(label, "command", argv=(head,), python=find_python(python))
    if os.path.isfile(text):
        if text.endswith(_OTHER_MODELS):
            raise PerflatError(
                f"perflat runs .onnx and .tflite models, and {label} is neither. "
                "Load it in a function, and time that: FILE.py:FUNCTION."
            )
        return Target(label, "command", argv=(text,))
    if re.fullmatch(r"\S+\.py:\S*", text):
        raise PerflatError(f"{label} names no function. Write FILE.py:FUNCTION, and give arguments with --param.")
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise PerflatError(f"Cannot read the command {label}: {str(error).lower()}.") from None
    if not words:
        raise PerflatError("A target is empty. Name a model, FILE.py:FUNCTION, or a command.")
    needs_shell = _SHELL_SYNTAX.search(_QUOTED.sub("", text))
    if needs_shell:
        return Target(masked_text(label), "command", argv=("/bin/sh", "-c", text))
    return Target(label if masked_command(words) == words else _masked_label(words), "command", argv=tuple(words))


def command_target(words: Sequence[str]) -> Target:
    """The words after `--`."""
    if len(words) == 1:
        return parse_target(words[0])
    return Target(_masked_label(words), "command", argv=tuple(words))


def _masked_label(words: Sequence[str]) -> str:
    shown = (
        masked if re.fullmatch(r"[\w@%+=:,./{}-]+", word) else shlex.quote(masked)
        for word, masked in zip(words, masked_command(words), strict=True)
    )
    return decode_argument(" ".join(shown))


def graph_target(path: str) -> Target:
    """benchmark_model's --graph, which takes a TFLite model under any file name."""
    target = _python_target(path, decode_argument(path))
    return target if target and target.is_model else Target(decode_argument(path), "tflite", path)


def with_interpreters(targets: Sequence[Target], pythons: Sequence[str]) -> list[Target]:
    """Each target that needs an interpreter and names none, once in each of these."""
    found = {text: find_python(text) for text in pythons}
    crossed = []
    for target in targets:
        if not found or target.python or (target.kind == "command" and not target.is_script):
            crossed.append(target)
            continue
        for text, python in found.items():
            suffix = f"@{decode_argument(text)}" if len(found) > 1 else ""
            crossed.append(replace(target, label=target.label + suffix, python=python))
    return crossed
