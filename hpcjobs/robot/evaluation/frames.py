"""Compares our frames with a dataset's. A score means nothing if the policy trained on another look."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import imageio.v3
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ...records.atomic import atomic_path
from ...training.progress import say
from ..data.dataset import Demo, read_frames
from ..envs import maniskill
from ..envs.pool import EnvPool
from ..envs.renderer import DrawRequest, RenderConfig
from ..envs.tasks import Array
from ..program import InputError

SAMPLES = 3
# Levels of 255, and the share of pixels that may be further off: a dimmer scene, or one object's colour.
_LIMITS = ((10, 0.1), (40, 0.0005))


def check_frames(pool: EnvPool, config: RenderConfig, demos: Sequence[Demo], folder: Path) -> bool:
    """Draw a state from each of `demos`, and raise if most differ. Return whether they had pictures."""
    pairs: dict[str, list[tuple[Array, Array]]] = {}
    for camera, recorded, drawn in _pairs(pool, config, demos):
        pairs.setdefault(camera, []).append((recorded, drawn))
    for camera, frames in pairs.items():
        path = folder / f"frames_{config.task.name}_{camera}.png"
        path.unlink(missing_ok=True)  # An earlier attempt's.
        if sum(clearly_differ(*pair) for pair in frames) > len(frames) / 2:
            with atomic_path(path, single_writer=True) as draft:
                imageio.v3.imwrite(draft, np.vstack([np.hstack(pair) for pair in frames]))
            raise InputError(
                f"the frames of {camera} on {config.task.name} differ from those in {demos[0].file}. See "
                f"{path}: the dataset's are on the left, and those drawn here on the right. "
                f"{_advice(config)} To test a change of looks, set check_frames=false (--no-check-frames)."
            )
    if pairs:
        say(f"{config.task.name}: the frames of {', '.join(pairs)} match the dataset's")
    return bool(pairs)


def clearly_differ(one: Array, other: Array) -> bool:
    """Compare two frames. Colours are matched within one pixel, which tolerates edges, blur and JPEG."""
    gaps = np.minimum(_gaps(one, other), _gaps(other, one))
    return any((gaps > levels).mean() > share for levels, share in _LIMITS)


def _gaps(frame: Array, reference: Array) -> Array:
    """How far each pixel is from the range of its neighbours in `reference`."""
    padded = np.pad(reference.astype(int), ((1, 1), (1, 1), (0, 0)), mode="edge")
    near = sliding_window_view(padded, (3, 3), axis=(0, 1))
    gaps: Array = np.abs(frame - frame.clip(near.min(axis=(3, 4)), near.max(axis=(3, 4)))).max(axis=2)
    return gaps


def _pairs(pool: EnvPool, config: RenderConfig, demos: Sequence[Demo]) -> Iterator[tuple[str, Array, Array]]:
    cameras = pool.cameras(config)
    for demo in demos:
        start, frames = read_frames(demo, cameras)
        recorded = {camera: frames[camera] for camera in config.obs_spec.cameras if camera in frames}
        if not recorded:
            continue
        # The policy may ask for another size than the dataset has.
        sizes = {camera: (frame.shape[1], frame.shape[0]) for camera, frame in recorded.items()}
        resized = replace(
            config, obs_spec=replace(config.obs_spec, cameras={**config.obs_spec.cameras, **sizes})
        )
        (env_state,) = pool.initial_states(config.task, [start], ())
        (view,) = pool.view(resized, {0: DrawRequest(start.seed, np.zeros(0), env_state)})
        yield from ((camera, frame, view.images[camera]) for camera, frame in recorded.items())


def _advice(config: RenderConfig) -> str:
    if maniskill.render_mode(config.render_backend) == "software-unlit":
        lighting = "If the dataset's are brighter, use `render: software` and leave HPCJOBS_RENDER unset."
    else:
        lighting = (
            "If the dataset's are darker, they were drawn unlit: set `container.render: software-unlit`, or "
            "without a container `env: {HPCJOBS_RENDER: software-unlit}`, and draw on the CPU."
        )
    return f"{lighting} Otherwise put the recording's cameras and shaders in the env_kwargs of its .json."
