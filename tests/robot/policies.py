"""Users' policies, good and bad, for `--policy policies:NAME`."""

import multiprocessing
import os
import pickle
import time
from pathlib import Path

import numpy as np
import torch


class Still:
    obs_mode = "state"
    control_mode = "pd_ee_delta_pos"

    def __init__(self, checkpoint, device):
        pass

    def reset(self, observations):
        pass

    def act(self, observations):
        return np.zeros((len(observations), 16, 4))


class Spy(Still):
    """Appends all that happens to it to $SPY."""

    def __init__(self, checkpoint, device):
        self._note("load", (checkpoint, device))

    def reset(self, observations):
        self._note("reset", observations)

    def act(self, observations):
        self._note("act", observations)
        processes = [os.getpid(), *(child.pid for child in multiprocessing.active_children())]
        self._note("vulkan", any("libvulkan" in Path(f"/proc/{pid}/maps").read_text() for pid in processes))
        return torch.tensor([0.3, 0.3, 0.0, 1.0]).expand(len(observations), 16, 4)

    def _note(self, event, value):
        with open(os.environ["SPY"], "ab") as file:
            pickle.dump((event, value), file)


def spied(path, wanted):
    with path.open("rb") as file:
        notes = []
        while file.peek():
            notes.append(pickle.load(file))
    return [value for event, value in notes if event == wanted]


class Sighted(Spy):
    obs_mode = "rgb"
    cameras = {"base_camera": (64, 48)}  # noqa: RUF012


class SightedWithState(Spy):
    obs_mode = "state+rgb"
    cameras = ("base_camera",)


class Sampler(Still):
    """Samples from torch's global generator. With $HANG, it lists its workers and waits in batch 3."""

    batches = 0

    def reset(self, observations):
        self.batches += len(observations) > 1
        if self.batches == 3 and (marker := os.environ.get("HANG")):
            Path(f"{marker}.new").write_text(" ".join(str(c.pid) for c in multiprocessing.active_children()))
            Path(f"{marker}.new").rename(marker)
            while Path(marker).exists():
                time.sleep(0.01)

    def act(self, observations):
        return torch.rand(len(observations), 4, 4) - 0.5


class Unchunked(Still):
    def act(self, observations):
        return np.zeros((len(observations), 4))


class SevenActions(Still):
    def act(self, observations):
        return np.zeros((len(observations), 16, 7))


class Dictionary(Still):
    def act(self, observations):
        return {"actions": super().act(observations)}


class LateNan(Still):
    def act(self, observations):
        return super().act(observations) + (np.nan if observations[0].step else 0)


class Joints(Still):
    control_mode = "pd_joint_pos"


class NoCameras(Still):
    obs_mode = "rgb"


class WrongCamera(NoCameras):
    cameras = ("base_cam",)


class WrongSizedCamera(NoCameras):
    cameras = {"base_cam": (64, 64)}  # noqa: RUF012


def nothing(checkpoint, device):
    return None


class Remembering(Spy):
    history = 2


class Wrist(Spy):
    obs_mode = "rgb+depth+segmentation"
    cameras = {"hand_camera": (32, 24)}  # noqa: RUF012


def miswired(checkpoint, device):
    """Our own checkpoint, with x and z swapped and y flipped."""
    from hpcjobs.robot.policies.network import ClonedPolicy, load_checkpoint

    policy = ClonedPolicy(load_checkpoint(checkpoint), checkpoint, device)
    act = policy.act
    policy.act = lambda seen: act(seen)[..., [2, 1, 0, 3]] * [1, -1, 1, 1]
    return policy
