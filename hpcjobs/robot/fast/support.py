"""Where the fast path is known to equal the plain one."""

from typing import Any

from hpcjobs.robot import maniskill
from hpcjobs.robot.fast.drives import DRIVES
from hpcjobs.robot.fast.rules import RULES

VERSIONS = {"ManiSkill": "3.0.1", "SAPIEN": "3.0.3"}
_ROBOTS = ("Panda", "PandaWristCam")


def obstacle(name: str, env: Any) -> str | None:
    """Why the task `name`, built as `env`, has to take the plain path, or None."""
    for package, found in (("ManiSkill", maniskill.VERSION), ("SAPIEN", maniskill.SAPIEN_VERSION)):
        if found != VERSIONS[package]:
            return f"the fast path is for {package} {VERSIONS[package]}, and this is {found}"
    if name not in RULES or not _is_stock(env):
        return "the fast path does not know this task"
    if type(env.agent).__name__ not in _ROBOTS or not _is_stock(env.agent):
        return f"the fast path does not know the robot {env.agent.uid}"
    if env.control_mode not in DRIVES:
        return f"the fast path does not know the control mode {env.control_mode}"
    return None


def _is_stock(thing: object) -> bool:
    """A user's module can register its own class under one of ManiSkill's names."""
    return type(thing).__module__.startswith("mani_skill.")
