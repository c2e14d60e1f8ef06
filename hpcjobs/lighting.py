"""Repairs SAPIEN's shaders for lavapipe, which otherwise draws the robot, the objects and the floor unlit.

The shaders get a normal by multiplying the tangent frame by (0, 0, 1). That is the frame's third column,
unless the other two hold NaN, as they can for a mesh without tangents. The repair takes the column directly.

The supervisor carries this file, and the job's own Python runs it: standard library only, Python 3.6.
"""

import hashlib
import importlib.util
import os
import re
import sys
import tempfile
from pathlib import Path
from typing import Any, Optional

_NORMAL = re.compile(rb"(\w*Tbn)\s*\*\s*vec3\(\s*0[.0]*\s*,\s*0[.0]*\s*,\s*1[.0]*\s*\)")


def repaired_copy(installed: Path) -> Optional[Path]:
    """A repaired copy of SAPIEN's shader folder, or None if it needs no repair."""
    files = sorted(path for path in installed.rglob("*") if path.is_file())
    shaders = {path.relative_to(installed): path.read_bytes() for path in files}
    repaired = {name: _NORMAL.sub(rb"\1[2]", text) for name, text in shaders.items()}
    if repaired == shaders:
        return None
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "hpcjobs")
    parent = Path(os.environ.get("HPCJOBS_TMP") or cache)
    copy = parent / ("shaders-" + hashlib.sha256(repr(repaired).encode()).hexdigest()[:16])
    if not copy.exists():
        parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=parent) as folder:
            draft = Path(folder, "shaders")
            for name, text in repaired.items():
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                (draft / name).write_bytes(text)
            try:
                draft.rename(copy)
            except OSError:
                if not copy.exists():  # If it does, another process was quicker.
                    raise
    return copy


def repair(sapien: Any) -> None:
    """Make the cameras that this process creates from now on use the repaired shaders."""
    copy = repaired_copy(Path(sapien.__file__).with_name("vulkan_shader"))
    if copy:
        sapien.pysapien.render._internal_set_shader_search_path(str(copy))
        # SAPIEN looked these two up when it was imported.
        sapien.render.set_camera_shader_dir("default")
        sapien.render.set_viewer_shader_dir("default")


def skip_lookup_table(sapien: Any, camera: Any) -> None:
    """Spare lavapipe the 12 s in which it computes a table that only environment maps use."""
    import numpy  # SAPIEN needs it, so it is there.

    blank = sapien.render.RenderTexture(numpy.zeros((1, 1, 4), "uint8"), 2, "R8G8B8A8Unorm")
    camera.set_texture("BRDFLUT", blank)


def draw_test_frame(sapien: Any, device: Any) -> str:
    """Draw a box under a lamp with ManiSkill's default shaders. Returns "lit", "unlit" or "blank"."""
    sapien.render.set_camera_shader_dir("minimal")
    sapien.render.set_picture_format("Color", "r8g8b8a8unorm")
    scene = sapien.Scene([sapien.physx.PhysxCpuSystem(), sapien.render.RenderSystem(device)])
    scene.set_ambient_light([0.5, 0, 0])
    scene.add_directional_light([1, 0, 0], [0, 1, 0])
    builder = scene.create_actor_builder()
    builder.add_box_visual(sapien.Pose([2, 0, 0]), [0.3, 0.3, 0.3], [1, 1, 1])
    builder.build_static()
    camera = scene.add_camera("test", 32, 32, 1.0, 0.1, 10)
    skip_lookup_table(sapien, camera)
    scene.update_render()
    camera.take_picture()
    ambient, lamp = camera.get_picture("Color")[16, 16, :2]
    if ambient < 64:
        return "blank"
    return "lit" if lamp >= 64 else "unlit"


def _write_mount(file: Path) -> None:
    """Write the line for APPTAINER_MOUNT that lays the repaired shaders over this Python's own."""
    spec = importlib.util.find_spec("sapien")
    installed = Path(spec.origin).with_name("vulkan_shader") if spec and spec.origin else None
    copy = repaired_copy(installed) if installed else None
    if copy:
        source, target = (str(path).replace('"', '""') for path in (copy, installed))
        # Apptainer wants the same fields in every line, and the supervisor's have these three.
        file.write_bytes(os.fsencode(f'type=bind,"src={source}","dst={target}"'))


def after_import(sapien: Any) -> None:
    """For a command that starts another Python than the job's, as `uv run` does."""
    if hasattr(sapien, "pysapien"):  # SAPIEN 2 has no search path to set.
        repair(sapien)


if __name__ == "__main__":
    _write_mount(Path(sys.argv[1]))
