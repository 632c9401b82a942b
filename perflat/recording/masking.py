"""Takes the secrets out of a command line, which recordings keep and pages show."""

import re
from collections.abc import Sequence

MASK = "***"

_SECRET_ANYWHERE = re.compile(r"passw(or)?d|passphrase|secret|credential|api[-_.]?key|(access|private)[-_.]?key")
_SECRET_ENDING = re.compile(
    r"((^|[-_.])(key|pass|pw|pwd|pat|sig|signature|jwt|bearer|creds|dsn)|token|auth|authorization|cookie)[-_]?\d*$"
)
_FLAG = re.compile(r"(--?[\w.-]+)(=.*)?", re.DOTALL)
_VARIABLE = re.compile(r"([\w.-]+)=.*", re.DOTALL)
_SCRIPT_FLAG = re.compile(r"-[a-zA-Z]*c")
_HEADER = re.compile(r"([\w-]+): .*", re.DOTALL)
# Within a shell's script, a URL's query or JSON: `--name value`, `name=value` and `"name": value`.
_NAME = re.compile(r"""(?<![\w.-])(-[\w.-]++(?=[ \t]++[^-\s])|[\w.-]++(?=\\?["']?[ \t]*+[=:]))[\\"']*+[ \t=:]++""")
_VALUE = re.compile(r"""\\?"(?:\\.|[^"\\])*+"?|'[^']*+'?|(?:(?i:bearer|basic|token) +)?(?:\\.|[^\s"'&;|])++""")
# A password may hold @ and /. A port followed by a path is none.
_URL_PASSWORD = re.compile(r"(://[^\s/:]{0,256}:)(?!\d+[/?])\S{1,4096}@")
_URL_TOKEN = re.compile(r"(https?://)[^\s/:@?]++@")
# Clients that take a password after a flag which does not say so. A space stands for what parts two words.
_CLIENT_FLAGS = {
    r"mysql\w*|mariadb[\w-]*": "-p",
    r"sshpass|mongo\w*|(?:docker|podman) login": "-p ?",
    r"redis-(?:cli|benchmark)": "-a ",
    r"curl": r"(?:-u|--user) ?[\w.@-]*+:",
}


def _client_password(gap: str, within_command: str, value: str) -> re.Pattern[str]:
    flags = "|".join(f"(?:{name})(?: {within_command}{{0,1024}}?)?? {flag}" for name, flag in _CLIENT_FLAGS.items())
    return re.compile(rf"(?<![\w.-])({flags.replace(' ', gap)})(?:{value})")


_CLIENT_IN_WORDS = _client_password("\0", "(?s:.)", "[^\0]++")
_CLIENT_IN_TEXT = _client_password(r"(?:[ \t]++)", r"[^;&|\n]", _VALUE.pattern)


def masked_command(words: Sequence[str]) -> list[str]:
    """Masks the values of arguments that are named like secrets, and the passwords in URLs."""
    words = _CLIENT_IN_WORDS.sub(rf"\1{MASK}", "\0".join(words)).split("\0") if words else []
    return [_masked_word(word, previous) for previous, word in zip(["", *words], words, strict=False)]


def masked_text(text: str) -> str:
    """The same for several words in one string."""
    text = _URL_TOKEN.sub(rf"\1{MASK}@", _URL_PASSWORD.sub(rf"\1{MASK}@", text))
    text = _CLIENT_IN_TEXT.sub(rf"\1{MASK}", text)
    kept, position = [], 0
    for name in _NAME.finditer(text):
        if name.start() >= position and _is_secret(name[1]) and (value := _VALUE.match(text, name.end())):
            kept.append(text[position : name.end()])
            position = value.end()
    return MASK.join([*kept, text[position:]])


def _masked_word(word: str, previous: str) -> str:
    flag = _FLAG.fullmatch(previous)
    if flag and not flag[2] and _is_secret(flag[1]) and not word.startswith("--"):
        return MASK
    named = _VARIABLE.fullmatch(word) or _HEADER.fullmatch(word)
    if named and _is_secret(named[1]) and not _SCRIPT_FLAG.fullmatch(previous):
        return word[: named.end(1) + 1] + MASK  # The value may hold spaces.
    return masked_text(word)


def _is_secret(name: str) -> bool:
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "-", name).lower()
    return bool(_SECRET_ANYWHERE.search(name) or _SECRET_ENDING.search(name))
