"""The `remotes` section: how to reach other machines."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from .document import SCALAR, YamlNode, described
from .text import parse_path

REMOTE_KEYS = {
    "host": described(SCALAR, "As for ssh: user@host, or a Host of your SSH config. By default, the name."),
    "dir": described(SCALAR, "The project's folder over there. ~ and $VARIABLES are those over there."),
    "hpcjobs": described(SCALAR, "The path of hpcjobs over there, or shell that ends in its command."),
}


class Remote(NamedTuple):
    name: str
    where: str
    host: str
    dir: str
    hpcjobs: str | None = None


def check_name(name: str, node: YamlNode) -> str:
    """The name of a site or of a remote. It becomes a folder's."""
    if not re.fullmatch(r"[A-Za-z][\w-]{0,63}", name, re.ASCII):
        node.fail(f'"{name}" cannot be a name here. Start with a letter, then use letters, digits, _ and -.')
    return name


def read_remotes(*sections: YamlNode | None) -> dict[str, Remote]:
    """A key in a later section replaces that key alone."""
    nodes: dict[str, YamlNode] = {}
    fields: dict[str, dict[str, YamlNode]] = {}
    for section in filter(None, sections):
        for name, node in section.mapping().items():
            nodes[check_name(name, node)] = node
            fields.setdefault(name, {}).update(node.fields(REMOTE_KEYS))
    return {name: _read_remote(name, node, fields[name]) for name, node in nodes.items()}


def _read_remote(name: str, node: YamlNode, fields: Mapping[str, YamlNode]) -> Remote:
    texts = {key: value.text() for key, value in fields.items()}
    for key, text in texts.items():
        if not text.strip() or not text.isprintable():
            fields[key].fail(f"{key} must be one line of text.")
    if not re.fullmatch(r"\w[\w.@-]*", texts.setdefault("host", name), re.ASCII):
        fields["host"].fail(
            "host is a name like fir or me@login.example.org. Put a port or an option in your SSH config."
        )
    if "dir" in fields:
        fields["dir"].parse(parse_path)
    return Remote(name, node.where, texts["host"], texts.get("dir", ""), texts.get("hpcjobs"))
