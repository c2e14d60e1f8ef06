"""Half an evaluation is taken up only by the code that played it."""

import pytest
from robot.launcher import read_json

POLICY = """
import os
import numpy as np
from model import SPEED

class Policy:
    obs_mode, control_mode, batches = "state", "pd_ee_delta_pos", 0

    def __init__(self, checkpoint, device):
        pass

    def reset(self, observations):
        self.batches += 1
        assert not (os.environ.get("CRASH") and self.batches == 4)

    def act(self, observations):
        if observations[0].step == 0:
            return np.full((len(observations), 1, 4), SPEED)
        from late import SPEED as LATE
        return np.full((len(observations), 1, 4), LATE)
"""


@pytest.mark.parametrize(
    ("name", "resumes"), [("model.py", False), ("late.py", False), ("policy.py", False), ("plot.py", True)]
)
def test_an_edit_to_what_the_policy_imported_starts_it_again(evaluate, tmp_path, name, resumes):
    """The second attempt runs in another folder, as from another snapshot."""
    files = {"policy.py": POLICY, **dict.fromkeys(["model.py", "late.py", "plot.py"], "SPEED = 0.1\n")}
    for folder, edit in (("first", ""), ("second", "SPEED = -0.5\n")):
        (tmp_path / folder).mkdir()
        for file, text in files.items():
            (tmp_path / folder / file).write_text(text + edit if file == name else text)
    values = {"policy": "policy:Policy", "tasks": "PushCube", "max_groups": 4, "max_episode_steps": 2}
    values |= {"group_batch_size": 1, "workers": 1}
    assert "2/4 episodes" in evaluate(**values, cwd=tmp_path / "first", env={"CRASH": 1}).wait(1)
    output = evaluate(**values, cwd=tmp_path / "second").wait()
    evaluate(**values, cwd=tmp_path / "second", out=tmp_path / "whole.json").wait()
    assert ("resuming at 2/4" in output) == resumes
    assert read_json(tmp_path / "result.json") == read_json(tmp_path / "whole.json")
