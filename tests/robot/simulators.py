"""A lab's own simulator, for `--tasks simulators:NAME`, and policies for it and for Gymnasium."""

import os
import time
from pathlib import Path

import numpy as np


class Walk:
    """A point that is blown about. It succeeds near the origin, and ends when it is far away."""

    action_size, max_episode_steps, cameras, instruction = 2, 23, ("top",), "go home"

    def __init__(self, name, wind=0.05):
        self.name, self.wind = name, wind

    def reset(self, seed):
        if self.name == "unseeded":
            np.random.seed(None)
        self.place, self.steps = np.random.uniform(-1, 1, 2), 0
        return {"place": self.place, "clock": {"steps": 0}}

    def step(self, action):
        while self.name == "patient" and not os.path.exists(os.environ["ASKED"]):
            time.sleep(0.01)
        self.place += 0.2 * action + np.random.normal(0, self.wind, 2)
        self.steps += 1
        distance = np.linalg.norm(self.place)
        stepped = {"place": self.place, "clock": {"steps": self.steps}}, -distance, distance > 1.25, False
        info = {} if self.name == "untested" else {"success": distance < 0.05, "distance": distance}
        return stepped if self.name == "old" else (*stepped, info)

    def render(self, camera, size):
        if "DRAWN" in os.environ:
            with open(os.environ["DRAWN"], "a") as file:
                print(self.steps, file=file)
        width, height = size or (32, 32)
        picture = np.zeros((height, width, 3), np.uint8)
        picture[int(np.interp(self.place[0], (-1, 1), (0, height - 1)))] = 255
        return picture


make = Walk


def chunk(places, gain=1.0):
    """Eight actions, in which every place of the history counts differently."""
    blend = sum(place * (number + 1) for number, place in enumerate(places)) / len(places)
    return np.array([-gain * blend / (step + 1) for step in range(8)], np.float32)


class Homing:
    """Its checkpoint, if there is one, holds its gain. With $HANG, it waits in its third batch."""

    obs_mode, batches = "state", 0

    def __init__(self, checkpoint, device):
        self.history = int(os.environ.get("HISTORY", 1))
        self.gain = float(Path(checkpoint).read_text()) if checkpoint and os.path.exists(checkpoint) else 1.0
        print(f"loaded {checkpoint!r}")

    def reset(self, observations):
        print(f"told {observations[0].instruction!r}")
        self.batches += len(observations) > 1
        if self.batches == 3 and "HANG" in os.environ:
            Path(os.environ["HANG"]).touch()
            time.sleep(300)

    def act(self, observations):
        return [
            chunk([past.named_state["place"] for past in seen.history], self.gain) for seen in observations
        ]


class Overlapping(Homing):
    """It creates $ASKED in its third call, which is for the second half of the first batch."""

    overlap, calls = True, 0

    def reset(self, observations):
        print(f"reset with {len(observations)}")

    def act(self, observations):
        print(f"acts on {len(observations)}")
        self.calls += 1
        if self.calls == 3 and "ASKED" in os.environ:
            Path(os.environ["ASKED"]).touch()
        return super().act(observations)


class Sampling(Homing):
    def act(self, observations):
        return np.array(super().act(observations)) + np.random.normal(0, 0.1, (len(observations), 8, 2))


class Looking(Homing):
    obs_mode, cameras = "state+rgb", {"top": (8, 6)}

    def act(self, observations):
        assert {past.images["top"].shape for seen in observations for past in seen.history} == {(6, 8, 3)}
        return super().act(observations)


class Deep(Looking):
    obs_mode = "depth"


def constant(checkpoint, device):
    """Its checkpoint is no file, but the action itself."""
    action = list(map(float, checkpoint.split("_")))
    return type("Constant", (), {"obs_mode": "state", "act": lambda _, seen: [[action]] * len(seen)})()
