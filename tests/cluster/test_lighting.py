"""A lab's own program gets lit frames in the container, with no change to its code."""

import json

import colours
import pytest

pytestmark = pytest.mark.robot

PROGRAM = """
import json, os, sys
import gymnasium, mani_skill.envs
env = gymnasium.make("PickCube-v1", obs_mode="rgb", render_backend="cpu")
frame = env.reset(seed=0)[0]["sensor_data"]["base_camera"]["rgb"][0]
json.dump({"frame": frame.tolist(), "site": os.environ.get("SITE")}, open(sys.argv[1], "w"))
"""


def draw(lab):
    lab.write("draw.py", PROGRAM)
    lab("submit", "a", "--wait")
    return json.loads((lab.out("a") / "seen.json").read_text())


def test_the_jobs_python_is_repaired_even_if_it_ignores_pythonpath(lab, contained):
    contained({"command": "python -I draw.py {{ out }}/seen.json"})
    assert colours.has_floor(draw(lab)["frame"], colours.LIT_FLOOR)


def test_another_python_is_repaired_and_keeps_its_own_sitecustomize(lab, contained, image):
    lab.write("site/sitecustomize.py", "import os; os.environ['SITE'] = 'ran'")
    command = f"{image.python} draw.py {{{{ out }}}}/seen.json"
    contained({"command": command, "container": {"python": "python3"}, "env": {"PYTHONPATH": "site"}})
    seen = draw(lab)
    assert colours.has_floor(seen["frame"], colours.LIT_FLOOR) and seen["site"] == "ran"


def test_unlit_frames_can_be_asked_for(lab, contained):
    contained({"command": "python draw.py {{ out }}/seen.json", "container": {"render": "software-unlit"}})
    assert colours.has_floor(draw(lab)["frame"], colours.UNLIT_FLOOR)


def test_doctor_fails_if_the_frame_is_unlit(lab, contained):
    lab.write("own.j2", '{% extends "job.sbatch.j2" %}{% block lighting %}{% endblock %}')
    contained({"command": "x", "template": "own.j2"})
    report = lab("doctor", status=1).stdout
    assert "FAIL  a: rendering" in report and "draws unlit frames" in report
