"""Read YAML into a tree that remembers the file and line of every value.

Scalars stay text until the reader of their key parses them, so YAML never turns `2:00:00` or `010` into a
number. The JSON Schema helpers let each reader declare its keys once, for itself and for editors.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, TypeVar

import yaml

from ..errors import InputError, suggest

T = TypeVar("T")
MAX_BYTES = 1 << 20
MAX_DEPTH = 30
MAX_VALUES = 100_000

Schema = dict[str, Any]
SCALAR: Schema = {"type": ["string", "number", "boolean", "null"]}
SCALARS: Schema = {"anyOf": [SCALAR, {"type": "array", "items": SCALAR}]}  # One value, or a list of them.


def with_keys(keys: Mapping[str, Schema]) -> Schema:
    """The schema of a mapping that allows only these keys."""
    return {"type": ["object", "null"], "properties": dict(keys), "additionalProperties": False}


def with_values(values: Schema) -> Schema:
    """The schema of a mapping whose keys the user chooses."""
    return {"type": ["object", "null"], "additionalProperties": values}


def any_of(*choices: Schema) -> Schema:
    return {"anyOf": list(choices)}


def described(schema: Schema, description: str) -> Schema:
    return schema | {"description": description}


class YamlNode(NamedTuple):
    """A value from a file or the command line. Errors cite `where`, such as "hpcjobs.yaml:4", and `name`."""

    value: dict[str, YamlNode] | list[YamlNode] | str | None
    where: str
    name: str = "the file"
    quoted: bool = False

    def fail(self, message: str) -> NoReturn:
        raise InputError(f"{self.where}: {message}")

    def mapping(self, allowed: Collection[str] | None = None) -> dict[str, YamlNode]:
        if self.value is None:
            return {}
        if not isinstance(self.value, dict):
            self.fail(f"{self.name} must hold `key: value` pairs.")
        for key, node in self.value.items():
            if allowed is not None and key not in allowed:
                node.fail(f'unknown key "{key}" in {self.name}. {suggest(key, allowed)}')
        return self.value

    def fields(self, allowed: Collection[str]) -> dict[str, YamlNode]:
        """The mapping, without the keys that were left empty. Fails for a key that is not allowed."""
        return {key: node for key, node in self.mapping(allowed).items() if node.value is not None}

    def text(self) -> str:
        if not isinstance(self.value, str):
            found = "empty" if self.value is None else "a list or pairs"
            self.fail(f"{self.name} must be one value, not {found}.")
        if "\0" in self.value:
            self.fail(f"{self.name} holds a NUL character, which no command can be given.")
        return self.value

    def items(self) -> list[YamlNode]:
        """One value counts as a list of one."""
        if isinstance(self.value, list):
            return self.value
        return [] if self.value is None else [self]

    def parse(self, parser: Callable[[str], T]) -> T:
        """Parse the text. A ValueError becomes an InputError that names the file and the line."""
        try:
            return parser(self.text())
        except ValueError as error:
            self.fail(f"{self.name}: {error}")


def read_text(path: Path, label: str) -> str:
    try:
        with path.open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{label}: cannot read it: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"{label}: larger than {MAX_BYTES >> 20} MiB. Is it the right file?")
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{label}:{line}: not UTF-8 text. Save the file as UTF-8.") from None


def read_document(path: Path, label: str) -> YamlNode:
    return parse_document(read_text(path, label), label)


def read_packaged(name: str, label: str) -> YamlNode:
    """Read a YAML file of this package. libyaml is faster, and its poorer messages do not matter here."""
    tree = yaml.compose(
        Path(__file__).with_name(name).read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    )
    return _Converter(label).convert(tree, "the file", 0) if tree else YamlNode(None, label)


def parse_document(text: str, label: str) -> YamlNode:
    try:
        tree = yaml.compose(text, Loader=yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        raise InputError(_syntax_error(error, text, label)) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise InputError(f"{label}:{line}: remove the control character on this line.") from None
    except RecursionError:
        raise InputError(f"{label}:1: nested more than {MAX_DEPTH} deep.") from None
    return YamlNode(None, f"{label}:1") if tree is None else _Converter(label).convert(tree, "the file", 0)


def _syntax_error(error: yaml.MarkedYAMLError, text: str, label: str) -> str:
    number = error.problem_mark.line if error.problem_mark else 0
    line = "".join(text.split("\n")[number : number + 1])
    advice = "Check the indentation, and quote a value that holds `: ` or ` #`."
    if "\t" in line:
        advice = "Use spaces, not tabs."
    elif "\xa0" in "".join(text.split("\n")[max(0, number - 1) : number + 1]):
        advice = "Replace the no-break spaces here with plain ones."
    elif "{{" in line:
        advice = "Quote a value that starts with {{, holds `: `, or has {{ inside [ ] or { }."
    elif error.context_mark and error.context_mark.line != number:
        advice = (
            f"Check what starts on line {error.context_mark.line + 1}: its indentation, brackets and quotes."
        )
    return f"{label}:{number + 1}: not valid YAML: {error.problem}. {advice}"


class _Converter:
    """Converts PyYAML's tree to ours, and limits its size, since aliases can expand without end."""

    def __init__(self, label: str) -> None:
        self.label = label
        self.count = 0

    def location(self, tree: yaml.Node) -> str:
        return f"{self.label}:{tree.start_mark.line + 1}"

    def fail(self, tree: yaml.Node, message: str) -> NoReturn:
        raise InputError(f"{self.location(tree)}: {message}")

    def convert(self, tree: yaml.Node, name: str, depth: int, key: yaml.Node | None = None) -> YamlNode:
        """A value in a mapping gets the line of its `key`."""
        self.count += 1
        if depth > MAX_DEPTH or self.count > MAX_VALUES:
            self.fail(
                tree, f"more than {MAX_DEPTH} levels or {MAX_VALUES:,} values, once aliases are expanded."
            )
        if not tree.tag.startswith("tag:yaml.org,2002:") or "python/" in tree.tag:
            self.fail(
                tree, f"YAML tags such as {tree.tag} are not supported. Quote a value that starts with `!`."
            )
        where = self.location(key or tree)
        if isinstance(tree, yaml.SequenceNode):
            return YamlNode([self.convert(item, name, depth + 1) for item in tree.value], where, name)
        if isinstance(tree, yaml.MappingNode):
            return YamlNode(self.pairs(tree, depth), where, name)
        # A bare ~ is kept as text: as a path it is the home folder.
        if tree.tag.endswith(":null") and tree.value != "~":
            return YamlNode(None, where, name)
        return YamlNode(tree.value, where, name, quoted=bool(getattr(tree, "style", None)))

    def pairs(self, tree: yaml.MappingNode, depth: int) -> dict[str, YamlNode]:
        own: dict[str, YamlNode] = {}
        inherited: dict[str, YamlNode] = {}
        for key, value in tree.value:
            if not isinstance(key, yaml.ScalarNode):
                self.fail(key, 'quote a value that starts with {{, like "{{ seed }}".')
            if key.value in own:
                self.fail(
                    key, f'"{key.value}" is repeated; the first is at {own[key.value].where}. Keep one.'
                )
            node = self.convert(value, key.value, depth + 1, key)
            if key.value == "<<":
                for source in node.items():
                    inherited = source.mapping() | inherited
            else:
                own[key.value] = node
        return inherited | own
