"""The fast path: the same episodes as the plain path, bit for bit, without most of ManiSkill's Python.

It has three parts. Controllers turn actions into the Panda's drive targets, and round as ManiSkill's do, in
float32. Task rules read success and observations straight from PhysX. `FastScene` steps with both.

All of this uses private parts of ManiSkill and SAPIEN, so `why_unsupported` admits only the versions, tasks,
robots and control modes that the tests compare with the plain path. `Scene` compares a sample of episodes
again at run time.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np
import torch

from . import maniskill
from .maniskill import PlainScene, sapien
from .tasks import Array, ChunkResult, EnvState, Start, Tree

Quaternion: TypeAlias = tuple[np.float32, ...]

_ZERO = np.float32(0)
_IK_ITERATIONS = 100


class Controller(Protocol):
    def prepare(self, chunk: Array) -> Array:
        """Turn each action into a command, doing all the work that does not depend on the robot's pose."""

    def apply(self, command: Array) -> None: ...


class StockController:
    """ManiSkill's own controller, for modes whose result depends on how torch rounds."""

    def __init__(self, agent: Any) -> None:
        self._controller = agent.controller

    def prepare(self, chunk: Array) -> Array:
        return chunk

    def apply(self, command: Array) -> None:
        self._controller.set_action(torch.tensor(command)[None])


class JointPosController:
    """A command holds the arm's joint targets, followed by one target for both fingers."""

    def __init__(self, agent: Any) -> None:
        self._arm, gripper = (agent.controller.controllers[part] for part in ("arm", "gripper"))
        self._robot = agent.robot._objs[0]
        self._setters = [joint._objs[0].set_drive_target for joint in (*self._arm.joints, *gripper.joints)]
        self._ranges = [
            (slice(*agent.controller.action_mapping[name]), *_centre_and_half_range(part))
            for name, part in (("arm", self._arm), ("gripper", gripper))
            if part.config.normalize_action
        ]

    def prepare(self, chunk: Array) -> Array:
        commands = chunk.copy()
        for columns, middle, reach in self._ranges:
            commands[:, columns] = middle + reach * chunk[:, columns].clip(-1, 1)
        return commands

    def apply(self, command: Array) -> None:
        finger = float(command[-1])
        targets = (*self._arm_targets(command[:-1]).tolist(), finger, finger)
        for set_target, target in zip(self._setters, targets, strict=True):
            set_target(target)

    def _arm_targets(self, command: Array) -> Array:
        return command


class JointDeltaController(JointPosController):
    def _arm_targets(self, command: Array) -> Array:
        targets: Array = self._robot.qpos[:-2] + command
        return targets


class EndEffectorDeltaController(JointPosController):
    """Moves the hand without turning it, using ManiSkill's own inverse kinematics solver."""

    def __init__(self, agent: Any) -> None:
        super().__init__(agent)
        kinematics = self._arm.kinematics
        self._solve, self._link = kinematics.pmodel.compute_inverse_kinematics, kinematics.end_link_idx
        self._movable = kinematics.qmask.numpy().astype(np.int32)
        self._base, self._hand = self._arm.root_link._objs[0], self._arm.ee_link._objs[0]

    def _arm_targets(self, command: Array) -> Array:
        joints = self._robot.qpos
        solution, solved, _ = self._solve(
            self._link, self._goal(command), joints, self._movable, max_iterations=_IK_ITERATIONS
        )
        targets: Array = (solution if solved else joints)[:-2]
        return targets

    def _goal(self, shift: Array) -> Any:
        """Return the hand's target pose in the frame of the base, which is never exactly upright."""
        base, hand = self._base.entity_pose, self._hand.entity_pose
        turn = tuple(base.q)
        undo = _conjugate(turn)
        position = _rotate(undo, -base.p) + _rotate(undo, hand.p)
        facing = np.array(_product(undo, tuple(hand.q)))
        return sapien.Pose(shift + position, -facing if facing[0] < 0 else facing)


def _product(left: Quaternion, right: Quaternion) -> Quaternion:
    """Multiply quaternions. Keep the order of the terms: another would round differently from ManiSkill."""
    (a, b, c, d), (w, x, y, z) = left, right
    return (
        a * w - b * x - c * y - d * z,
        a * x + b * w + c * z - d * y,
        a * y - b * z + c * w + d * x,
        a * z + b * y - c * x + d * w,
    )


def _conjugate(turn: Quaternion) -> Quaternion:
    return turn[0], -turn[1], -turn[2], -turn[3]


def _rotate(turn: Quaternion, point: Array) -> Array:
    return np.array(_product(_product(turn, (_ZERO, *point)), _conjugate(turn))[1:])


def _centre_and_half_range(controller: Any) -> tuple[Array, Array]:
    low = controller.action_space_low.numpy()
    high = controller.action_space_high.numpy()
    return (high + low) / 2, (high - low) / 2


CONTROLLERS: dict[str, Callable[[Any], Controller]] = {
    "pd_ee_delta_pos": EndEffectorDeltaController,
    "pd_ee_delta_pose": StockController,
    "pd_joint_delta_pos": JointDeltaController,
    "pd_joint_pos": JointPosController,
}


# Relative to the threshold. For the smallest, 5 mm, this is still 30 times float32's error at half a metre.
_MARGIN = 2e-4

_GRIP_NEWTONS, _GRIP_DEGREES = 0.5, 85.0


class NearThreshold(Exception):
    """A value is so near its threshold that ManiSkill must decide: it uses float32, and we use float64."""


class TaskRules(Protocol):
    """One task's success test and observation."""

    def success(self) -> bool: ...

    def extra(self) -> Tree:
        """Return the `extra` part of ManiSkill's observation, with the keys in the same order."""


class _TabletopTask:
    """A Panda at a table."""

    def __init__(self, env: Any) -> None:
        self._env = env
        self._robot, self._hand = env.agent.robot._objs[0], _body(env.agent.tcp)
        self._fingers = {_body(env.agent.finger1_link): 1, _body(env.agent.finger2_link): -1}

    def _is_grasped(self, actor: Any) -> np.bool_:
        try:
            return np.bool_(self._grasps(_body(actor)))
        except NearThreshold:
            return np.bool_(self._env.agent.is_grasping(actor).item())

    def _grasps(self, thing: Any) -> bool:
        """Whether `thing` presses both fingers outwards."""
        physics = self._env.scene.px
        impulses = {finger: np.zeros(3) for finger in self._fingers}
        for contact in physics.get_contacts():
            first, second = contact.bodies
            if second is thing:
                finger, sign = first, 1
            elif first is thing:
                finger, sign = second, -1
            else:
                continue
            if finger in impulses:
                for point in contact.points:
                    impulses[finger] += sign * point.impulse
        for finger, side in self._fingers.items():
            force = impulses[finger] / physics.timestep
            newtons = _length(force)
            if _is_below(newtons, _GRIP_NEWTONS):
                return False
            outwards = side * finger.entity_pose.to_transformation_matrix()[:3, 1]
            cosine = min(1.0, max(-1.0, float(force @ outwards) / newtons))
            if not _is_below(math.degrees(math.acos(cosine)), _GRIP_DEGREES):
                return False
        return True

    def _rests_on(self, top: Any, base: Any, slack: float, height: float) -> bool:
        x, y, z = (top.entity_pose.p - base.entity_pose.p).tolist()
        return (
            _is_below(math.hypot(x, y), slack)
            and _is_below(abs(z - height), 0.005)
            and _is_below(_length(top.linear_velocity), 0.01)
            and _is_below(_length(top.angular_velocity), 0.5)
            and not self._grasps(top)
        )


class _SlideCube(_TabletopTask):
    def __init__(self, env: Any, ceiling: float = math.inf) -> None:
        super().__init__(env)
        self._cube = _body(env.obj)
        self._goal = _body(env.goal_region)
        self._ceiling = ceiling

    def success(self) -> bool:
        cube = self._cube.entity_pose.p
        gap = _length((cube - self._goal.entity_pose.p)[:2])
        return _is_below(gap, self._env.goal_radius) and _is_below(float(cube[2]), self._ceiling)

    def extra(self) -> Tree:
        return {
            "tcp_pose": pose_of(self._hand),
            "goal_pos": self._goal.entity_pose.p,
            "obj_pose": pose_of(self._cube),
        }


class _PickCube(_TabletopTask):
    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._cube, self._goal = _body(env.cube), _body(env.goal_site)

    def success(self) -> bool:
        gap = _length(self._goal.entity_pose.p - self._cube.entity_pose.p)
        return _is_below(gap, self._env.goal_thresh) and _is_below(
            float(abs(self._robot.qvel[:-2]).max()), 0.2
        )

    def extra(self) -> Tree:
        hand = pose_of(self._hand)
        cube = pose_of(self._cube)
        goal = self._goal.entity_pose.p
        return {
            "is_grasped": self._is_grasped(self._env.cube),
            "tcp_pose": hand,
            "goal_pos": goal,
            "obj_pose": cube,
            "tcp_to_obj_pos": cube[:3] - hand[:3],
            "obj_to_goal_pos": goal - cube[:3],
        }


class _StackCube(_TabletopTask):
    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._top, self._base = _body(env.cubeA), _body(env.cubeB)
        x, y, z = env.cube_half_size.tolist()
        self._slack, self._height = math.hypot(x, y) + 0.005, 2 * z

    def success(self) -> bool:
        return self._rests_on(self._top, self._base, self._slack, self._height)

    def extra(self) -> Tree:
        hand = pose_of(self._hand)
        top = pose_of(self._top)
        base = pose_of(self._base)
        return {
            "tcp_pose": hand,
            "cubeA_pose": top,
            "cubeB_pose": base,
            "tcp_to_cubeA_pos": top[:3] - hand[:3],
            "tcp_to_cubeB_pos": base[:3] - hand[:3],
            "cubeA_to_cubeB_pos": base[:3] - top[:3],
        }


class _PlaceSphere(_TabletopTask):
    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._sphere, self._bin = _body(env.obj), _body(env.bin)

    def success(self) -> bool:
        return self._rests_on(self._sphere, self._bin, 0.005, self._env.radius + self._env.block_half_size[0])

    def extra(self) -> Tree:
        hand, sphere = pose_of(self._hand), pose_of(self._sphere)
        return {
            "is_grasped": self._is_grasped(self._env.obj),
            "tcp_pose": hand,
            "bin_pos": self._bin.entity_pose.p,
            "obj_pose": sphere,
            "tcp_to_obj_pos": sphere[:3] - hand[:3],
        }


RULES: dict[str, Callable[[Any], TaskRules]] = {
    "PickCube-v1": _PickCube,
    "PlaceSphere-v1": _PlaceSphere,
    "PullCube-v1": _SlideCube,
    "PushCube-v1": lambda env: _SlideCube(env, ceiling=env.cube_half_size + 0.005),
    "StackCube-v1": _StackCube,
}


def pose_of(body: Any) -> Array:
    pose = body.entity_pose
    return np.concatenate((pose.p, pose.q))


def _body(part: Any) -> Any:
    return part._bodies[0]


def _length(vector: Array) -> float:
    return math.hypot(*vector.tolist())


def _is_below(value: float, limit: float) -> bool:
    if abs(value - limit) < _MARGIN * limit:
        raise NearThreshold
    return value < limit


_AT_REST = np.zeros(6, dtype=np.float32)


class FastScene:
    """One episode at a time on physx_cpu, in a scene that ManiSkill builds only once."""

    def __init__(self, built: PlainScene) -> None:
        """Take ownership of `built`."""
        self._built = built
        self._env = env = built.env
        self._controller = CONTROLLERS[env.control_mode](env.agent)
        self._rules = RULES[built.task.name](env)
        self._robot = env.agent.robot._objs[0]
        self._actors = {
            name: actor._bodies[0]
            for name, actor in env.scene.state_dict_registry.actors.items()
            if actor.px_body_type != "static"
        }

    @torch.inference_mode()
    def reset(self, starts: Sequence[Start]) -> list[EnvState]:
        (start,) = starts
        _renew_physics(self._env)
        # A body's sleep counter is the only state that it carries into the new scene.
        for body in (self._robot.root, *(body for body in self._actors.values() if not body.kinematic)):
            body.wake_up()
        _initialize_episode(self._env, start.seed)
        return [self._env_state()] if start.state is None else self.restore([start.state])

    @torch.inference_mode()
    def restore(self, states: Sequence[Tree]) -> list[EnvState]:
        self._built.place(states)
        return [self._env_state()]

    @torch.inference_mode()
    def advance(self, chunks: Array, keep_states: bool, until_success: bool) -> list[ChunkResult]:
        (chunk,) = np.asarray(chunks, dtype=np.float32)
        if np.isnan(chunk).any():
            raise ValueError("an action is NaN")
        step = self._env.scene.px.step
        substeps = range(self._env.sim_freq // self._env.control_freq)
        successes, states = [], []
        for command in self._controller.prepare(chunk):
            self._controller.apply(command)
            for _ in substeps:
                step()
            successes.append(self._success())
            if keep_states:
                states.append(self._state())
            if until_success and successes[-1]:
                break
        return [ChunkResult(np.array(successes), states, self._env_state())]

    def close(self) -> None:
        self._built.close()

    def _success(self) -> bool:
        try:
            return self._rules.success()
        except NearThreshold:
            return bool(self._env.evaluate()["success"])

    def _env_state(self) -> EnvState:
        agent = {"qpos": self._robot.qpos, "qvel": self._robot.qvel}
        return EnvState({"agent": agent, "extra": self._rules.extra()}, self._state())

    def _state(self) -> Tree:
        robot = np.concatenate((_motion(self._robot.root), self._robot.qpos, self._robot.qvel))
        actors = {
            name: np.concatenate((pose_of(body), _AT_REST)) if body.kinematic else _motion(body)
            for name, body in self._actors.items()
        }
        return {"actors": actors, "articulations": {self._env.agent.robot.name: robot}}


def _motion(body: Any) -> Array:
    return np.concatenate((pose_of(body), body.linear_velocity, body.angular_velocity))


def _initialize_episode(env: Any, seed: int) -> None:
    """Run the part of ManiSkill's `reset` that places the robot and the objects."""
    everything = torch.arange(1)
    env._set_episode_rng([seed], everything)
    env._clear_sim_state()
    env.agent.reset()
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        env._initialize_episode(everything, {})


def _renew_physics(env: Any) -> None:
    """Move the bodies into a new PhysX scene, in the order in which they were built.

    One episode affects the next through the scene's contacts, caches and pools. Removing the bodies and
    adding them again does not clear those. A new scene does, at a fiftieth of the cost of a rebuild.
    """
    (used,) = env.scene.sub_scenes
    entities = used.entities
    for entity in entities:
        used.remove_entity(entity)
    # SAPIEN's settings are global, and another task may have changed them.
    env._set_scene_config()
    physics = sapien.physx.PhysxCpuSystem()
    physics.timestep = env.sim_timestep
    env.scene.px, env.scene.sub_scenes = physics, [sapien.Scene([physics])]
    for entity in entities:
        env.scene.sub_scenes[0].add_entity(entity)


VERSIONS = {"ManiSkill": "3.0.1", "SAPIEN": "3.0.3"}
_ROBOTS = ("Panda", "PandaWristCam")


def why_unsupported(name: str, env: Any) -> str | None:
    """Return why the task `name`, built as `env`, must take the plain path, or None."""
    for package, found in (("ManiSkill", maniskill.VERSION), ("SAPIEN", maniskill.SAPIEN_VERSION)):
        if found != VERSIONS[package]:
            return f"the fast path is for {package} {VERSIONS[package]}, and this is {found}"
    if name not in RULES or not _is_stock(env):
        return "the fast path does not know this task"
    if type(env.agent).__name__ not in _ROBOTS or not _is_stock(env.agent):
        return f"the fast path does not know the robot {env.agent.uid}"
    if env.control_mode not in CONTROLLERS:
        return f"the fast path does not know the control mode {env.control_mode}"
    return None


def _is_stock(thing: object) -> bool:
    """A user's module can register its own class under one of ManiSkill's names."""
    return type(thing).__module__.startswith("mani_skill.")
