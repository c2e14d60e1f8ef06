"""The `rl` program, with synchronous rollouts."""

import shutil
import signal

import pytest
from robot.launcher import Program, read_json
from robot.rl_records import read_lines, updates

PPO = {"algorithm": "ppo", "warm_start": None}
SAC = {"algorithm": "sac", "warm_start": None, "k": 1}


@pytest.fixture
def rl(dataset, checkpoint, tmp_path):
    defaults = {
        "dataset": dataset,
        "warm_start": checkpoint,
        "out": tmp_path / "out",
        "tasks": "PushCube",
        "updates": 2,
        "groups": 2,
        "k": 2,
        "max_groups": 2,
        # So that final.pt is the last policy. Two runs that both kept the warm start would prove nothing.
        "validation_starts": 0,
        "workers": 1,
        "device": "cpu",
    }

    def start(*words, faults=None, **values):
        given = {k: v for k, v in {**defaults, "env": faults, **values}.items() if v is not None}
        return Program("robot.rl_faults" if faults else "rl", *words, **given)

    return start


@pytest.fixture(scope="module")
def good(dataset, tmp_path_factory):
    """A warm start that nearly always succeeds."""
    folder = tmp_path_factory.mktemp("good")
    Program("train", dataset=dataset, out=folder, tasks="PushCube", h=8, steps=600, device="cpu").wait()
    return folder / "best.pt"


def signal_at(tmp_path, step, name):
    """A push hook that signals the run when it has saved this step."""
    hook = tmp_path / f"{name}.sh"
    hook.write_text(f'[[ $1 != */step_{step} ]] || kill -{name} "$PPID"\n')
    return f"bash {hook}"


def saved(out):
    return sorted(path.name for path in (out / "checkpoints").glob("step_*"))


def summary(result):
    return {key: part for key, part in result.items() if key in ("_held_out", "_in_dist") or key[0] != "_"}


def same_weights(*paths):
    from hpcjobs.robot.policies.network import load_checkpoint

    one, other = (load_checkpoint(path).weights for path in paths)
    return all(one[name].equal(other[name]) for name in one)


def curve(out):
    return [row | {"time": 0} for row in read_lines(out / "metrics.jsonl")]


def test_a_run_reports_its_progress_and_leaves_what_eval_rollout_scores_alike(rl, evaluate, tmp_path):
    out, env = tmp_path / "out", {"HPCJOBS_PROGRESS": tmp_path / "progress"}
    hook = f"bash -c 'cat {tmp_path}/progress >> {tmp_path}/seen; exit 3'"
    said = rl(
        "--tensorboard",
        "--settle=2",
        "--reward=success",
        "--lr=1e-5",
        updates=5,
        save_every=1,
        keep_last=1,
        keep_every=2,
        push=hook,
        env=env,
    ).wait()
    assert saved(out) == ["step_2", "step_4", "step_5"]
    assert "was not pushed (bash exited with status 3); training goes on" in said
    assert list((out / "tensorboard").glob("events.*"))
    rows, result = updates(out), read_json(out / "rl.json")
    assert f"5/5 updates, success {rows[-1]['success']:.4g}\n" in (tmp_path / "seen").read_text()
    assert [row["lr"] for row in rows] == pytest.approx([1e-5] * 3 + [2e-6] * 2)
    for row in rows:
        assert row["reward"] == (row["success"] + row["success_at_end"]) / 2
        assert (row["equal_groups"] == 2) == (row["gradient_norm"] == 0)
    equal = sum(row["equal_groups"] for row in rows)
    assert (result["_training"]["equal_groups"], result["_training"]["episodes"]) == (equal, 20)
    assert f"{equal} of 10 groups had all rewards equal" in said

    evaluate(checkpoint=out / "checkpoints/step_5/policy.pt", tasks="PushCube", max_episode_steps=0).wait()
    assert read_json(tmp_path / "result.json")["_episodes"] == result["_episodes"]
    assert result["_held_out"]["episodes"] == 1


def test_a_warm_start_that_training_ruins_is_handed_over_as_it_was(rl, good, tmp_path):
    out = tmp_path / "out"
    rl(faults={"REVERSE_IN": 1}, warm_start=good, updates=1, validation_starts=4).wait()
    result = read_json(out / "rl.json")
    validation = [
        (row["step"], row["validation_success"]) for row in curve(out) if "validation_success" in row
    ]
    assert validation[0][1] > 0
    assert validation == [(0, validation[0][1]), (1, 0)]
    assert same_weights(out / "final.pt", good)
    assert (result["_training"]["chosen_update"], result["_training"]["updates"]) == (0, 1)
    assert result["_before"] == summary(result)
    assert result["_meta"]["warnings"] == []


def test_the_best_policy_outlives_its_checkpoint_and_a_kill(rl, good, evaluate, tmp_path):
    from robot.rl_faults import reverse

    from hpcjobs.robot.policies.network import load_checkpoint, save_checkpoint

    out, bad, policy = tmp_path / "out", tmp_path / "bad.pt", load_checkpoint(good)
    reverse(policy.weights)
    save_checkpoint(bad, policy)
    values = {"warm_start": bad, "updates": 3, "validation_starts": 6, "validate_every": 1, "max_groups": 4}
    values |= {"save_every": 1, "keep_last": 1, "keep_every": 0, "faults": {"REVERSE_IN": "1,2"}}
    hook = tmp_path / "hook.sh"
    hook.write_text(f'cp -r "$1" {tmp_path}; [[ $1 != */step_2 ]] || kill -KILL "$PPID"\n')
    rl(push=f"bash {hook}", **values).wait(-signal.SIGKILL)
    assert saved(out) == ["step_2"]
    rl(**values).wait()

    result = read_json(out / "rl.json")
    assert result["_training"]["chosen_update"] == 1
    assert (out / "final.pt").read_bytes() == (tmp_path / "step_1/policy.pt").read_bytes()
    evaluate(checkpoint=bad, tasks="PushCube", max_groups=4, max_episode_steps=0).wait()
    before = read_json(tmp_path / "result.json")
    assert result["_before"] == summary(before)
    assert read_json(out / "before.json")["_episodes"] == before["_episodes"]
    assert result["_held_out"]["pass1"] > result["_before"]["_held_out"]["pass1"]
    assert result["_meta"]["warnings"] == []


def test_ppo_has_no_warm_start_to_keep_or_to_compare_with(rl, tmp_path):
    rl(updates=1, validation_starts=1, **PPO).wait()
    result = read_json(tmp_path / "out/rl.json")
    assert (result["_training"]["chosen_update"], result["_meta"]["warnings"]) == (1, [])
    assert "_before" not in result


@pytest.mark.parametrize("algorithm", ["ppo", "sac"])
def test_ppo_and_sac_go_on_from_a_warm_start(rl, good, tmp_path, algorithm):
    rl(algorithm=algorithm, warm_start=good, dataset=None, k=1, groups=8, updates=6, max_groups=10).wait()
    result = read_json(tmp_path / "out/rl.json")
    assert not same_weights(tmp_path / "out/final.pt", good)
    assert min(result["_before"]["_held_out"]["pass1"], result["_held_out"]["pass1"]) >= 0.5


def test_sac_learns_from_the_datasets_demonstrations_and_knows_their_starts(rl, tmp_path):
    rl(max_groups=20, **SAC).wait()
    result = read_json(tmp_path / "out/rl.json")
    assert result["_training"]["demonstrations"] > 0
    assert result["_in_dist"]["pass1"] >= 0.5
    assert result["_meta"]["warnings"] == []


def test_a_checkpoint_from_before_there_was_a_selection_resumes(rl, tmp_path):
    from hpcjobs.robot.policies.network import read_tensors, write_tensors
    from hpcjobs.training import Checkpoints

    def write_as_the_first_release(folder):
        state = read_tensors(tmp_path / "first/checkpoints/step_1/trainer.pt")
        write_tensors(
            folder / "trainer.pt", {k: v for k, v in state.items() if k not in ("selection", "plain")}
        )

    rl(out=tmp_path / "first", updates=1).wait()
    Checkpoints(tmp_path / "out/checkpoints").save(1, write_as_the_first_release)
    rl(validation_starts=1).wait()
    assert [row["step"] for row in updates(tmp_path / "out")] == [2]
    assert read_json(tmp_path / "out/rl.json")["_training"]["chosen_update"] == 0


def test_ppo_resumes_a_checkpoint_of_the_first_release_once_it_is_given_its_size(rl, tmp_path):
    from hpcjobs.robot.policies.network import read_tensors, write_tensors
    from hpcjobs.training import Checkpoints

    def write_as_the_first_release(folder):
        state = read_tensors(tmp_path / "first/checkpoints/step_1/trainer.pt")
        del state["recipe"]["width"], state["recipe"]["depth"], state["learner"]["reward_scale"]
        write_tensors(folder / "trainer.pt", state)

    rl(out=tmp_path / "first", updates=1, width=256, depth=3, **PPO).wait()
    Checkpoints(tmp_path / "out/checkpoints").save(1, write_as_the_first_release)
    assert "has width 256, but this run has 128. Give it the same" in rl(**PPO).error()
    rl(width=256, depth=3, **PPO).wait()
    assert [row["step"] for row in updates(tmp_path / "out")] == [2]


def test_after_a_difference_on_the_fast_path_nothing_of_the_training_stands(rl, good, tmp_path):
    values = {"updates": 3, "save_every": 1, "max_groups": 1, "warm_start": good, "noise": 0.8}
    sound, late, killed = (tmp_path / name for name in ("sound", "late", "killed"))
    rl(out=sound, **values).wait()
    assert any(row["gradient_norm"] > 0 for row in updates(sound))

    # Only the final evaluation's check finds it.
    said = rl(out=late, faults={"BREAK_FAST_PATH": 1}, **values).wait()
    assert said.index("3/3 updates") < said.index("starting the training again, with PushCube-v1")

    # A check in the last update finds it, and the next attempt must not resume from the earlier ones.
    faults = {"BREAK_FAST_PATH": 1, "CHECK_EVERY": 11, "KILL_AFTER": "plain_tasks.txt"}
    rl(out=killed, faults=faults, **values).wait(-signal.SIGKILL)
    assert saved(killed)[-1] == "step_2"
    assert not same_weights(*(out / "checkpoints/step_2/policy.pt" for out in (sound, killed)))
    rl(out=killed, faults={"BREAK_FAST_PATH": 1}, resume=killed / "checkpoints/step_2", **values).wait()

    for out in (late, killed):
        assert (out / "final.pt").read_bytes() == (sound / "final.pt").read_bytes()
        assert curve(out) == curve(sound)
        result = read_json(out / "rl.json")
        assert result["_episodes"] == read_json(sound / "rl.json")["_episodes"]
        (warning,) = result["_meta"]["warnings"]
        assert "the fast path differed on PushCube-v1" in warning


@pytest.mark.parametrize(
    "values",
    [
        {"curriculum": "difficulty", "difficulty_window": 3, "difficulty_cooldown": 2, "k": 3, "noise": 0.6},
        {**PPO, "curriculum": "bandit", "tasks": "PushCube,PickCube", "k": 1, "mini_batch": 1},
        SAC,
    ],
    ids=["grpo", "ppo", "sac"],
)
def test_a_killed_run_ends_exactly_as_an_unbroken_one(rl, tmp_path, values):
    values = {**values, "updates": 3, "save_every": 1, "curve_every": 2, "curve_starts": 1}
    values |= {"validation_starts": 1, "validate_every": 2}
    whole, out = tmp_path / "whole", tmp_path / "out"
    unbroken = rl(out=whole, **values)
    rl(push=signal_at(tmp_path, 2, "KILL"), **values).wait(-signal.SIGKILL)
    (out / "checkpoints/step_2/trainer.pt").write_bytes(b"cut short")
    said = rl(push=signal_at(tmp_path, 2, "USR1"), **values).wait(75)
    assert "step_2, which is damaged" in said
    assert "resuming from" in said
    assert not (out / "rl.json").exists()
    rl(workers=2, **values).wait()
    unbroken.wait()

    for name in ("final.pt", "checkpoints/step_3/policy.pt"):
        assert (out / name).read_bytes() == (whole / name).read_bytes()
    assert curve(out) == curve(whole)
    for metric in ("held_out_success", "validation_success"):
        assert [row["step"] for row in curve(out) if metric in row] == [0, 2, 3]
    assert not same_weights(*(out / f"checkpoints/step_{step}/policy.pt" for step in (2, 3)))
    assert read_json(out / "rl.json")["_training"] == read_json(whole / "rl.json")["_training"]


def test_resume_takes_a_path_or_nothing_and_refuses_another_runs_checkpoint(rl, tmp_path):
    out, branch = tmp_path / "out", tmp_path / "branch"
    rl(save_every=1).wait()
    rl(out=branch, resume=out / "checkpoints/step_1").wait()
    assert [row["step"] for row in updates(branch)] == [2]
    assert (branch / "final.pt").read_bytes() == (out / "final.pt").read_bytes()
    assert "has seed 0, but this run has 1" in rl(seed=1).error()
    assert "beyond --updates 1" in rl(updates=1).error()
    assert (out / "rl.json").exists()
    rl(seed=1, resume="disable", updates=0).wait()
    assert saved(out) == ["step_0"]


def test_grpo_resumes_with_the_noise_that_it_is_given(rl, good, tmp_path):
    out, branch = tmp_path / "out", tmp_path / "branch"
    # With this much noise some episodes fail and some succeed, so that there is a gradient.
    values = {"warm_start": good, "updates": 1, "k": 8, "noise": 0.2}
    rl(**values).wait()
    rl(out=tmp_path / "quiet", warm_start=good, noise=0.01, updates=0).wait()
    rl(out=branch, resume=tmp_path / "quiet/checkpoints/step_0", **values).wait()
    assert any(row["gradient_norm"] > 0 for row in updates(out))
    assert (branch / "final.pt").read_bytes() == (out / "final.pt").read_bytes()


def test_the_policy_remembers_the_starts_of_the_tasks_that_it_did_not_go_on_with(rl, checkpoint, tmp_path):
    from hpcjobs.robot.policies.network import load_checkpoint

    rl(updates=0, curve_every=1, curve_starts=1).wait()
    assert load_checkpoint(tmp_path / "out/final.pt").starts == load_checkpoint(checkpoint).starts


@pytest.mark.parametrize(
    ("name", "key"), [("checkpoints/step_0/hpcjobs-checkpoint.json", "format"), ("metrics.jsonl", "version")]
)
def test_files_of_a_later_release_are_refused_and_kept(rl, tmp_path, name, key):
    path = tmp_path / "out" / name
    rl(updates=0, curve_every=1, curve_starts=1).wait()
    path.write_text(later := path.read_text().replace(f'"{key}": 1', f'"{key}": 2'))
    assert "Upgrade hpcjobs" in rl().error()
    assert path.read_text() == later


def test_ppo_refuses_tasks_whose_robots_take_different_actions(rl, dataset, tmp_path):
    copy = shutil.copytree(dataset, tmp_path / "copy")
    index = copy / "PickCube-v1.json"
    index.write_text(index.read_text().replace("PickCube-v1", "PushT-v1"))
    assert "PushCube-v1 takes 4 from -1 to 1; PushT-v1 takes 3" in rl(dataset=copy, tasks=None, **PPO).error()


@pytest.mark.parametrize("damage", [lambda actions: actions * float("nan"), lambda actions: actions[:, :3]])
def test_a_demonstration_that_a_lesson_cannot_follow_is_named(rl, dataset, tmp_path, damage):
    import h5py

    copy = shutil.copytree(dataset, tmp_path / "copy")
    with h5py.File(copy / "PushCube-v1.h5", "r+") as file:
        file["traj_3/actions"] = damage(file["traj_3"].pop("actions")[()])
    assert "PushCube-v1.h5: traj_3" in rl(dataset=copy, curriculum="difficulty").error()
    assert not (tmp_path / "out/metrics.jsonl").exists()


def test_a_nan_loss_fails_and_a_lower_rate_goes_on_from_the_last_good_checkpoint(rl, tmp_path):
    out = tmp_path / "out"
    rl(updates=1, **PPO).wait()
    good = (out / "checkpoints/step_1/trainer.pt").read_bytes()
    # With one gradient step the loss before it is still finite, and only the weights after it are not.
    line = rl(lr=1e30, epochs=1, save_every=1, **PPO).error(1)
    assert "the loss is NaN or infinite in update 2" in line
    assert line.endswith("checkpoints/step_1.")
    assert saved(out)[-1] == "step_1"
    assert (out / "checkpoints/step_1/trainer.pt").read_bytes() == good
    assert not [*out.glob("*.json"), *out.glob("*.pt")]
    assert "resuming from" in rl(**PPO).wait()


def preflight(rl, tmp_path, status, env, **values):
    record = tmp_path / "preflight.jsonl"
    rl(env={"HPCJOBS_PREFLIGHT": record, "HPCJOBS_PREFLIGHT_STEPS": 2, **env}, **values).wait(status)
    lines = read_lines(record)
    checks = {line["check"]: line["passed"] for line in lines if "check" in line}
    return checks, [(line["step"], line["steps"]) for line in lines if "step" in line]


def test_a_preflight_checks_and_times_a_few_updates_and_leaves_nothing(rl, tmp_path, lavapipe):
    checks, steps = preflight(rl, tmp_path, 0, lavapipe, updates=500, curriculum="difficulty", video=1)
    names = ["imports", "rendering", "device", "writable output", "checkpoint round trip"]
    assert checks == dict.fromkeys(
        [*names, *(f"curriculum {x}" for x in ("state", "draws", "promotion"))], True
    )
    assert steps == [(0, 500), (1, 500), (2, 500)]
    assert not list((tmp_path / "out").iterdir())


def test_a_preflight_names_each_thing_that_is_wrong(rl, tmp_path, no_cuda):
    (tmp_path / "out").write_text("a file")
    checks, steps = preflight(rl, tmp_path, 2, no_cuda, device="cuda", video=1)
    assert checks == {"imports": True, "rendering": False, "device": False, "writable output": False}
    assert not steps


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"k": 1}, "k must be at least 2"),
        ({"warm_start": None}, "To learn from scratch, use algorithm=sac"),
        ({"warm_start": "nowhere.pt"}, "nowhere.pt: no such file"),
        ({"warm_start": __file__}, "not a checkpoint"),
        ({"algorithm": "ppo", "width": 64}, "the network is the warm start's"),
        ({**PPO, "mode": "async"}, "mode=async is for GRPO"),
        ({"tensorbord": 1}, 'Did you mean "--tensorboard"?'),
        ({"curriculum": "bandits"}, 'Did you mean "bandit"?'),
        ({"curriculum": "bandit", "bandit_lr": 0}, "lr must be above 0"),
        ({"staleness": "nan"}, "is not a number from 0 to 10"),
        ({"phase_thresholds": "0.6,high"}, '"high" is not a number from 0 to 1'),
        ({"tasks": "PushCub"}, 'Did you mean "PushCube-v1"?'),
        ({"tasks": None, "max_groups": 1}, "--max-groups 1 cannot cover 2 tasks"),
        ({"resume": "nowhere"}, "--resume must be 'auto', 'disable' or"),
        ({"push": "cp 'unclosed"}, "--push must be"),
        ({"video": 1}, "--video needs a renderer"),
    ],
)
def test_bad_input_is_refused_before_any_training(rl, tmp_path, values, message):
    assert message in rl(**values).error()
    assert not (tmp_path / "out/metrics.jsonl").exists()


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("values", "metric"),
    [({}, "gradient_norm"), (PPO, "gradient_norm"), (SAC, "loss")],
    ids=["grpo", "ppo", "sac"],
)
def test_an_update_on_cuda_is_the_cpus_but_for_rounding(rl, tmp_path, values, metric):
    if not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs a CUDA device")
    for device in ("cpu", "cuda"):
        rl(out=tmp_path / device, device=device, updates=1, epochs=1, **values | {"k": 4}).wait()
    (cpu,), (cuda,) = updates(tmp_path / "cpu"), updates(tmp_path / "cuda")
    assert cuda[metric] == pytest.approx(cpu[metric], rel=0.05)
