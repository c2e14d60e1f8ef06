"""What a lab brings to `rl`: torch policies, rewards and Gymnasium environments."""

from pathlib import Path

import gymnasium
import numpy as np
import torch
from gymnasium import spaces


class Homing(torch.nn.Module):
    """For `simulators:walk`. It sees two steps, and at first walks away from home. Its file is plain text."""

    obs_mode, history = "state", 2

    def __init__(self, checkpoint, device):
        super().__init__()
        self.gain = torch.nn.Parameter(
            torch.tensor(float(Path(checkpoint).read_text()) if checkpoint else -0.1)
        )
        self.frozen = torch.nn.Parameter(torch.ones(100_000), requires_grad=False)

    def act(self, observations):
        places = np.array([[past.named_state["place"] for past in seen.history] for seen in observations])
        return (-self.gain * torch.tensor(places[:, -1] + 0.1 * places[:, 0]).float())[:, None].expand(
            -1, 2, -1
        )

    def save(self, path):
        Path(path).write_text(repr(self.gain.item()))


class WithoutGradient(Homing):
    act = torch.no_grad()(Homing.act)


class Sampling(Homing):
    def act(self, observations):
        return super().act(observations) + torch.randn(1)


class Forgetful(Homing):
    def __init__(self, checkpoint, device):
        super().__init__(None, device)


class Unsaved(Homing):
    save = None


class Looking(torch.nn.Module):
    """For ManiSkill. It saves a folder."""

    obs_mode, control_mode, cameras = "rgb", "pd_ee_delta_pos", {"base_camera": (32, 32)}

    def __init__(self, checkpoint, device):
        super().__init__()
        self.layer = torch.nn.Linear(32 * 32 * 3, 16)
        if checkpoint:
            self.load_state_dict(torch.load(Path(checkpoint) / "weights.pt"))

    def act(self, observations):
        pictures = torch.tensor(np.stack([seen.images["base_camera"] for seen in observations]))
        return self.layer(pictures.flatten(1) / 255).view(-1, 4, 4)

    def save(self, path):
        Path(path).mkdir()
        torch.save(self.state_dict(), Path(path) / "weights.pt")


def to_the_right(step):
    return step.next_state["place"][0] - step.state["place"][0]


def hand_height(step):
    return step.next_state["extra"]["tcp_pose"][2]


def forgets_to_return(step):
    pass


class Dials(gymnasium.Env):
    """One step, with a dial far from 0, a choice and two switches. It refuses an action outside its space."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Tuple(
        [spaces.Box(100, 500, (1,)), spaces.Discrete(3, start=5), spaces.MultiBinary(2)]
    )

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.sign = self.np_random.choice([-1, 1], 1).astype(np.float32)
        return self.sign, {}

    def step(self, action):
        assert action in self.action_space, action
        (dial,), choice, switches = action
        miss = abs(dial - 300 - 100 * self.sign[0]) / 200
        wrong = int(choice != 6 + self.sign[0]) + int(switches.tolist() != [1, 0])
        return self.sign, -100 * (miss + wrong), True, False, {"success": miss < 0.25 and not wrong}


gymnasium.register("Dials-v0", Dials, max_episode_steps=1)
