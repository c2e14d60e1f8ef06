"""The repair's own file: on a made-up SAPIEN, and on the oldest Python that a container may have."""

import os
import subprocess
from pathlib import Path

import pytest
from lab import CHECKOUT

from hpcjobs import lighting

SAPIEN = """
import types
paths = []
pysapien = types.SimpleNamespace(render=types.SimpleNamespace(_internal_set_shader_search_path=paths.append))
render = types.SimpleNamespace(set_camera_shader_dir=len, set_viewer_shader_dir=len)
"""


def test_python_3_6_mounts_and_hooks_a_repaired_copy_and_leaves_the_installed_shaders(lab):
    python = os.environ.get("HPCJOBS_TEST_OLD_PYTHON") or pytest.skip("there is no Python 3.6")
    text = "n = myTbn*vec3(0., 0.0, 1.0); up = height * vec3(0, 0, 1);"
    installed = lab.write('odd "name"/sapien/vulkan_shader/pack/a.frag', text)
    lab.write('odd "name"/sapien/__init__.py', SAPIEN)
    hook = lab.write("hook/after_sapien.py", Path(lighting.__file__).read_text())
    lab.write(
        "hook/sitecustomize.py", (CHECKOUT / "hpcjobs/supervisor/job_files/sitecustomize.py").read_text()
    )
    env = {"PYTHONPATH": f"{hook.parent}:{installed.parents[3]}", "HPCJOBS_TMP": str(lab.folder)}

    subprocess.run([python, hook, lab.folder / "mount"], env=env, check=True)
    used = subprocess.check_output([python, "-c", "import sapien; print(*sapien.paths)"], env=env, text=True)

    copy = Path(used.strip())
    assert (copy / "pack/a.frag").read_text() == "n = myTbn[2]; up = height * vec3(0, 0, 1);"
    assert installed.read_text() == text
    target = f'{lab.folder}/odd ""name""/sapien/vulkan_shader'
    assert (lab.folder / "mount").read_text() == f'type=bind,"src={copy}","dst={target}"'
    assert lighting.repaired_copy(copy) is None
