"""Keys, tokens and passwords: read a job's own, find those that are written out, and mask both."""

import functools
import json
import os
import re
from pathlib import Path
from typing import Collection, Dict, Iterator, List, Mapping, Optional, Tuple

from .formats import Failure

CARRIER = "HPCJOBS_SECRET_"  # The prefix of variables that pass on the secrets of a user's own script.
# Most of these patterns are compiled at their first use, since `status` seldom needs them.
_SECRET_NAME = re.compile(
    r"(?:API_?KEY|ACCESS_KEY|SECRET(?:_KEY)?|PASSW(?:OR)?D|(?:WANDB|OPENAI|COMET|LICENSE)_KEY"
    r"|(?:HF|HUB|FACE|GH|GITLAB|AUTH|API|ACCESS|BOT|SLACK|SESSION)_TOKEN)$"
)
_SUSPECT_WORDS = ("KEY", "SECRET", "PASSW", "TOKEN")  # Each of those names holds one.
_VALUE = re.compile(r"""'([^'\n]{1,4096})'|"([^"$`\n]{1,4096})"|([^\s'"$`;&|()<>,\\]{1,4096})""")
_ASSIGNMENT = (
    r"(?<![\w-])(?:(?P<flag>--[\w-]{1,60})(?:=|[ \t]{1,20}(?!-))"
    r"""|(?P<name>[A-Za-z_]\w{0,80})(?:=(?:"?\$\{\w{1,80}:?[-=])?|["']\] ?= ?| = (?=["'])))"""
)
_KNOWN_FORMATS = (
    r"\b(hf_[A-Za-z0-9]{30,}|gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,}|AKIA[A-Z0-9]{16}"
    r"|sk-(?=[\w-]{0,200}[A-Za-z0-9]{16})[\w-]{32,})|hooks\.slack\.com/services/([\w/]{20,})"
    r"""|\bwandb login(?: --[\w-]{1,20}){0,3} ["']?(\w{32,})"""
    r"|://[\w.-]{1,80}:([^\s/@$]{1,200})@(?!sha256:)"
    r"|\bBearer ([\w.~+/-]{16,})"
)
# As programs print their settings, and as they stand in an address.
_PRINTED = r"""(?<![\w-])(?P<name>[A-Za-z_][\w-]{0,80})["']?: (?=\S)"""
_IN_URL = r"(?i)[?&](?:\w{0,20}token|key|sig|signature)=([\w.~%+/=-]{6,})"
# A path, a model's own token, a dotted name, a file, or the name of a variable.
_NOT_A_SECRET = (
    r"(/|\.\.?/|[~<{*$]).*|\[\w+\]|[a-z_]+(\.[a-z_]+)+|[\w./-]+\.(json|ya?ml|txt|env|toml|pem|key)"
    r"|[A-Z_]+_(KEY|TOKEN)"
)


@functools.lru_cache(4096)
def is_secret_name(name: str) -> bool:
    name = name.replace("-", "_").lstrip("_").upper()
    return bool(_SECRET_NAME.search(name)) and not name.startswith(("NO_", "HAS_", "USE_"))


def _is_suspect(name: str) -> bool:
    return is_secret_name(name) or name.upper().endswith("TOKEN")


def is_secret(name: str, value: str) -> bool:
    if (
        not _is_suspect(name)
        or re.fullmatch(_NOT_A_SECRET, value)
        or value.lower() in ("true", "false", "none")
    ):
        return False
    if is_secret_name(name):
        return len(value) >= (4 if "PASS" in name.upper() else 8)
    # Any other token may be a language model's, so its value must look random.
    looks_random = len(value) >= 16 and re.search("[0-9]", value) and "special_token" not in value
    return bool(looks_random)


def _named_secrets(text: str, naming: str) -> Iterator[Tuple[int, int]]:
    capitals = text.upper()
    if not any(word in capitals for word in _SUSPECT_WORDS):
        return
    end = 0
    for match in re.finditer(naming, text):
        name = match["name"] or match["flag"]
        found = _VALUE.match(text, match.end()) if match.end() >= end and _is_suspect(name) else None
        if found:
            start, end = found.span(found.lastindex or 0)
            last = end - (text[end - 1] == "}")
            if is_secret(name, text[start:last]):
                yield start, last


def written_secrets(text: str) -> Iterator[Tuple[int, int]]:
    """The start and end of each secret that is written out in the text."""
    yield from _named_secrets(text, _ASSIGNMENT)
    for match in re.finditer(_KNOWN_FORMATS, text):
        yield match.span(match.lastindex or 0)


def secret_spans(text: str) -> List[Tuple[int, int]]:
    """As `written_secrets`, with those that a program has printed or that stand in an address."""
    in_addresses = (match.span(1) for match in re.finditer(_IN_URL, text))
    return sorted([*written_secrets(text), *_named_secrets(text, _PRINTED), *in_addresses])


def redact(text: str, known: Collection[str] = ()) -> str:
    """Masks the `known` values, and whatever looks like a secret in a script or a log."""
    for value in known:
        text = text.replace(value, "...")
    pieces, place = [], 0
    for start, end in secret_spans(text):
        if start >= place:
            pieces += [text[place:start], "..."]
        place = max(place, end)
    return "".join([*pieces, text[place:]])


def secret_values(variables: Mapping[str, str], declared: Collection[str]) -> List[str]:
    """The values to mask, longest first, since one may contain another. Very short ones are left out."""
    values = {
        value
        for name, value in variables.items()
        if name in declared or name.startswith(CARRIER) or is_secret(name, value)
        if len(value) >= (8 if value.isdigit() else 4)
    }
    return sorted(values, key=len, reverse=True)


def declared_in(secrets: Mapping[str, str], names: Collection[str]) -> List[str]:
    """Which of a secrets file's variables to mask. It may also hold settings like WANDB_MODE=offline."""
    return [n for n, value in secrets.items() if n in names or re.fullmatch(r"(?=.*\d)[\w+=-]{16,}", value)]


def parse_secrets(text: str, file: str) -> Dict[str, str]:
    """NAME=value lines. An error never quotes a line, and no value is ever evaluated."""
    found = {}
    for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
        line = line.strip()
        if not line or line.startswith("#"):
            continue
        match = re.fullmatch(r"(?:export\s+)?([A-Za-z_][A-Za-z0-9_]*)\s*=(.*)", line)
        value = _unquote(match.group(2)) if match and "\0" not in line else None
        if not match or value is None:
            raise Failure("missing-secret", f"{file}:{number}: write NAME=value, on one line")
        found[match.group(1)] = value
    return found


def _unquote(text: str) -> Optional[str]:
    """Quoted as in a shell. None for a quote that is not closed."""
    quoted = re.fullmatch(r"""\s*(?:'([^']*)'|"((?:[^"\\]|\\.)*)")(?:\s+#.*)?""", text)
    if quoted:
        return quoted.group(1) or re.sub(r'\\(["\\$`])', r"\1", quoted.group(2) or "")
    return None if text.lstrip().startswith(("'", '"')) else re.split(r"\s#", text)[0].strip()


def read_secrets(names: Collection[str], file: Optional[Path]) -> Dict[str, str]:
    """The named secrets, from the environment or else the file. With no names, all that the file holds."""
    found = {name: os.environ[name] for name in names if os.environ.get(name)}
    if file and (not names or len(found) < len(names)):
        try:
            data = file.read_bytes()
            text = data.decode(json.detect_encoding(data))
        except (OSError, UnicodeError) as error:
            reason = error.strerror if isinstance(error, OSError) else "it is not UTF-8"
            raise Failure("missing-secret", f"cannot read the secrets file {file}: {reason}") from None
        stored = parse_secrets(text, str(file))
        found = dict({n: v for n, v in stored.items() if n in names or not names}, **found)
    for name in names:
        if not found.get(name):
            place = f", or add it to {file}" if file else ""
            raise Failure("missing-secret", f"the secret {name} is not set. Export it{place}")
    return found
