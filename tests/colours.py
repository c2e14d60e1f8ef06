"""Colours of ManiSkill's table scene. In a published picture the floor is 105, 110, 118."""

import numpy as np

LIT_FLOOR = (107, 111, 119)
UNLIT_FLOOR = (69, 71, 76)
# The red of the top of PickCube's cube, in base_camera.
LIT_CUBE, UNLIT_CUBE = 231, 148


def floor(frame):
    """Lit or not, it is the only large thing with more blue than red."""
    frame = np.asarray(frame, dtype=int)
    return np.median(frame[frame[..., 2] > frame[..., 0] + 3], axis=0)


def has_floor(frame, colour):
    """Its sheen, and a video's compression, move it by a few levels."""
    return np.abs(floor(frame) - colour).max() <= 6


def cube(frame):
    return frame[..., 0][frame[..., 1] < 30].max()
