"""Of the release's scores, only those of a policy that saw software frames no longer stand."""

import json

from release.stored import robot_folder, robot_request, robot_status, unpack


def test_only_a_score_on_unlit_frames_is_stale_and_is_not_counted(lab):
    unpack("robot", lab.folder)
    stale = [run for run in lab.runs() if run["state"] != "done"]
    assert stale == [robot_status(lab, "vision")]
    assert (stale[0]["state"], stale[0]["cause"]) == ("stale", "unlit-frames")
    assert "software-unlit" in lab("explain", "eval-rollout").stdout
    name = robot_folder(lab.folder, "vision").parent.name
    (group,) = [group for group in lab.groups("eval-rollout") if group["group"] == name]
    assert (group["n"], group["mean"]) == (0, None) and "unlit-frames" in group["why_missing"]["0"]

    pattern = str(robot_folder(lab.folder, "vision").parents[1] / "{group}/seed_{seed}/online_rollout.json")
    counted = {group["params"]["group"]: group["n"] for group in lab.groups("--from", pattern)}
    assert counted.pop(name) == 0 and set(counted.values()) == {1}


def test_submit_scores_it_again_and_keeps_the_old_result(lab):
    unpack("robot", lab.folder)
    result = robot_folder(lab.folder, "vision") / "online_rollout.json"
    old = json.loads(result.read_text())
    # This stands in for the evaluation, which would need a minute.
    new = lab.write("new.json", json.dumps(old | {"_meta": old["_meta"] | {"render": "software"}}))
    python = lab.write("python", f'#!/bin/sh\ncp {new} "$HPCJOBS_OUT/online_rollout.json"\n')
    python.chmod(0o755)
    lab("submit", *robot_request("vision"), env={"HPCJOBS_PYTHON": python})
    run = robot_status(lab, "vision")
    assert (run["state"], run["attempts"]) == ("done", 2)
    archived = lab.folder.glob("outputs/hpc/**/before_attempt_2/online_rollout.json")
    assert [json.loads(path.read_text()) for path in archived] == [old]
