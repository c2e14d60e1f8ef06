"""What `eval-rollout` needs for each kind of policy and task, and what is refused before the queue."""

import json
import random

import pytest
import yaml

from hpcjobs.config.params import mapping_text
from hpcjobs.config.text import as_written
from hpcjobs.errors import InputError
from hpcjobs.plan.groups import with_upstream
from hpcjobs.request import open_project, submit_request

SERVED = {"policy": "openpi://gpu3:8000", "tasks": "PushCube", "control_mode": "pd_ee_delta_pos"}
KEYS = {"observation_keys": "{state: state}"}
OWN = {"policy": "lab.net:make", "tasks": "PushCube", "dataset": ""}


def groups(lab, config="", **params):
    lab.configure(config)
    request = submit_request(open_project(lab.folder), "eval-rollout", "0", params, split=True)
    return [group for group, _ in request.targets]


@pytest.mark.parametrize(
    ("params", "needs", "requires", "inputs"),
    [
        ({"policy": "a:b"}, ["demos", "train"], "torch mani_skill", []),
        ({"dataset": ""}, ["demos", "train"], "torch mani_skill", []),
        (OWN | {"checkpoint": ""}, [], "torch mani_skill", []),
        (OWN | {"checkpoint": "lerobot/pi0"}, [], "torch mani_skill", []),
        (OWN | {"checkpoint": "gs://bucket/model.pt"}, [], "torch mani_skill", []),
        (OWN | {"checkpoint": "absent/best.pt"}, [], "torch mani_skill", ["absent/best.pt"]),
        (OWN | {"checkpoint": "runs/typo"}, [], "torch mani_skill", ["runs/typo"]),
        (OWN | {"checkpoint": "runs/*.pt"}, [], "torch mani_skill", ["runs/*.pt"]),
        (
            OWN | {"checkpoint": "runs/{{ seed }}/a_*/p.pt"},
            [],
            "torch mani_skill",
            ["runs/{{ seed }}/a_*/p.pt"],
        ),
        ({"checkpoint": "{{ train.out }}/checkpoints/*.pt"}, ["demos", "train"], "torch mani_skill", []),
        ({"policy": "maniskill:ppo", "checkpoint": "c", "tasks": "PushCube"}, [], "torch mani_skill", ["c"]),
        (SERVED | KEYS, [], "torch mani_skill websockets msgpack", []),
        ({"policy": "a:b", "tasks": "gym:CartPole-v1,metaworld:reach"}, [], "gymnasium metaworld", []),
    ],
)
def test_it_needs_only_what_it_uses(lab, params, needs, requires, inputs):
    lab.write("runs/1.pt", "")
    (group,) = groups(lab, **params)
    assert [up.job.name for up in with_upstream(*group.upstream)] == needs
    assert (" ".join(group.job.requires), [as_written(path.text) for path in group.inputs]) == (
        requires,
        inputs,
    )


def test_execute_sweeps_one_training_and_shards_are_no_part_of_the_identity(lab):
    swept = groups(lab, execute="1,4,16")
    assert (
        len({group.name for group in swept}) == 3 and len({group.upstream[-1].name for group in swept}) == 1
    )
    (plain,), (sharded,) = groups(lab), groups(lab, shards=3)
    assert (sharded.name, sharded.spec.upstream, len(sharded.shards)) == (plain.name, plain.spec.upstream, 3)
    assert "set shards=1" in lab.refuses("render", "eval-rollout", "shards=3")


def test_every_spelling_of_a_mapping_is_the_same_run(lab):
    config = "jobs: {eval-rollout: {params: {env_kwargs: {b: {c: [1, '2']}, a: 1.0}}}}"
    spellings = [
        "{a: 1.0, b: {c: [1, '2']}}",
        '{"b":{"c":[1,"2"]},"a":1e0}',
        {"a": 1.0, "b": {"c": [1, "2"]}},
    ]
    found = [*groups(lab, config), *(group for text in spellings for group in groups(lab, env_kwargs=text))]
    assert {(group.name, group.params["env_kwargs"]) for group in found} == {
        (found[0].name, '{"a": 1.0, "b": {"c": [1, "2"]}}')
    }


@pytest.mark.parametrize("seed", range(50))
def test_a_mapping_survives_json_and_yaml(seed):
    draw = random.Random(seed)

    def value(depth):
        leaves = [None, True, 0, -3, 2.0, 1e-7, "", "null", "7", "a: b", "é 机", "it's", "x\ny", "#"]
        if depth and draw.random() < 0.5:
            items = [value(depth - 1) for _ in range(draw.randrange(3))]
            return items if draw.random() < 0.5 else {f"k/{n}": item for n, item in enumerate(items)}
        return draw.choice(leaves)

    mapping = {"key": value(3), "other": value(1)}
    for text in (json.dumps(mapping), yaml.safe_dump(mapping)):
        assert mapping_text(text) == json.dumps(mapping, sort_keys=True, ensure_ascii=False)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"policy": "maniskill:td3"}, "Choose from maniskill:ppo"),
        ({"policy": "maniskill:ppo", "tasks": "PushCube"}, "needs the baseline's file"),
        ({"policy": "maniskill:ppo", "checkpoint": "c.pt"}, "name the tasks"),
        ({"policy": "net.py"}, "is not module:factory"),
        ({"policy": "net.py:make"}, "use lab.net:make"),
        ({"tasks": "gym:CartPole-v1"}, "or a policy like"),
        ({"tasks": "gym:CartPole-v1,PushCube", "policy": "a:b"}, "cannot share a run"),
        ({"tasks": "gym:CartPole-v1", "policy": "a:b", "dataset": "d"}, "takes no dataset"),
        ({"tasks": "gym:CartPole-v1", "policy": "a:b", "success": "return>=high"}, "like 'return>=475'"),
        ({"tasks": "FetchReach-v4"}, "write gym:FetchReach-v4"),
        ({"success": "terminated"}, "their own test of success"),
        ({"env_kwargs": "{control_mode: pd_joint_pos}"}, "take control_mode out of env_kwargs"),
        ({"env_kwargs": "robot_uids=panda"}, "write it as a mapping"),
        ({"env_kwargs": "{robot_uids:panda}"}, "a space after each colon"),
        (KEYS, "is for a policy behind a server"),
        (SERVED, "say what the server is sent"),
        (SERVED | KEYS | {"control_mode": ""}, "does not tell its control mode"),
        (SERVED | KEYS | {"policy": "ws://gpu3:8000"}, "is not openpi://HOST:PORT"),
        (SERVED | KEYS | {"policy": "openpi://127.0.0.1:{{ port }}"}, '"port" is not defined'),
        (SERVED | KEYS | {"image_size": "big"}, "like 224"),
        (SERVED | {"observation_keys": "{prompt: instructions}"}, "Did you mean instruction?"),
    ],
)
def test_what_cannot_work_is_refused_before_the_queue(lab, params, message):
    with pytest.raises(InputError, match=message.replace("?", r"\?")):
        groups(lab, **params)


def test_a_refusal_names_the_line_of_the_setting(lab):
    with pytest.raises(InputError, match=r"hpcjobs\.yaml:\d+: there is no policy"):
        groups(lab, "jobs: {eval-rollout: {params: {policy: 'maniskill:td3'}}}")


def test_a_job_with_its_own_server_must_use_its_port(lab):
    with pytest.raises(InputError, match=r"openpi://127\.0\.0\.1:\{\{ port \}\}"):
        groups(lab, "jobs: {eval-rollout: {server: 'serve {{ port }}'}}", **SERVED, **KEYS)


def test_a_server_must_be_told_of_the_checkpoint(lab):
    values = SERVED | KEYS | {"policy": "openpi://127.0.0.1:{{ port }}", "checkpoint": "./a b/$USER"}
    config = "jobs: {eval-rollout: {server: {command: 'serve {{ port }} %s', env: {MODEL: '%s'}}}}"
    for places in (("{{ checkpoint }}", "x"), ("x", "{{ checkpoint }}")):
        assert groups(lab, config % places, **values)[0].server
    with pytest.raises(InputError, match="never told of this checkpoint"):
        groups(lab, config % ("other", "x"), **values)
