"""What the built-in `rl` needs, which depends on its algorithm and its tasks."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from ..config.jobs import Job
from ..errors import InputError, suggest
from ..rl_names import RlChoices
from ..rollout_names import MANISKILL, BadSetting, simulator_of, unversioned
from .groups import Group
from .rollouts import recorded_tasks, requiring, setting_error, settings_of, without_defaults

_DEMOS_CONTROL_MODE = "pd_ee_delta_pos"

# Those of ManiSkill 3.0.1 that have one robot and report success. A test finds them in its registry.
MANISKILL_TASKS = (
    *("AnymalC-Reach", "AssemblingKits", "DrawSVG", "DrawTriangle", "FMBAssembly1Easy", "InsertFlower"),
    *("LiftPegUpright", "OpenCabinetDoor", "OpenCabinetDrawer", "PegInsertionSide", "PickClutterYCB"),
    *("PickCube", "PickCubeSO100", "PickCubeWidowXAI", "PickSingleYCB", "PlaceSphere", "PlugCharger"),
    *("PokeCube", "PullCube", "PullCubeTool", "PushCube", "PushT", "PutCarrotOnPlateInScene"),
    *("PutEggplantInBasketScene", "PutSpoonOnTableClothInScene", "RollBall", "SO100GraspCube", "StackCube"),
    *("StackGreenCubeOnYellowCubeBakedTexInScene", "StackPyramid", "TurnFaucet", "UnitreeGo2-Reach"),
    *("UnitreeG1PlaceAppleInBowl", "UnitreeG1TransportBox"),
    *(f"RotateSingleObjectInHandLevel{level}" for level in range(4)),
    *(f"{task}Level{level}" for task in ("RotateValve", "TriFingerRotateCube") for level in range(5)),
)


def without_unusable_defaults(job: Job, chosen: Callable[[str], str]) -> Job:
    """`train` is the default only for GRPO on our own policy, and `demos` only for the tasks that it records.

    `chosen` gives the text of a JOB.PARAMETER, before its placeholders are filled.
    """

    def names(key: str) -> set[str]:
        return {unversioned(name.strip()) for name in chosen(key).strip("[]").split(",") if name.strip()}

    tasks = names("train.tasks" if chosen("rl.tasks") == "{{ train.tasks }}" else "rl.tasks")
    is_grpo, warm_start = chosen("rl.algorithm") == "grpo", chosen("rl.warm_start")
    has_unknown_tasks = not (tasks or is_grpo) and warm_start and "{{ train." not in warm_start
    if chosen("rl.policy") or has_unknown_tasks or any(simulator_of(task) != MANISKILL for task in tasks):
        return without_defaults(job, ("warm_start", "dataset"))
    is_recorded = tasks <= names("demos.tasks") or "{{" in "".join(tasks | names("demos.tasks"))
    fits = is_recorded and chosen("rl.control_mode") in ("", _DEMOS_CONTROL_MODE)
    unusable = () if fits or chosen("train.dataset") != "{{ demos.out }}" else ("dataset",)
    return without_defaults(job, unusable if is_grpo else ("warm_start", *unusable))


def completed(group: Group) -> Group:
    """Check the settings, and add the packages that they need."""
    settings = settings_of(group)
    choices = RlChoices.of(settings)
    try:
        choices.check()
    except BadSetting as error:
        raise setting_error(group, error) from None
    if not (settings.get("imports") or settings.get("policy") or ":" in choices.reward):
        _check_task_names(group, choices)
    _check_tasks_are_recorded(group, choices)
    return replace(group, job=requiring(group.job, tuple(choices.packages)))


def _check_task_names(group: Group, choices: RlChoices) -> None:
    for task in choices.rollouts.tasks:
        if simulator_of(task) == MANISKILL and task.removesuffix("-v1") not in MANISKILL_TASKS:
            message = (
                f'ManiSkill has no task "{task}" with one robot and a test of success. '
                f"For Gymnasium's, write gym:{task}. If a module of yours registers it, add imports=MODULE. "
                f"{suggest(task, MANISKILL_TASKS)}"
            )
            raise setting_error(group, BadSetting("tasks", message))


def _check_tasks_are_recorded(group: Group, choices: RlChoices) -> None:
    """Otherwise `demos` and `train` would run before the mistake shows."""
    sources = [(recorded_tasks(group), "the dataset of `demos` lacks", "Leave dataset= empty.")]
    warm_start = choices.rollouts.checkpoint or ""
    for train in group.upstream:
        if train.job.name == "train" and train.job.is_built_in and warm_start.startswith("{{ train.out }}"):
            own = settings_of(train)
            if own["obs_mode"] != "state" and not choices.rollouts.policy:
                raise InputError(f"{group.job.name}: RL trains our policy from state. Remove obs_mode=rgb.")
            advice = "To learn it from scratch, use algorithm=sac, with no warm_start."
            sources.insert(
                0,
                (
                    own.get("tasks") or recorded_tasks(train),
                    "the warm start comes from `train`, which does not learn",
                    advice,
                ),
            )
    for known, lacks, advice in sources:
        for task in choices.rollouts.tasks if known else ():
            if unversioned(task) not in map(unversioned, known):
                raise setting_error(group, BadSetting("tasks", f"{lacks} {task}. {advice}"))
