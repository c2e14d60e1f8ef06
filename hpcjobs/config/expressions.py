"""Arithmetic and conditions over a job's parameters, in Python's syntax. Nothing in them is ever executed."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..errors import InputError
from .document import Node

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


@dataclass(frozen=True)
class Expression:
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


def read_expression(node: Node) -> Expression:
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
