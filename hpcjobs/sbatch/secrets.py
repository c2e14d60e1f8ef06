"""Find keys, tokens and passwords that are written out, so that no copy and no message repeats one."""

from __future__ import annotations

import re
from collections.abc import Iterator

_SURE = re.compile(
    r"(?:API_?KEY|ACCESS_KEY|SECRET(?:_KEY)?|PASSW(?:OR)?D|(?:WANDB|OPENAI|COMET|LICENSE)_KEY"
    r"|(?:HF|HUB|FACE|GH|GITLAB|AUTH|API|ACCESS|BOT|SLACK|SESSION)_TOKEN)$"
)
_VALUE = re.compile(r"""'([^'\n]{1,4096})'|"([^"$`\n]{1,4096})"|([^\s'"$`;&|()<>,\\]{1,4096})""")
_NAMED = re.compile(
    r"(?<![\w-])(?:(?P<flag>--[\w-]{1,60})(?:=|[ \t]{1,20}(?!-))"
    r"""|(?P<name>[A-Za-z_]\w{0,80})(?:=(?:"?\$\{\w{1,80}:?[-=])?|["']\] ?= ?| = (?=["'])))"""
)
_SHAPES = re.compile(
    r"\b(hf_[A-Za-z0-9]{30,}|gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,}|sk-[\w-]{32,}|AKIA[A-Z0-9]{16})"
    r"""|\bwandb login(?: --[\w-]{1,20}){0,3} ["']?(\w{32,})"""
    r"|://[\w.-]{1,80}:([^\s/@$]{1,200})@(?!sha256:)"
    r"|\bBearer ([\w.~+/-]{16,})"
)
# A path, a model's own token, a dotted name, a file, or the name of a variable.
_INNOCENT = re.compile(
    r"(/|\.\.?/|[~<{]).*|\[\w+\]|[a-z_]+(\.[a-z_]+)+|[\w./-]+\.(json|ya?ml|txt|env|toml|pem|key)"
    r"|[A-Z_]+_(KEY|TOKEN)"
)


def is_secret_name(name: str) -> bool:
    name = name.replace("-", "_").lstrip("_").upper()
    return bool(_SURE.search(name)) and not name.startswith(("NO_", "HAS_", "USE_"))


def _is_secret(name: str, value: str) -> bool:
    if _INNOCENT.fullmatch(value) or value.lower() in ("true", "false", "none"):
        return False
    if is_secret_name(name):
        return len(value) >= (4 if "PASS" in name.upper() else 8)
    # Any other token may be a language model's, so its value must look the part.
    return name.upper().endswith("TOKEN") and len(value) >= 16 and bool(re.search("[0-9]", value))


def written_secrets(text: str) -> Iterator[tuple[int, int]]:
    """Where each starts and ends."""
    end = 0
    for match in _NAMED.finditer(text):
        name = match["flag"] or match["name"]
        is_suspect = match.end() >= end and (is_secret_name(name) or name.upper().endswith("TOKEN"))
        if is_suspect and (found := _VALUE.match(text, match.end())):
            (start, end), value = found.span(found.lastindex or 0), found[found.lastindex or 0]
            if _is_secret(name, value.removesuffix("}")):
                yield start, end - value.endswith("}")
    for match in _SHAPES.finditer(text):
        yield match.span(match.lastindex or 0)


def redact(text: str) -> str:
    pieces, place = [], 0
    for start, end in sorted(written_secrets(text)):
        pieces += [text[place:start], "..."] if start >= place else []
        place = max(place, end)
    return "".join([*pieces, text[place:]])
