import numpy as np


class Pusher:
    obs_mode = "state"
    control_mode = "pd_ee_delta_pos"

    def __init__(self, checkpoint, device):
        pass  # load the weights here

    def reset(self, observations):
        pass  # a batch of episodes starts; act gets the same ones, in the same order

    def act(self, observations):
        return np.array([[self.push(seen)] for seen in observations])  # (episodes, h, action size)

    def push(self, seen):
        hand, goal, cube = seen.state[18:21], seen.state[25:28], seen.state[28:31]
        if seen.step < 12:
            target = cube + (-0.06, 0, 0.06 if seen.step < 6 else 0)
        else:
            target = goal + (-0.06, 0, 0.02)
        return [*np.clip((target - hand) * 8, -0.6, 0.6), -1]
