"""Things that do not belong together get separate rows, a missing seed, or a refusal. None gets a mean."""

import pytest


def log(last, value=0.9):
    return [{"step": step, "success": value if step == last else 0.1} for step in (10, last)]


def tasks(names):
    return [{"task": name, "success": 0.9 if name == "A" else 0.1} for name in names]


def episodes(count):
    return [{"episode": n, "success": n % 2} for n in range(count)]


@pytest.mark.parametrize(
    ("results", "cause"),
    [
        ([log(1000), log(900), log(890)], "ends at step 890, and another seed's at 1000"),
        ([log(1000), log(1000), log(10)[:1]], "ends at step 10"),
        ([tasks("AB"), tasks("AB"), tasks("A")], "no score on B"),
        ([tasks("AB"), tasks("AB"), tasks("AC")], "no score on B, and has one on C"),
        ([episodes(20), episodes(10), episodes(8)], "8 episodes, and another seed has 20"),
    ],
)
def test_a_seed_that_did_less_is_missing_with_its_cause(desk, results, cause):
    desk.study(a=results)
    (group,) = desk.groups("--metric", "success")
    assert (group["missing"], group["std"]) == ([2], 0) and cause in group["why_missing"]["2"]
    assert cause in desk("collect", "--metric", "success", "--format", "latex").stdout


def test_a_short_log_counts_if_its_run_is_done_or_the_user_says_so(desk, lab):
    desk.study(a=[log(1000), log(100)])
    assert desk.groups("--metric", "success:final", "--strict")[0]["n"] == 2
    lab.configure(
        'jobs: {j: {command: "cp runs/a/seed_{{ seed }}/result.json {{ out }}", result: result.json}}'
    )
    lab("submit", "j", "--seeds", "0-1")
    assert lab.groups("j", "--metric", "success", "--strict")[0]["n"] == 2


def test_rates_on_two_scales_are_refused(desk):
    desk.study(a=[0.62, 62, 0.6])
    assert "Write 62% or 0.62" in desk.refuses("collect", "--format", "latex")
    assert desk.groups("--metric", "success:percent")[0]["n"] == 3
    desk.study(a=[0.5, 0.44, 0.56], b=[62, 70, 58])
    assert "as a percentage, 70" in desk.refuses("compare")


@pytest.mark.parametrize(("column", "values"), [("method", "ab"), ("lr", ("0.001", "0.1"))])
def test_a_known_parameter_in_a_table_makes_rows(desk, column, values):
    rows = [f"{value},{seed},{won}\n" for won, value in enumerate(values) for seed in (0, 1)] * 3
    desk.write("r.csv", f"{column},seed,success\n" + "".join(rows))
    groups = desk.groups("--strict", pattern="r.csv")
    assert [(str(g["params"][column]), g["mean"]) for g in groups] == [(values[0], 0), (values[1], 1)]


@pytest.mark.parametrize("values", [("left", "right"), ("16", "64")])
def test_another_column_that_looks_like_a_parameter_is_refused(desk, values):
    rows = [f"{value},{seed},{won}\n" for won, value in enumerate(values) for seed in (0, 1)] * 3
    desk.write("r.csv", "arm,seed,success\n" + "".join(rows))
    assert "add --group-by arm" in desk.refuses("collect", "--metric", "success", pattern="r.csv")
    assert desk.groups("--metric", "success:mean", pattern="r.csv")[0]["mean"] == 0.5


@pytest.mark.parametrize(
    "setting", [lambda v: {"algo": v}, lambda v: {"task": v}, lambda v: {"_meta": {"sim_backend": v}}]
)
def test_seeds_that_name_different_methods_tasks_or_simulators_make_rows(desk, setting):
    desk.study(a=[{"success": 0.9 if name == "x" else 0.1, **setting(name)} for name in "xxyy"])
    assert [(g["mean"], list(g["seeds"])) for g in desk.groups()] == [(0.9, ["0", "1"]), (0.1, ["2", "3"])]


MONITOR = '#{"t_start": 1.0, "env_id": "Demo-v0"}\nr,l,t,is_success\n'


@pytest.mark.parametrize(("played", "counted"), [(12, 2), (500, 50), (3000, 100)])
def test_the_end_of_a_log_of_training_episodes_counts(desk, played, counted):
    rows = (f"{n},50,{n}.5,{int(n >= played - counted)}\n" for n in range(played))
    desk.write("monitor.csv", MONITOR + "".join(rows))
    metrics = [f"--metric={name}" for name in ("is_success", "r", "r:mean")]
    groups = desk.groups(*metrics, "--strict", pattern="monitor.csv")
    assert [g["mean"] for g in groups] == [1, played - (counted + 1) / 2, (played - 1) / 2]
    for form in ("table", "json", "csv", "md", "latex"):
        text = desk("collect", metrics[0], "--format", form, pattern="monitor.csv").stdout
        assert f"the last {counted} of {played} training episodes count" in text


def test_a_monitors_reward_is_no_parameter(desk):
    desk.write(
        "monitor.csv", MONITOR + "".join(f"{-9 if n > 5 else -50},50,{n}.5,{n // 6}\n" for n in range(12))
    )
    assert desk.groups("--metric", "is_success", "--strict", pattern="monitor.csv")[0]["mean"] == 1


def test_a_trainers_own_list_of_episodes_is_such_a_log(desk):
    rows = (f"{n},{200 * n},{reward}\n" for n, reward in enumerate([5, 20, 90, 200, 200], 1))
    desk.write("train.csv", "episode,total_steps,reward\n" + "".join(rows))
    assert desk.groups("--metric", "reward", pattern="train.csv")[0]["mean"] == 200


@pytest.mark.parametrize("arms", [("state", "rgb"), ("10", "100"), ("true", "false")])
def test_a_parameter_is_seen_where_episodes_are_numbered_through_the_file(desk, arms):
    rows = (f"{arms[n // 3]},{seed},{n},{n // 3}\n" for seed in (0, 1) for n in range(6))
    desk.write("r.csv", "arm,seed,episode,success\n" + "".join(rows))
    assert "add --group-by arm" in desk.refuses("collect", pattern="r.csv")


@pytest.mark.parametrize(
    ("setting", "groups"),
    [
        (lambda seed: {"lr": 10**-seed}, 3),
        (lambda seed: {"config": {"optimizer": {"lr": 0.1 if seed else 0.5}}}, 2),
        (lambda seed: {"config": {"policy": {"type": "act" if seed else "diffusion"}}}, 2),
        (lambda seed: {"lr": 10**-seed, "epoch": 30}, 1),
        (lambda seed: {"config": {"model": f"runs/{seed}/best.pt"}}, 1),
    ],
)
def test_a_setting_that_differs_by_seed_makes_rows_unless_it_is_the_seeds_own(desk, setting, groups):
    desk.study(a=[{"success": 0.5, **setting(seed)} for seed in range(3)])
    assert len(desk.groups("--strict")) == groups


def test_a_trackers_table_tells_which_runs_crashed_and_how_far_they_got(desk):
    rows = ["a,finished,0,1000,0.8", "a,finished,1,1000,0.82", "a,crashed,2,990,0.1", "a,finished,3,20,0.1"]
    rows += ["b,finished,0,100,0.2", "b,finished,1,100,0.21"]
    desk.write("r.csv", "\n".join(["algo,State,seed,_step,success", *rows, ""]))
    assert desk.groups(pattern="r.csv")[0]["missing"] == [2, 3]
    assert "ask for success:final" in desk("compare", pattern="r.csv").stdout.splitlines()[-1]


def test_a_progress_file_is_a_log(desk):
    for seed, rows in enumerate((10, 10, 2)):
        lines = (f"{20 * n},{2048 * n}\n" for n in range(1, rows + 1))
        desk.write(f"{seed}.csv", "rollout/ep_rew_mean,time/total_timesteps\n" + "".join(lines))
    (group,) = desk.groups(pattern="{seed}.csv")
    assert (group["mean"], group["missing"]) == (200, [2])


@pytest.mark.parametrize(("value", "expected"), [(lambda n: n, 1949.5), (lambda n: n % 10, 4.5)])
def test_numbered_episodes_that_steadily_improve_are_training(desk, value, expected):
    desk.write("r.csv", "episode,return\n" + "".join(f"{n},{value(n)}\n" for n in range(2000)))
    assert desk.groups(pattern="r.csv")[0]["mean"] == expected
