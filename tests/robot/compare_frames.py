"""Draws scenes with `rendering.make` and with plain lavapipe, and writes how far apart they are as JSON."""

import gc
import json
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np

from hpcjobs.robot import rendering
from hpcjobs.robot.envs.maniskill import sapien
from hpcjobs.robot.envs.software_rendering import SoftwareRendering


def scene_of(env):
    return env.scene.sub_scenes[0]


def material_of(actor):
    body = actor._objs[0].find_component_by_type(sapien.render.RenderBodyComponent)
    return body.render_shapes[0].parts[0].material


def repaint(env):
    shiny = material_of(env.cube)
    shiny.base_color, shiny.metallic, shiny.roughness, shiny.emission = (
        [0, 0.3, 1, 1],
        0.7,
        0.3,
        [0.1, 0, 0, 1],
    )
    material_of(env.table_scene.table).base_color_texture = None


def relight(env):
    scene_of(env).set_ambient_light([0.1, 0.2, 0.05])
    scene_of(env).add_point_light([0.2, 0.1, 0.3], [0.3, 0.1, 0.1])


def move_the_table(env):
    env.table_scene.table.set_pose(sapien.Pose([0, 0.5, -0.9]))


def enter_the_robot(env):
    """The camera then sees back faces, and triangles that cross its near plane."""
    place = env.agent.robot.links_map["panda_link2"].pose.sp
    env.scene.sensors["base_camera"].camera.set_local_pose(place)


def add_an_egg(env):
    builder = env.scene.create_actor_builder()
    builder.add_sphere_collision(radius=0.05)
    builder.add_cylinder_visual(sapien.Pose([0, 0.1, 0], [0.8, 0, 0.6, 0]), 0.03, 0.08, [1, 1, 0])
    builder.add_capsule_visual(radius=0.04, half_length=0.02, material=[1, 0, 1])
    builder.initial_pose = sapien.Pose([0.05, 0.1, 0.1])
    builder.build("egg")


def make_glass(env):
    material_of(env.cube).base_color = [1, 0, 0, 0.5]


def add_a_spot_light(env):
    scene_of(env).add_spot_light([0, 0, 1], [0, 0, -1], 0.3, 0.6, [1, 1, 1])


WIDE = {"width": 96, "height": 64}
CASES = {
    "wrist": ("StackCube-v1", {}, None),
    "rebuilt": ("PegInsertionSide-v1", {"sensor_configs": WIDE}, None),
    "markers": ("PushCube-v1", {}, None),
    "flush": ("TriFingerRotateCubeLevel0-v1", {"sensor_configs": {"width": 224, "height": 224}}, None),
    "another robot": ("PickCubeSO100-v1", {}, None),
    **{
        change.__name__: ("PickCube-v1", {"sensor_configs": WIDE}, change)
        for change in (
            repaint,
            relight,
            move_the_table,
            enter_the_robot,
            add_an_egg,
            make_glass,
            add_a_spot_light,
        )
    },
    "another shader pack": ("PickCube-v1", {"sensor_configs": WIDE | {"shader_pack": "default"}}, None),
}


def frames(env, change):
    """Those of a start, after a few steps, and after the change."""
    env.action_space.seed(0)
    seen = [env.reset(seed=1)[0]]
    for _ in range(8):
        env.unwrapped._step_action(env.action_space.sample())
    seen.append(env.unwrapped.get_obs())
    if change:
        change(env.unwrapped)
        seen.append(env.unwrapped.get_obs())
    env.close()
    return [
        {kind: picture[0].numpy().astype(int) for kind, picture in camera.items()}
        for observation in seen
        for camera in observation["sensor_data"].values()
    ]


def share(one, other, kind):
    return float((abs(one[kind] - other[kind]) > (0 if kind == "segmentation" else 8)).any(axis=2).mean())


def compare(name, options, change):
    options = {"obs_mode": "rgb+depth+segmentation", "render_backend": "cpu", **options}
    fast = frames(rendering.make(name, **options), change)
    plain = frames(SoftwareRendering(name, fast=False).build(lambda: gym.make(name, **options)), change)
    pairs = list(zip(fast, plain, strict=True))
    return {
        "worst": max(share(*pair, kind) for pair in pairs for kind in pair[0]),
        "last is plain": all(np.array_equal(fast[-1][kind], plain[-1][kind]) for kind in fast[-1]),
        "changed": share(*plain[-2:], "rgb") if change else None,
    }


if __name__ == "__main__":
    gc.freeze()
    Path(sys.argv[1]).write_text(json.dumps({case: compare(*values) for case, values in CASES.items()}))
