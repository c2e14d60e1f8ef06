"""The demonstrations that a training uses: which are usable, and what its policy remembers of them."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, cast

import numpy as np

from ..envs.tasks import SeenStarts
from ..evaluation.simulation import Simulation
from ..program import InputError

if TYPE_CHECKING:  # They import ManiSkill and h5py, which other simulators do without.
    from ..data.dataset import Demo
    from ..evaluation.maniskill_simulation import ManiSkillSimulation


def usable_demos(
    simulation: Simulation, demos: Mapping[str, Sequence["Demo"]], seen: Mapping[str, SeenStarts]
) -> dict[str, Sequence["Demo"]]:
    """Return those along which a curriculum can start an episode."""
    usable: dict[str, Sequence[Demo]] = {}
    for task in simulation.tasks:
        aside = set(seen[task.name].validation if task.name in seen else ())
        usable[task.name] = [
            demo
            for demo in demos[task.name]
            if demo.start.digest not in aside
            and cast("ManiSkillSimulation", simulation).can_reproduce(task, demo)
        ]
        if not usable[task.name]:
            raise InputError(
                f"this curriculum starts episodes along demonstrations, but {task.name} has none whose "
                "start can be reproduced. Record them on physx_cpu, each with a seed, or change --curriculum."
            )
    return usable


def check_actions(demos: Mapping[str, Sequence["Demo"]], action_size: int) -> None:
    """Check every demonstration now, because a lesson might first draw a bad one hours into the run."""
    for demo in (demo for own in demos.values() for demo in own):
        from ..data.dataset import read_trajectory

        actions = read_trajectory(demo).actions
        if actions.shape[1:] != (action_size,) or not np.isfinite(actions).all():
            raise InputError(
                f"{demo.file}: {demo.key} has actions that are not {action_size} finite numbers each. Remove "
                "the episode, or record it again."
            )


def seen_starts(
    earlier: Mapping[str, SeenStarts], used: Mapping[str, Sequence["Demo"]]
) -> dict[str, SeenStarts]:
    """Return the warm start's starts, for all its tasks, and those of the demonstrations in use.

    A task that used no demonstration is left out. An evaluation would otherwise warn that it was given the
    wrong dataset.
    """
    seen = dict(earlier)
    for name, demos in used.items():
        if demos:
            old = seen.get(name, SeenStarts([], [], []))
            seeds = sorted({*old.seeds, *(demo.start.seed for demo in demos)})
            training = list(dict.fromkeys([*old.training, *(demo.start.digest for demo in demos)]))
            seen[name] = SeenStarts(seeds, training, old.validation)
    return seen
