"""A job's parameters, and the expressions that `when`, `derive` and `rules` compute from them."""

from __future__ import annotations

import ast
import json
import math
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ..errors import InputError, suggest
from .document import SCALAR, SCALARS, YamlNode, any_of, parse_document, with_keys
from .text import Template, parse_template
from .units import parse_switch

Scalar = int | float | bool | str
TYPES = ("int", "float", "bool", "str", "path", "list", "mapping")
IF_FALSE = ("omit", "negate")
RESERVED = ("seed", "out", "outs", "python", "flags", "hydra")
_BOUNDS = {
    "min": ("at least", operator.ge),
    "max": ("at most", operator.le),
    "above": ("above", operator.gt),
    "below": ("below", operator.lt),
}
PARAM_KEYS = {
    "type": {"enum": list(TYPES)},
    "default": any_of(SCALARS, {"type": "object"}),
    "identity": any_of(SCALAR, with_keys({"unless": SCALARS})),
    "choices": SCALARS,
    "when": SCALAR,
    "derive": SCALAR,
    "if_false": {"enum": list(IF_FALSE)},
    **dict.fromkeys(_BOUNDS, SCALAR),
}
# Digits with a leading zero, such as 010, are text and not a number.
_NUMBER = re.compile(r"[+-]?((0|[1-9][0-9]{0,300})(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?")


class Value(NamedTuple):
    """A value as the user wrote it, before its placeholders are filled.

    The command gets the text unchanged. A run's identity uses `number`, so 3e-4 and 0.0003 are the same run.
    """

    template: Template
    where: str
    number: int | float | bool | None = None


class Param(NamedTuple):
    name: str
    type: str
    default: Value | None
    required: bool = False
    identity: str = "always"  # Whether it is part of a run's identity: "always", "never" or "unless".
    choices: tuple[str, ...] = ()
    identity_unless: Value | None = None  # The X of `identity: {unless: X}`.
    bounds: tuple[tuple[str, float], ...] = ()
    when: Expression | None = None
    derive: Expression | None = None
    if_false: str | None = None

    def parse(self, text: str, where: str) -> Value | None:
        """Returns None if the text leaves the parameter unset. Raises ValueError if it is not allowed."""
        if text == "" and self.type != "str":
            if self.type in ("path", "list", "mapping") or self.default is None:
                return None
            raise ValueError("needs a value.")
        if self.choices and read_scalar(text) not in map(read_scalar, self.choices):
            raise ValueError(f'"{text}" is not one of its choices. {suggest(text, self.choices)}')
        if self.type == "bool":
            return Value((text,), where, parse_switch(text))
        if self.type in ("int", "float"):
            return self._number(text, where)
        if self.type == "list":
            text = ",".join(item.strip() for item in text.removeprefix("[").removesuffix("]").split(","))
        if self.type == "mapping":
            text = mapping_text(text)
        return Value(parse_template(text, is_path=self.type == "path"), where)

    def _number(self, text: str, where: str) -> Value:
        number = read_scalar(text)
        if isinstance(number, str | bool):
            raise ValueError(f'"{text}" is not a number. For text, declare the parameter with `type: str`.')
        if self.type == "int" and not isinstance(number, int):
            raise ValueError(f'"{text}" is not a whole number.')
        if not all(_BOUNDS[kind][1](number, bound) for kind, bound in self.bounds):
            allowed = " and ".join(f"{_BOUNDS[kind][0]} {bound}" for kind, bound in self.bounds)
            raise ValueError(f"{text} is out of range. It must be {allowed}.")
        return Value((str(number) if self.type == "int" else text,), where, number)


def read_value(node: YamlNode, is_path: bool = False, strict: bool = False) -> Value:
    return Value(node.parse(lambda text: parse_template(text, is_path=is_path, strict=strict)), node.where)


def read_scalar(text: str) -> Scalar:
    """The boolean or number that the text stands for, or else the text. 2.0 gives the int 2."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if not _NUMBER.fullmatch(text) or not math.isfinite(float(text)):
        return text
    if text.lstrip("+-").isdecimal():
        return int(text)
    number = float(text)
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


def mapping_text(source: str | YamlNode) -> str:
    """A mapping in YAML or JSON, as JSON with sorted keys, so that every spelling of it is the same run."""
    try:
        node = parse_document(source, "it") if isinstance(source, str) else source
    except InputError:
        node = YamlNode(None, "")
    # Without a space after the colon, YAML takes a whole pair for a key.
    if not isinstance(node.value, dict) or any(
        n.value is None and re.search("[:=]", k) for k, n in node.value.items()
    ):
        raise ValueError(
            "write it as a mapping, like '{key: value, other: 2}', with a space after each colon."
        )
    return json.dumps(_plain(node), sort_keys=True, ensure_ascii=False)


def _plain(node: YamlNode) -> object:
    if isinstance(node.value, dict):
        return {key: _plain(child) for key, child in node.value.items()}
    if isinstance(node.value, list):
        return list(map(_plain, node.value))
    if node.value is None or node.quoted:
        return node.value
    scalar = read_scalar(node.value)
    return float(scalar) if type(scalar) is int and not node.value.lstrip("+-").isdecimal() else scalar


def read_param(name: str, node: YamlNode, base: Param | None = None) -> Param:
    """`base` is the built-in parameter that `node` adjusts."""
    if not re.fullmatch(r"[A-Za-z_][\w-]*", name, re.ASCII) or name in RESERVED:
        node.fail(
            f'"{name}" cannot name a parameter. Use letters, digits, _ and -, but not {", ".join(RESERVED)}.'
        )
    is_long_form = isinstance(node.value, dict) and (
        not base or base.type != "mapping" or "default" in node.value
    )
    fields = node.mapping(PARAM_KEYS) if is_long_form else {"default": node}
    default = fields.get("default")
    is_number = (not default or default.value is None) and fields.keys() & {"derive", *_BOUNDS}
    param = base or Param(name, "float" if is_number else _type_of(default), None, required=True)
    if "type" in fields:
        kind = fields["type"].text()
        if kind not in TYPES:
            fields["type"].fail(f'unknown type "{kind}". {suggest(kind, TYPES)}')
        param = param._replace(type=kind)
    if "choices" in fields:
        param = param._replace(choices=tuple(item.text() for item in fields["choices"].items()))
    param = _read_constraints(param, fields)
    if "if_false" in fields:
        param = _read_if_false(param, fields["if_false"])
    if "identity" in fields:
        param = _read_identity(param, fields["identity"])
    if default is None:
        return param
    return param._replace(required=False, default=_read_default(param, default._replace(name=name)))


def _read_constraints(param: Param, fields: Mapping[str, YamlNode]) -> Param:
    bounds = dict(param.bounds)
    for kind in _BOUNDS:
        if kind not in fields:
            continue
        bound = read_scalar(fields[kind].text())
        if isinstance(bound, str | bool) or param.type not in ("int", "float"):
            fields[kind].fail(f"{kind} needs a number, and a parameter of type int or float.")
        bounds[kind] = bound
    if "derive" in fields and "default" in fields:
        fields["derive"].fail(f"{param.name} has both `derive` and `default`. Keep one.")
    when = read_expression(fields["when"]) if "when" in fields else param.when
    derive = param.derive
    if "derive" in fields:
        derive = read_expression(fields["derive"])
    elif "default" in fields:
        derive = None
    return param._replace(bounds=tuple(bounds.items()), when=when, derive=derive)


def _read_if_false(param: Param, node: YamlNode) -> Param:
    if node.text() not in IF_FALSE:
        node.fail(f'unknown if_false "{node.text()}". {suggest(node.text(), IF_FALSE)}')
    if param.type != "bool":
        node.fail(f"if_false needs a parameter of type bool, and {param.name} is of type {param.type}.")
    return param._replace(if_false=node.text())


def _read_identity(param: Param, node: YamlNode) -> Param:
    if isinstance(node.value, dict) and "unless" in node.mapping(["unless"]):
        return param._replace(identity="unless", identity_unless=_read_default(param, node.value["unless"]))
    return param._replace(identity="always" if node.parse(parse_switch) else "never")


def _read_default(param: Param, node: YamlNode) -> Value | None:
    if node.value is None:
        return None
    if param.type == "list":
        node = node._replace(value=",".join(item.text() for item in node.items()))
    elif param.type == "mapping" and isinstance(node.value, dict):
        try:
            node = node._replace(value=mapping_text(node))
        except ValueError as error:
            node.fail(f"{node.name}: {error}")
    return node.parse(lambda text: param.parse(text, node.where))


def _type_of(default: YamlNode | None) -> str:
    if default and isinstance(default.value, list):
        return "list"
    if default and isinstance(default.value, dict):
        return "mapping"
    if not default or default.quoted or not isinstance(default.value, str):
        return "str"
    # `lr: 1` must also accept lr=0.5, so a number implies float. Only `type: int` gives an int.
    return {bool: "bool", str: "str"}.get(type(read_scalar(default.value)), "float")


MAX_EXPRESSION_LENGTH = 500
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: math.pow,
    ast.USub: operator.neg,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Not: operator.not_,
    ast.In: lambda one, many: one in many,
    ast.NotIn: lambda one, many: one not in many,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    f.__name__: f for f in (int, round, abs, min, max, len, math.ceil)
}
_CONSTANTS = {"true": True, "false": False, "null": None}
_SYNTAX = (ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.Constant, ast.List, ast.Tuple)


class Expression(NamedTuple):
    """Arithmetic or a condition in Python's syntax. We interpret its tree, and never pass it to `eval`."""

    text: str
    where: str
    tree: ast.expr
    names: tuple[str, ...]

    def evaluate(self, value_of: Callable[[str], Any]) -> Any:
        try:
            result = _evaluate(self.tree, value_of)
            if isinstance(result, int | float) and not abs(result) < 1e300:
                raise OverflowError("the result is too large")
            return result
        except (ArithmeticError, TypeError, ValueError) as error:
            raise InputError(
                f"{self.where}: cannot work out `{self.text}` with {self.operands(value_of)}: {error}."
            ) from None

    def operands(self, value_of: Callable[[str], Any]) -> str:
        """The names that it reads and their values, for a message."""
        return ", ".join(f"{name}={value_of(name)}".replace("=None", " unset") for name in self.names)


def read_expression(node: YamlNode) -> Expression:
    text = node.text().strip()
    try:
        if len(text) > MAX_EXPRESSION_LENGTH or "{{" in text:
            raise SyntaxError
        tree = ast.parse(text, mode="eval").body
        return Expression(text, node.where, tree, tuple(dict.fromkeys(_names_in(tree))))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        node.fail(
            f"`{text[:60]}` is not an expression. Write one like `batch % k == 0`, with bare names, "
            f"arithmetic, comparisons, and, or, not, and {', '.join(_FUNCTIONS)}."
        )


def _names_in(tree: ast.AST) -> list[str]:
    """The parameters that the tree reads. Raises SyntaxError for syntax that `_evaluate` does not support."""
    if isinstance(tree, ast.Name) or (isinstance(tree, ast.Attribute) and isinstance(tree.value, ast.Name)):
        return [] if ast.unparse(tree) in _CONSTANTS else [ast.unparse(tree)]
    if isinstance(tree, ast.Call) and ast.unparse(tree.func) in _FUNCTIONS and not tree.keywords:
        return [name for argument in tree.args for name in _names_in(argument)]
    if not isinstance(tree, (*_SYNTAX, *_OPERATORS, ast.And, ast.Or, ast.Load)):
        raise SyntaxError
    return [name for child in ast.iter_child_nodes(tree) for name in _names_in(child)]


def _evaluate(tree: ast.expr, value_of: Callable[[str], Any]) -> Any:
    def inner(child: ast.expr) -> Any:
        return _evaluate(child, value_of)

    match tree:
        case ast.Constant():
            return tree.value
        case ast.List() | ast.Tuple():
            return [inner(item) for item in tree.elts]
        case ast.UnaryOp():
            return _OPERATORS[type(tree.op)](inner(tree.operand))
        case ast.BinOp():
            operands = inner(tree.left), inner(tree.right)
            if not all(isinstance(operand, int | float) for operand in operands):
                raise TypeError("arithmetic needs numbers")
            return _OPERATORS[type(tree.op)](*operands)
        case ast.BoolOp():
            stops_on = isinstance(tree.op, ast.Or)  # `or` stops at a true operand, and `and` at a false one.
            for operand in tree.values:
                result = inner(operand)
                if bool(result) == stops_on:
                    break
            return result
        case ast.Compare():
            values = [inner(tree.left), *map(inner, tree.comparators)]
            return all(_OPERATORS[type(op)](*values[i : i + 2]) for i, op in enumerate(tree.ops))
        case ast.IfExp():
            return inner(tree.body if inner(tree.test) else tree.orelse)
        case ast.Call():
            return _FUNCTIONS[ast.unparse(tree.func)](*map(inner, tree.args))
    name = ast.unparse(tree)
    return _CONSTANTS[name] if name in _CONSTANTS else value_of(name)
