"""A lab's own tasks, and a module that asks for CUDA on import, as many do. For `--policy own_tasks:Spy`."""

import torch
from mani_skill.envs.tasks.tabletop.push_cube import PushCubeEnv
from mani_skill.utils.registration import register_env
from robot.policies import Sighted as Sighted
from robot.policies import Spy as Spy

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@register_env("Told-v1", max_episode_steps=50)
class Told(PushCubeEnv):
    """Its goal is in the instruction and in a private attribute, and in no observation."""

    def _initialize_episode(self, env_idx, options):
        super()._initialize_episode(env_idx, options)
        self._side = "left" if torch.rand(1) < 0.5 else "right"

    def get_language_instruction(self):
        return [f"push it {self._side}"]


@register_env("Cluttered-v1", max_episode_steps=50)
class Cluttered(PushCubeEnv):
    """The seed decides the size of an obstacle, and no attribute tells."""

    def _load_scene(self, options):
        super()._load_scene(options)
        builder = self.scene.create_actor_builder()
        builder.add_box_collision(half_size=[self._episode_rng.uniform(0.01, 0.02)] * 3)
        builder.build_static("obstacle")


@register_env("Tinted-v1", max_episode_steps=50)
class Tinted(PushCubeEnv):
    """The seed decides its light."""

    def _load_lighting(self, options):
        self.scene.set_ambient_light([float(self._episode_rng.uniform())] * 3)
