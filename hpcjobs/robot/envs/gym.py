"""Gymnasium's environments as simulators: `--tasks gym:ID`."""

import difflib
import importlib
import importlib.util
import math
import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from ..program import InputError, first_line
from .tasks import Array

RENDER = "render"


def make(name: str, **env_kwargs: Any) -> "GymSimulator":
    module, _, env_id = name.rpartition(":")
    # A package such as gym_pusht registers its environments under its own name when it is imported.
    namespace = env_id.rpartition("/")[0]
    if not module and namespace.isidentifier() and importlib.util.find_spec(namespace):
        module = namespace
    try:
        if module:
            importlib.import_module(module)
        # The evaluation counts the steps itself, so that its limit can be above the registered one.
        return GymSimulator(partial(gymnasium.make, env_id, max_episode_steps=sys.maxsize, **env_kwargs))
    except (gymnasium.error.Error, ImportError) as error:
        advice = "" if module else " If a package registers it, write gym:PACKAGE:ID."
        close = difflib.get_close_matches(env_id, gymnasium.registry, 1)
        if close and isinstance(error, gymnasium.error.UnregisteredEnv):
            raise InputError(f'gym:{name} is not registered. Did you mean "{close[0]}"?{advice}') from error
        raise InputError(f"gym:{name}: {first_line(error).rstrip('.')}.{advice}") from error


class GymSimulator:
    """Pictures in an observation become cameras, and so does the environment's own `render`."""

    def __init__(self, make_env: Callable[[], gymnasium.Env[Any, Any]]) -> None:
        self._make_env, self._is_used = make_env, False
        env = self._env = self._new_env()
        self._pictures: dict[str, Array] = {}
        self.action_space, self.action_size = env.action_space, _size(env.action_space)
        self.max_episode_steps = gymnasium.spec(env.spec.id).max_episode_steps if env.spec else None
        self.fps = env.metadata.get("render_fps", 30)
        can_render = env.unwrapped.render_mode == "rgb_array"
        self.cameras = [*([RENDER] if can_render else []), *_picture_names(env.observation_space)]

    def reset(self, seed: int) -> Any:
        # Some environments keep a trace of the last episode: PushT goes on drawing its last action.
        if self._is_used:
            self._env.close()
            self._env = self._new_env()
        self._is_used = True
        return self._without_pictures(self._env.reset(seed=seed)[0], self._env.observation_space)

    def step(self, action: Array) -> tuple[Any, float, bool, bool, Mapping[str, Any]]:
        observation, reward, terminated, truncated, info = self._env.step(
            _action(self._env.action_space, action)
        )
        state = self._without_pictures(observation, self._env.observation_space)
        return state, float(reward), terminated, truncated, info

    def render(self, camera: str, size: tuple[int, int] | None) -> Array:
        try:
            picture = np.asarray(self._env.render() if camera == RENDER else self._pictures[camera])
        except gymnasium.error.DependencyNotInstalled as error:
            raise InputError(f"Gymnasium cannot draw: {first_line(error)}") from error
        if size and size != picture.shape[1::-1]:
            from PIL import Image

            return np.asarray(Image.fromarray(picture).resize(size, Image.Resampling.BILINEAR))
        return picture

    def close(self) -> None:
        self._env.close()

    def _new_env(self) -> gymnasium.Env[Any, Any]:
        env = self._make_env()
        if "rgb_array" in env.metadata.get("render_modes", ()):
            env.unwrapped.render_mode = "rgb_array"
        return env

    def _without_pictures(self, observation: Any, space: spaces.Space[Any], name: str = "") -> Any:
        if _is_picture(space):
            self._pictures[name or "observation"] = observation
            return {}
        if not (parts := _parts(space)):
            return observation
        rest = {
            key: self._without_pictures(observation[key], part, f"{name}.{key}".lstrip("."))
            for key, part in parts.items()
        }
        return {str(key): value for key, value in rest.items() if not _is_picture(parts[key])}


def _parts(space: spaces.Space[Any]) -> dict[Any, spaces.Space[Any]]:
    if isinstance(space, spaces.Tuple):
        return dict(enumerate(space.spaces))
    return dict(space.spaces) if isinstance(space, spaces.Dict) else {}


def _is_picture(space: spaces.Space[Any]) -> bool:
    return isinstance(space, spaces.Box) and space.dtype == np.uint8 and space.shape[2:] == (3,)


def _picture_names(space: spaces.Space[Any], name: str = "") -> list[str]:
    if _is_picture(space):
        return [name or "observation"]
    parts = _parts(space).items()
    return [found for key, part in parts for found in _picture_names(part, f"{name}.{key}".lstrip("."))]


def _size(space: spaces.Space[Any]) -> int:
    if parts := _parts(space):
        return sum(map(_size, parts.values()))
    if space.shape is None:
        raise InputError(f"the action space {space} is not made of numbers. Wrap the environment.")
    return math.prod(space.shape)


def _action(space: spaces.Space[Any], numbers: Array) -> Any:
    """A discrete action is its index, and the parts of a composite one follow each other."""
    if parts := _parts(space):
        pieces = np.split(numbers, np.cumsum([_size(part) for part in parts.values()])[:-1])
        actions = dict(zip(parts, map(_action, parts.values(), pieces), strict=True))
        return actions if isinstance(space, spaces.Dict) else tuple(actions.values())
    action = numbers.reshape(space.shape or ()).astype(space.dtype)
    if not isinstance(space, spaces.Box) and not (
        np.array_equal(action.ravel(), numbers) and action in space
    ):
        raise InputError(
            f"the action {numbers.tolist()} is not in {space}. Return a discrete action as its index, "
            "and use no ensemble."
        )
    return int(action) if isinstance(space, spaces.Discrete) else action
