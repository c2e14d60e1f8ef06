"""Turns an observation into the message that a server expects, as `observation_keys` describes it."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ...rollout_names import OBSERVATION_SOURCE, observation_sources
from ..envs.tasks import leaves
from ..policy import Observation
from ..program import InputError, suggest


def wanted_pictures(keys: Mapping[str, Any]) -> tuple[str, list[str]]:
    """Return the `obs_mode` and the cameras that the keys need."""
    matches = (OBSERVATION_SOURCE.fullmatch(source) for source in observation_sources(keys))
    pictures = [match for match in matches if match and match["camera"]]
    kinds = sorted({match["picture"].replace("images", "rgb") for match in pictures})
    return "+".join(["state", *kinds]), list(dict.fromkeys(match["camera"] for match in pictures))


def message_of(keys: Any, observation: Observation) -> Any:
    """A mapping stays one, and the sources in a list are joined into one vector."""
    if isinstance(keys, dict):
        return {key: message_of(value, observation) for key, value in keys.items()}
    if isinstance(keys, list):
        return np.concatenate([np.ravel(message_of(source, observation)) for source in keys])
    match = OBSERVATION_SOURCE.fullmatch(keys)
    if match and match["camera"]:
        return getattr(observation, match["picture"])[match["camera"]]
    if not match or not keys.startswith("state"):
        return getattr(observation, keys)
    values = _state_part(observation, match["part"]) if match["part"] else observation.state
    first, last = (int(text) if text else None for text in match.group("first", "last"))
    if max(abs(first or 0), abs(last or 0)) > len(values) or not len(values[first:last]):
        raise InputError(
            f"observation_keys has {keys}, but on {observation.task} that has {len(values)} numbers."
        )
    return values[first:last]


def _state_part(observation: Observation, name: str) -> Any:
    parts = dict(_named_parts(observation.named_state))
    if name not in parts:
        raise InputError(f'the state of {observation.task} has no part "{name}". {suggest(name, parts)}')
    return np.concatenate([np.ravel(leaf) for leaf in leaves(parts[name])])


def _named_parts(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if list(leaves(value)):
            yield prefix + key, value
        if isinstance(value, Mapping):
            yield from _named_parts(value, f"{prefix}{key}.")
