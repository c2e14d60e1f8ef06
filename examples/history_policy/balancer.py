"""Balances CartPole from positions alone. It needs two consecutive steps to tell the speeds."""

from collections.abc import Sequence

from hpcjobs.robot.policy import Observation

SECONDS_PER_STEP = 0.02


class Balancer:
    obs_mode = "state"
    history = 2

    def __init__(self, checkpoint: str | None, device: str) -> None:
        pass

    def act(self, observations: Sequence[Observation]) -> list[list[list[int]]]:
        return [[[self.push(seen)]] for seen in observations]  # (episodes, h, action size)

    def push(self, seen: Observation) -> int:
        before, now = (step.state[[0, 2]] for step in seen.history)  # The cart's place and the pole's angle.
        speeds = (now - before) / SECONDS_PER_STEP
        return int(now @ (0.5, 12) + speeds @ (1, 1.5) > 0)
