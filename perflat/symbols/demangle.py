"""Turns a linker's symbol into a short name: no parameters, template arguments, hashes or clone suffixes."""

import itertools
import re

import pycxxfilt

from perflat.text import decode_name

MAX_MANGLED_BYTES = 8192  # The demangler recurses on the C stack.
MAX_BACK_REFERENCES = 24  # Each can double the demangled name.
MAX_NAME_CHARACTERS = 300

_CLONE_SUFFIX = re.compile(
    r"(?:\.(?:cold|part|isra|constprop|lto_priv|llvm|localalias|warm|__uniq|specialized)(?:\.\d+)*)+$"
)
_OPENMP_SUFFIX = re.compile(r"\.(?:_omp_fn|omp_outlined)[\w.]*$")
_CXX_BACK_REFERENCE = re.compile("S[0-9A-Z]{1,2}_|T[0-9]{0,2}_")
_RUST_BACK_REFERENCE = re.compile("B[0-9a-zA-Z]{0,3}_")
_FIRST_NAME = re.compile("_ZZ*N[KVRO]*|_R.*?C(?:s[0-9a-zA-Z]*_)?(?=[0-9])")
_LENGTH = re.compile("[0-9]{1,4}")
_PARENTHESES = re.compile(r"\([^()]*\)")
_ANGLES = re.compile(r"<[^<>]*>")
_NOISE = re.compile(r"\(anonymous namespace\)::|\[abi:\w+\]|^.*? thunk to |(?<=std::)__(?:cxx11|1)::")
_QUALIFIERS = re.compile(r"(?: const| volatile| &&?)+(?=::|$)| requires .*| \[enable_if.*")
_OPERATOR = re.compile(r"\boperator(?:\(\)|<=>|<<=?|>>=?|->\*?|[<>]=?| (?:new|delete)\b)")
# Stand-ins from a private-use block keep an operator's brackets apart from those of arguments.
_HIDE, _SHOW = (
    str.maketrans("()<> ", "\ue000\ue001\ue002\ue003\ue004"),
    str.maketrans("\ue000\ue001\ue002\ue003\ue004", "()<> "),
)
_LAMBDA = re.compile(r"::(?:'lambda\d*'|\$_\d+)(?:::operator\ue000\ue001)?")

_RUST_HASH = re.compile(r"::h[0-9a-f]{16}$")
_RUST_ESCAPE = re.compile(r"(?:(?<!\w)_)?\$(\w+)\$")
_RUST_ESCAPES = {"SP": "@", "BP": "*", "RF": "&", "LT": "<", "GT": ">", "LP": "(", "RP": ")", "C": ","}
_RUST_ANGLES = re.compile(r"(\w?)(::)?<([^<>]*)>")


def short_name(symbol: bytes, like_perf: bool = False) -> str:
    """perf keeps the compiler's clones of a C function apart, such as `parse.cold`."""
    name, at, place = decode_name(symbol).partition("@")
    is_mangled = name.startswith(("_Z", "_R"))
    if is_mangled or not like_perf:
        name = _CLONE_SUFFIX.sub("", name)
    if is_mangled:
        name = _shorten_mangled(name) or name
    if len(name) > MAX_NAME_CHARACTERS:
        name = name[: MAX_NAME_CHARACTERS - 3] + "..."
    return name + at + place


def demangle(symbol: str) -> str | None:
    if len(symbol) > MAX_MANGLED_BYTES:
        return None
    if symbol.startswith("_R") and len(_RUST_BACK_REFERENCE.findall(symbol)) > MAX_BACK_REFERENCES:
        return None
    references = _CXX_BACK_REFERENCE.finditer(symbol) if symbol.startswith("_Z") else iter(())
    if excess := next(itertools.islice(references, MAX_BACK_REFERENCES, None), None):
        # The later ones stand in arguments, which are dropped anyway: make each refer to something small.
        tail = _CXX_BACK_REFERENCE.sub(lambda match: "S_" if match[0][0] == "S" else "1T", symbol[excess.start() :])
        symbol = symbol[: excess.start()] + tail
    try:
        full_name: str | None = pycxxfilt.demangle(symbol)
    except ValueError:
        return None
    return full_name


def _shorten_mangled(symbol: str) -> str | None:
    full_name = demangle(_OPENMP_SUFFIX.sub("", symbol))
    if full_name is None:
        return _leading_name(symbol)
    if symbol.startswith("_R") or _RUST_HASH.search(full_name):
        return _shorten_rust(full_name)
    return _shorten_cxx(full_name)


def _leading_name(symbol: str) -> str | None:
    """The name up to its first template argument. For the few symbols that cannot be demangled."""
    start = _FIRST_NAME.match(symbol)
    position, parts = start.end() if start else len(symbol), []
    while length := _LENGTH.match(symbol, position):
        position = length.end() + int(length[0])
        parts.append(symbol[length.end() : position])
    return "::".join(parts) if position < len(symbol) else None


def _without(pattern: re.Pattern[str], text: str) -> str:
    """Remove nested brackets, innermost first."""
    count = 1
    while count:
        text, count = pattern.subn("", text)
    return text


def _shorten_cxx(full_name: str) -> str:
    text = _OPERATOR.sub(lambda match: match[0].translate(_HIDE), _NOISE.sub("", full_name))
    text = _without(_PARENTHESES, text)
    name = _last_name(_without(_ANGLES, text))
    # Much hot code is a lambda inlined into a generic wrapper, such as std::function's. Only the function
    # that holds the lambda tells one such wrapper from the next.
    if not _LAMBDA.search(name) and (first_lambda := _LAMBDA.search(text)):
        holder = _last_name(_without(_ANGLES, text[: first_lambda.start()]).rpartition("<")[2])
        name = f"{name} [{holder}]" if holder != name else name
    name = re.sub(r"(?:::\{lambda\})+", "::{lambda}", _LAMBDA.sub("::{lambda}", name))
    return name.translate(_SHOW)


def _last_name(text: str) -> str:
    """Drop the return type that comes before a name. A conversion operator's name has spaces of its own."""
    head, operator, target_type = _QUALIFIERS.sub("", text).strip().partition("::operator ")
    return head.rpartition(" ")[2] + operator + target_type


def _shorten_rust(full_name: str) -> str:
    text = _RUST_HASH.sub("", full_name).replace("..", "::")
    text = _RUST_ESCAPE.sub(_unescape_rust, text).replace("->", "")
    count = 1
    while count:
        text, count = _RUST_ANGLES.subn(_drop_rust_generics, text)
    return re.sub(r"\{\{closure\}\}|\{closure#\d+\}", "{closure}", text)


def _unescape_rust(match: re.Match[str]) -> str:
    if re.fullmatch("u[0-9a-f]{2,3}", match[1]):
        return chr(int(match[1][1:], 16))
    return _RUST_ESCAPES.get(match[1], match[0])


def _drop_rust_generics(match: re.Match[str]) -> str:
    """`Vec<T>` gives `Vec`, `<Vec as Drop>` gives `Vec`, and `::<impl Add for u8>` gives `::u8`."""
    before, separator, inside = match[1], match[2] or "", match[3]
    if inside.startswith("impl "):
        return before + separator + inside.removeprefix("impl ").rpartition(" for ")[2]
    return before if before or separator else inside.partition(" as ")[0]
