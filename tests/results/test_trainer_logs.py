"""What trainers write, made by their own writers: the right value, or a message that names the file."""

import gzip
import json
import math
import pickle
import random
import tracemalloc

import numpy
import pytest
from tensorboard.summary import Writer as TensorWriter
from tensorboardX import SummaryWriter

from hpcjobs.results import files, logs


def write_events(folder, points, tag="eval/success_once", **options):
    """Returns the new file."""
    before = set(folder.glob("*tfevents*"))
    with SummaryWriter(str(folder), filename_suffix=f".{len(before)}", **options) as writer:
        for step, value in points:
            writer.add_scalar(tag, value, step)
            writer.add_scalar("losses/value_loss", 1 / (step + 1), step)
    (path,) = set(folder.glob("*tfevents*")) - before
    return path


def only(desk, pattern, *metric):
    (group,) = desk.groups(*(word for name in metric for word in ("--metric", name)), pattern=pattern)
    return group


@pytest.mark.parametrize(
    "pattern", ["runs/s{seed}", "runs/s{seed}/*/events.out.tfevents.*", "runs/s{seed}/*"]
)
def test_a_resumed_run_in_folders_with_a_timestamp(desk, pattern):
    first = write_events(
        desk.folder / "runs/s0/ppo__1798786686", [(0, 0), (100, 0.3), (200, 0.99), (300, 0.99)]
    )
    first.write_bytes(first.read_bytes()[:-7])
    write_events(desk.folder / "runs/s0/ppo__1798790000", [(200, 0.5), (300, 0.7), (400, 0.62)])
    group = only(desk, pattern)
    assert (group["metric"], group["mean"], group["warnings"]) == ("eval/success_once", 0.62, [])
    assert group["notes"][0] == "the last step (400) counts" and "start again" in group["notes"][1]
    assert only(desk, pattern, "eval/success_once:best")["mean"] == 0.7


def test_a_resumed_run_replaces_its_last_step_and_what_it_has_purged(desk):
    write_events(desk.folder / "a", [(100, 0.3), (200, 0.9)])
    write_events(desk.folder / "a", [(200, 0.5)])
    assert only(desk, "a")["mean"] == 0.5
    write_events(desk.folder / "b", [(100, 0.3), (150, 0.9)])
    write_events(desk.folder / "b", [(200, 0.5)], purge_step=120)
    assert only(desk, "b", "eval/success_once:best")["mean"] == 0.5


def test_folders_of_other_runs_are_never_taken_for_a_restart(desk):
    for name, value in {"lr0.1": 0.1, "lr0.3": 0.3}.items():
        write_events(desk.folder / f"runs/{name}/s0", [(0, 0), (9, value)])
        write_events(desk.folder / f"logs/PPO_{name[-1]}", [(0, 0), (9, value)])
    for pattern in ("runs/*/s{seed}", "logs/*/events*", "logs"):
        assert "would be the same run" in desk.refuses("collect", pattern=pattern)
    assert only(desk, "runs", "lr0.1/s0/eval/success_once")["mean"] == 0.1


def test_the_tensors_that_tensorflow_writes(desk):
    writer = TensorWriter("tb")
    for step, value in [(1, 3), (2, 8.1)]:
        writer.add_scalar("reward", value, step)
    writer.close()
    assert only(desk, "tb")["mean"] == 8.1


def test_an_event_file_cut_anywhere_gives_its_last_whole_value_or_a_message(desk):
    path = write_events(desk.folder / "tb", [(step, step / 10) for step in range(1, 4)])
    whole, seen = path.read_bytes(), []
    for size in range(0, len(whole), 5):
        path.write_bytes(whole[:size])
        done = desk("collect", "--format", "json", "--metric", "eval/success_once", pattern="tb", status=None)
        if done.exit_code:
            assert not seen and path.name in done.stderr
        else:
            seen.append(json.loads(done.stdout)["groups"][0]["mean"])
    assert seen == sorted(seen) and set(seen) == {0.1, 0.2, 0.3}
    assert "is cut off" in done.stderr
    path.write_bytes(whole + bytes(4096))
    assert only(desk, "tb")["mean"] == 0.3


def test_a_damaged_event_file_never_gives_another_number(desk):
    path, chance = write_events(desk.folder / "tb", [(1, 0.1), (2, 0.62)]), random.Random(0)
    whole = path.read_bytes()
    for _ in range(150):
        data = bytearray(whole)
        data[chance.randrange(len(data))] ^= 1 << chance.randrange(8)
        path.write_bytes(data)
        done = desk("collect", "--format", "json", pattern="tb", status=None)
        assert path.name in done.stderr or json.loads(done.stdout)["groups"][0]["mean"] == 0.62


def test_a_diverged_run_is_missing(desk):
    write_events(desk.folder / "s0", [(1, 0.1), (2, 0.62)])
    write_events(desk.folder / "s1", [(1, 0.1), (2, math.nan)])
    assert "is NaN" in only(desk, "s{seed}")["why_missing"]["1"]
    points = [(1, 0.1), (2, 0.2), (1, 0.3), (2, 0.4), (3, None)]
    desk.write("r.json", [{"step": step, "success": value} for step, value in points])
    assert "is null" in desk.refuses("collect", pattern="r.json")


@pytest.mark.robot
def test_all_that_stable_baselines_writes(desk):
    from stable_baselines3 import A2C
    from stable_baselines3.common.callbacks import EvalCallback
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.logger import configure
    from stable_baselines3.common.monitor import load_results

    model = A2C("MlpPolicy", make_vec_env("CartPole-v1", 2, seed=0, monitor_dir="s0"), seed=0, device="cpu")
    model.set_logger(configure("s0", ["csv", "json", "tensorboard"]))
    check = EvalCallback(make_vec_env("CartPole-v1", seed=1), log_path="s0", eval_freq=200, verbose=0)
    model.learn(1200, callback=check, log_interval=10)
    model.logger.close()
    for name in ("evaluations.npz", "progress.csv", "progress.json", "events*"):
        group = only(desk, f"s{{seed}}/{name}")
        assert group["mean"] == pytest.approx(check.last_mean_reward), name
        assert group["notes"][0].startswith("the last step (1200) counts")
    returns = load_results("s0").r
    last = returns[-math.ceil(len(returns) / 10) :]
    assert only(desk, "s{seed}/*.monitor.csv")["mean"] == pytest.approx(last.mean())


class Trap:
    def __reduce__(self):
        return open, ("unpickled", "w")


def test_nothing_is_unpickled(desk):
    numpy.savez("a.npz", timesteps=[1], results=numpy.array([Trap()], dtype=object))
    numpy.savez("b.npz", success=0.62, extra=numpy.array([Trap()], dtype=object))
    desk.write("c.pkl", pickle.dumps(Trap()))
    desk.write("d.npz", (desk.folder / "b.npz").read_bytes()[:-30])
    assert "pickle, which is never loaded" in desk.refuses("collect", pattern="a.npz")
    assert only(desk, "b.npz")["mean"] == 0.62
    for name in ("c.pkl", "d.npz"):
        assert name in desk.refuses("collect", pattern=name)
    assert not (desk.folder / "unpickled").exists()


def lerobot(*tasks):
    outcomes = [outcome for task in tasks for outcome in task]
    per_task = [
        {"task_group": "kitchen", "task_id": n, "metrics": {"successes": task, "video_paths": []}}
        for n, task in enumerate(tasks)
    ]
    overall = {"pc_success": 100 * sum(outcomes) / len(outcomes), "n_episodes": len(outcomes), "eval_s": 3.0}
    return {"per_task": per_task, "overall": overall}


def test_lerobots_evaluation(desk):
    desk.study(a=[lerobot([True] * 2, [True] * 2)] * 2 + [lerobot([True] * 2, [False] * 2)])
    (group,) = desk.groups()
    assert group["mean"] == pytest.approx(250 / 3) and 0 <= group["ci"][0] < group["ci"][1] == 100
    assert {task: round(own["mean"]) for task, own in group["tasks"].items()} == {
        "kitchen 0": 100,
        "kitchen 1": 67,
    }
    assert desk.groups("--metric", "per_task.metrics.successes:mean")[0]["mean"] == pytest.approx(2.5 / 3)


@pytest.mark.parametrize(
    ("name", "content", "metric", "value"),
    [
        ("tb.json", "[[1700000000.5, 10, 0.25], [1700000060.5, 20, 0.75]]", [], 0.75),
        ("tb.csv", "Wall time,Step,Value\n1700000000.5,10,0.25\n1700000060.5,20,0.75\n", [], 0.75),
        ("a.json.gz", gzip.compress(b'[{"task": "walk", "xs": [1, 2], "ys": [3, 8]}]'), [], 8),
        ("a.csv.gz", gzip.compress(b"step,reward\n1,3\n2,8\n"), [], 8),
        ("sb3.csv", "time/total_timesteps,rew,loss\n100,3.5,\n200,8,0.7\n300,12.5,0.4\n", ["rew"], 12.5),
        ("drq.csv", "seed,frame,episode_reward\n0,0,1.5\n0,1000,40.5\n", [], 40.5),
        (
            "eval.csv",
            "episode,episode_length,rew,step\n0,500,2.5,0\n10,500,80.5,5000\n20,500,300.5,9000\n",
            ["rew"],
            300.5,
        ),
        ("own.csv", "Env Steps,reward\n10,1\n20,2\n30,6\n", ["reward"], 6),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value and len(value) < 12 else "",
)
def test_other_exports_and_names_for_the_step(desk, name, content, metric, value):
    desk.write(name, content)
    assert only(desk, name, *metric)["mean"] == value


@pytest.mark.parametrize(
    "text",
    [
        "steps,reward\n50,1\n70,2\n200,6\n",
        "step,reward\n" + "".join(f"{step},1\n" for step in sorted(map(str, range(100, 1100, 100)))),
        "step,arm,reward\n1,a,0\n2,a,1\n1,b,0\n2,b,5\n",
    ],
    ids=["lengths", "sorted as text", "two logs"],
)
def test_rows_that_only_look_like_a_log_are_refused(desk, text):
    desk.write("r.csv", text)
    assert "reward:last" in desk.refuses("collect", "--metric", "reward", pattern="r.csv")


def test_a_rerun_that_stopped_short_loses_no_seed(desk):
    rows = ["0,5,1", "100,80,1", "200,90,1", "0,6,1", "100,70,1", "0,4,2", "100,20,2", "200,30,2"]
    desk.write("r.csv", "\n".join(["step,reward,seed", *rows]))
    group = only(desk, "r.csv")
    assert group["seeds"] == {"1": 90, "2": 30} and "start again in the log of seed 1" in group["notes"][1]
    assert only(desk, "r.csv", "reward:final")["seeds"] == {"1": 70, "2": 30}


CURVE = "step,success,loss\n0,0.1,9\n1000,0.9,2\n1500,,1\n2000,0.5,4\n3000,0.6,5\n"


@pytest.mark.parametrize(
    ("metric", "value", "note"),
    [
        ("success", 0.6, "the last step (3000) counts"),
        ("success:last=2", 0.55, "the last 2 logged steps (2000 to 3000) count"),
        ("success:step=2k", 0.5, "step 2000 counts"),
        ("success:step=1050", 0.9, "step 1000 counts"),
        ("success:step=1e3-2e3", 0.7, "steps 1000 to 2000 count"),
        ("success:best", 0.9, "best step (1000) counts. That leans high"),
        ("loss:best", 1, "best step (1500) counts. That leans low"),
        ("loss:max", 9, "leans high"),
        ("success:mean", 0.525, "all 4 rows count"),
    ],
)
def test_the_user_chooses_rows_and_every_format_says_which(desk, metric, value, note):
    desk.write("r.csv", CURVE)
    assert only(desk, "r.csv", metric)["mean"] == pytest.approx(value)
    for layout in ("groups", "paper"):
        for form in ("table", "json", "csv", "md", "latex"):
            assert (
                note
                in desk(
                    "collect", "--metric", metric, "--format", form, "--layout", layout, pattern="r.csv"
                ).stdout
            )


@pytest.mark.parametrize(
    ("metric", "message"),
    [
        ("success:step=9k", "ends at step 3000"),
        ("success:step=1500", "The nearest is at step 1000"),
        ("success:last=5", "needs 5 values, and has 4"),
        ("success:step=end", "After the colon, write"),
    ],
)
def test_rows_that_are_not_there(desk, metric, message):
    desk.write("r.csv", CURVE)
    assert message in desk.refuses("collect", "--metric", metric, pattern="r.csv")


def test_the_best_of_training_is_a_stretch_and_not_a_lucky_episode(desk):
    returns = [1] * 20 + [99] + [1] * 19 + [30] * 10 + [2] * 50
    desk.write("monitor.csv", "r,l,t\n" + "".join(f"{r},10,{t}\n" for t, r in enumerate(returns)))
    assert [only(desk, "monitor.csv", name)["mean"] for name in ("r", "r:best", "r:step=500")] == [2, 30, 30]


def test_a_long_log_gives_what_a_short_one_does(desk, monkeypatch):
    chance = random.Random(0)
    for _ in range(25):
        rows = [{"step": 10 * n, "seed": 3, "loss": chance.random(), "phase": "a"} for n in range(60)]
        for row in chance.sample(rows, 6):
            row["success"] = round(chance.random(), 3)
        name, columns = chance.choice(["r.jsonl", "r.csv"]), ["step", "seed", "loss", "phase", "success"]
        table = [",".join(columns), *(",".join(str(row.get(key, "")) for key in columns) for row in rows)]
        desk.write(
            name,
            "\n".join(table if name == "r.csv" else map(json.dumps, rows)) + chance.choice(["\n", "\n6"]),
        )
        words = [
            word
            for m in ("success", "success:best", "loss:last=7", "loss:step=300")
            for word in ("--metric", m)
        ]
        if name == "r.jsonl":
            desk.write(name, (desk.folder / name).read_text().replace("\n6", '\n{"step": 6'))
        whole = desk.groups(*words, pattern=name)
        with monkeypatch.context() as patch:
            patch.setattr(files, "LONG_LOG", 100)
            patch.setattr(files, "MOST_TABLE_BYTES", 100)
            patch.setattr(logs, "FEW_VALUES", 10)
            assert desk.groups(*words, pattern=name) == whole


def test_a_long_log_takes_less_memory_than_its_file(desk, monkeypatch):
    monkeypatch.setattr(files, "LONG_LOG", 1000)
    monkeypatch.setattr(logs, "FEW_VALUES", 1000)
    rows = (
        {"step": n, "loss": 1 / (n + 1), "lr": 3e-4} | ({} if n % 5000 else {"success": n / 1e5})
        for n in range(30_000)
    )
    desk.write("r.jsonl", "\n".join(map(json.dumps, rows)))
    tracemalloc.start()
    content = files.read_files([desk.folder / "r.jsonl"], ["success"])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert content.data["success"].values[-1] == 0.25
    assert peak < (desk.folder / "r.jsonl").stat().st_size / 5


def test_files_beyond_a_limit_or_with_nothing_are_named(desk, monkeypatch):
    monkeypatch.setattr(files, "LONG_LOG", 100)
    monkeypatch.setattr(files, "MOST_TABLE_BYTES", 1000)
    with (desk.folder / "huge.jsonl").open("wb") as stream:
        stream.truncate(64 << 30)
    desk.write("bomb.csv.gz", gzip.compress(b"task,success\n" + b"a,1\n" * 100_000))
    desk.write("cut.csv.gz", gzip.compress(CURVE.encode())[:-12])
    desk.write(
        "arms.csv", "step,arm,success\n" + "".join(f"{n},{arm},0.5\n" for arm in "ab" for n in range(30))
    )
    desk.write("tb/events.out.tfevents.1", "")
    messages = {
        "huge.jsonl": "over 2 GiB",
        "bomb.csv.gz": "has over",
        "cut.csv.gz": "cut off",
        "arms.csv": "--group-by arm",
        "tb": "no scalars",
    }
    for name, message in messages.items():
        error = desk.refuses("collect", pattern=name)
        assert name in error and message in error
    (desk.folder / "huge.jsonl").unlink()


def test_a_file_for_each_task_also_gives_the_mean_over_tasks(desk):
    for task, values in {"lift": (1.0, 0.8), "stack": (0.4, 0.2)}.items():
        rows = (f"{step},{value * step},{seed}\n" for seed, value in enumerate(values) for step in (0, 1))
        desk.write(f"a/{task}.csv", "step,success,seed\n" + "".join(rows))
    assert (
        "| all tasks | 2/2 | 0.600 | 0.141 |"
        in desk("collect", "--format", "md", pattern="{m}/{task}.csv").stdout
    )


@pytest.mark.parametrize("long_log", [100, files.LONG_LOG])
def test_what_a_run_leaves_that_was_killed_and_appends(desk, monkeypatch, long_log):
    monkeypatch.setattr(files, "LONG_LOG", long_log)
    before, after = [(n, 0.1) for n in range(1, 9)], [(n, 0.62) for n in range(6, 12)]
    for name, head, form in [
        ("r.jsonl", "", '{{"step": {}, "success": {}}}\n'),
        ("r.csv", "step,success\n", "{},{}\n"),
    ]:
        first, second = ("".join(form.format(*row) for row in rows) for rows in (before, after))
        desk.write(name, head + first[:-3] + second)
        assert only(desk, name)["mean"] == 0.62
        desk.write(name, head + first + second)
        assert only(desk, name, "success:mean")["mean"] == pytest.approx((5 * 0.1 + 6 * 0.62) / 11)
    desk.write("nan.jsonl", '{"step": 1, "success": 0.1}\n' * 9 + '{"step": 2, "success": nan}\n')
    assert "not valid JSON" in desk.refuses("collect", pattern="nan.jsonl")
    monkeypatch.setattr(logs, "FEW_VALUES", 50)
    episodes = [f"10,5,{t}\n" for t in range(50)] + [f"100,5,{t}\n" for t in range(10)]
    for name in ("0", "1", "eval"):
        desk.write(f"s0/{name}.monitor.csv", '#{"t_start": 1700000000.5}\nr,l,t\n' + "".join(episodes))
    assert "would be the same run" in desk.refuses("collect", pattern="s{seed}/*.monitor.csv")
    (desk.folder / "s0/eval.monitor.csv").unlink()
    assert only(desk, "s{seed}/*.monitor.csv")["mean"] == 100


def test_values_with_no_step_and_a_validation_after_training(desk):
    write_events(desk.folder / "a", [(0, 0.05), (0, 0.3), (0, 0.5)])
    assert ":last for a log" in desk.refuses("collect", pattern="a")
    assert only(desk, "a", "eval/success_once:last")["mean"] == 0.5
    write_events(desk.folder / "b", [(10, 0.9), (20, 0.5), (0, 0.5)])
    assert only(desk, "b", "eval/success_once:best")["mean"] == 0.9
