"""Walk a pipeline without recursion, since it may have more stages than Python's stack has frames."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

Node = TypeVar("Node", bound=Hashable)


def upstream_first(targets: Iterable[Node], upstream: Callable[[Node], Iterable[Node]]) -> list[Node]:
    """The targets and all that they need, each once, and each after what it needs."""
    ordered: list[Node] = []
    seen: set[Node] = set()
    path: list[Node] = []
    unvisited = [iter(targets)]
    while unvisited:
        for node in unvisited[-1]:
            if node not in seen:
                seen.add(node)
                path.append(node)
                unvisited.append(iter(upstream(node)))
                break
        else:
            unvisited.pop()
            if path:
                ordered.append(path.pop())
    return ordered
