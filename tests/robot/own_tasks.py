"""A lab's own tasks, and a module that asks for CUDA on import, as many do. For `--policy own_tasks:Spy`."""

import numpy as np
import sapien
import torch
from mani_skill.envs.tasks.tabletop.push_cube import PushCubeEnv
from mani_skill.utils.building import actors
from mani_skill.utils.registration import register_env
from mani_skill.utils.sapien_utils import look_at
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


@register_env("Forgetful-v1", max_episode_steps=50)
class Forgetful(PushCubeEnv):
    """It counts on a rebuild: no reset clears its memory, or puts its second cube back."""

    def _load_scene(self, options):
        super()._load_scene(options)
        self.steps_seen, self.was_high = torch.zeros(1), False
        pose = sapien.Pose([0.1, 0.2, 0.3])
        self.falling = actors.build_cube(self.scene, 0.02, [0, 1, 0, 1], "falling", initial_pose=pose)

    def _after_control_step(self):
        self.steps_seen += 1
        self.was_high = self.was_high or bool(self.agent.tcp.pose.p[0, 2] > 0.2)

    def evaluate(self):
        return {"success": (self.steps_seen > 3) & self.was_high}


@register_env("Floating-v1", max_episode_steps=50)
class Floating(PushCubeEnv):
    """In the middle of an episode, its cube loses its weight for good."""

    def _after_control_step(self):
        if self.elapsed_steps == 2:
            self.obj.disable_gravity = True

    def _initialize_episode(self, env_idx, options):
        super()._initialize_episode(env_idx, options)
        self.obj.set_pose(sapien.Pose([0.1, 0.2, 0.5]))


@register_env("Unseeded-v1", max_episode_steps=50)
class Unseeded(PushCubeEnv):
    """It draws from numpy's global generator, which ManiSkill does not seed."""

    def _initialize_episode(self, env_idx, options):
        super()._initialize_episode(env_idx, options)
        self.obj.set_pose(sapien.Pose([np.random.uniform(0, 0.1), 0, 0.02]))


@register_env("Watched-v1", max_episode_steps=50)
class Watched(PushCubeEnv):
    """Observing it changes it, so no observation may be left out."""

    def _initialize_episode(self, env_idx, options):
        super()._initialize_episode(env_idx, options)
        self.looks = 0

    def _get_obs_extra(self, info):
        self.looks += 1
        return {"looks": torch.tensor([self.looks])}


@register_env("Peeking-v1", max_episode_steps=50)
class Peeking(PushCubeEnv):
    """It reads the last observation in the middle of a step."""

    def _before_control_step(self):
        self.last_joints = self._last_obs["agent"]["qpos"]


@register_env("Lopsided-v1", max_episode_steps=50)
class Lopsided(PushCubeEnv):
    """One episode changes the robot's joints, and another its controller and an object of the task's own."""

    def _load_scene(self, options):
        super()._load_scene(options)
        self.latch = Latch()

    def _initialize_episode(self, env_idx, options):
        super()._initialize_episode(env_idx, options)
        if self._episode_seed[0] == 2:
            self.agent.robot.active_joints[1]._objs[0].armature = [0.5]
        if self._episode_seed[0] == 4:
            self.agent.controller.controllers["arm"].action_space_high *= 0.5
            self.latch.is_shut = True

    def evaluate(self):
        return {"success": torch.tensor([self.latch.is_shut])}


class Latch:
    is_shut = False


@register_env("Chosen-v1", max_episode_steps=50)
class Chosen(PushCubeEnv):
    """The seed decides its cube, with no random number."""

    def _load_scene(self, options):
        self.cube_half_size = 0.04 if self._episode_seed[0] == 4 else 0.02
        super()._load_scene(options)


@register_env("Windy-v1", max_episode_steps=50)
class Windy(PushCubeEnv):
    def _before_control_step(self):
        self.obj.set_linear_velocity(torch.randn(3) + np.random.normal())


@register_env("Moody-v1", max_episode_steps=50)
class Moody(PushCubeEnv):
    """It changes its looks in every way, and some changes outlast an episode unless the scene is rebuilt."""

    def _initialize_episode(self, env_idx, options):
        super()._initialize_episode(env_idx, options)
        self.scene.add_point_light([0, 0, 0.5], [0.2, 0, 0])
        self._sensors["base_camera"].camera.set_local_pose(look_at([0.3, 0.1, 0.5], [0, 0, 0]).sp)

    def evaluate(self):
        if self.elapsed_steps == 0:
            self.obj.set_pose(sapien.Pose([0.1, 0.1, 0.02]))
        if self.elapsed_steps == 5:
            self.obj.set_pose(sapien.Pose([0.1, -0.1, 0.02]))
            self.goal_region.hide_visual()
            self.scene.set_ambient_light([0.1, 0.4, 0.1])
        return super().evaluate()


@register_env("Staged-v1", max_episode_steps=50)
class Staged(PushCubeEnv):
    """Its reward counts the steps, and its test of success reads that."""

    def _initialize_episode(self, env_idx, options):
        super()._initialize_episode(env_idx, options)
        self.stage = torch.zeros(1)

    def compute_dense_reward(self, obs, action, info):
        self.stage[0] += 1
        return self.stage

    def evaluate(self):
        return {"success": self.stage > 1}
