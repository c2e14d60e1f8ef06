"""The fast path for frames against plain lavapipe, and what happens where they part."""

from robot.launcher import Program, read_json

SIGHTED = {"policy": "stand_ins:Sighted", "tasks": "PushCube", "dataset": None, "execute": 1}


def test_frames_equal_lavapipes_whatever_a_program_does_to_its_scene(lavapipe, tmp_path):
    output = Program("robot.compare_frames", tmp_path / "found.json", env=lavapipe).wait()
    found = read_json(tmp_path / "found.json")
    # A tenth of the limit, so that a small object of the wrong colour shows.
    assert {case: own["worst"] for case, own in found.items() if own["worst"] > 0.001} == {}
    assert [case for case, own in found.items() if own["changed"] == 0] == []
    assert not found["wrist"]["worst"] == found["markers"]["worst"] == found["rebuilt"]["worst"] == 0
    assert all(
        found[case]["last is plain"] for case in ("make_glass", "add_a_spot_light", "another shader pack")
    )
    assert [line for line in output.splitlines() if "plain lavapipe" in line] == [
        f"plain lavapipe draws frames of PickCube-v1: the fast path cannot draw {obstacle}"
        for obstacle in (
            "an object from the inside",
            "a translucent object, scene-0_cube",
            "a spot light or an area light",
            "with the shader pack default",
        )
    ]


def test_a_result_names_the_tasks_with_fast_frames_and_has_none_after_a_difference(
    evaluate, lavapipe, tmp_path
):
    def run(*words, **env):
        values = {**SIGHTED, "max_groups": 4, "max_episode_steps": 4, "group_batch_size": 2, "workers": 1}
        output = evaluate(*words, **values, env={**lavapipe, "SPY": tmp_path / "spy", **env}).wait()
        return output, read_json(tmp_path / "result.json")["_meta"]

    output, meta = run()
    assert "plain" not in output and (meta["render"], meta["fast_frames"]) == ("software", ["PushCube-v1"])
    assert run("--plain")[1]["fast_frames"] == []
    output, meta = run(DARK_AFTER=12)
    assert "the fast path's colour differed in" in output and meta["fast_frames"] == []
    assert output.index("2/4 episodes") < output.index("playing all of PushCube-v1 again")
    assert "PushCube-v1" in meta["warnings"][0]


def test_after_a_difference_train_keeps_no_fast_frame(lavapipe, tmp_path):
    Program("demos", out=tmp_path / "demos", tasks="PushCube", episodes=2, workers=1).wait()
    values = {"dataset": tmp_path / "demos", "obs_mode": "rgb", "image_size": 16, "steps": 0, "device": "cpu"}
    losses = []
    for frames in (0, 12):
        env = {**lavapipe, "DARK_AFTER": frames, "HPCJOBS_CPUS": 1}
        output = Program("robot.meddling", "train", **values, out=tmp_path / str(frames), env=env).wait()
        assert "drawing all of PushCube-v1 again" in output
        losses.append(read_json(tmp_path / str(frames) / "train.json")["val_loss"])
    assert losses[0] == losses[1]
