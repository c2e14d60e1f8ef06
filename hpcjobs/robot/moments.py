"""What a scene reports of an episode."""

from dataclasses import dataclass

from hpcjobs.robot.tasks import Array, Tree


@dataclass(frozen=True)
class Moment:
    """One episode between two steps."""

    observation: Tree
    state: Tree
    instruction: str | None = None
    """The task's own, if it has one."""


@dataclass(frozen=True)
class Stretch:
    """What one episode did during a chunk of actions."""

    success: Array
    """After each step that it took."""
    states: list[Tree]
    """After each step, if they were asked for."""
    end: Moment
