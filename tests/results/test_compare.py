import math

import numpy
import pytest
from lab import PIPELINE, STEP
from rollout_results import rollout

import hpcjobs

OURS, THEIRS = [0.62, 0.70, 0.58], [0.50, 0.44, 0.56]
X = [[0.9, 0.5, 0.1, 0.7], [0.8, 0.6, 0, 0.7], [1, 0.4, 0.2, 0.3]]
Y = [[0.8, 0.5, 0, 0.2], [0.7, 0.3, 0, 0.9], [0.6, 0.4, 0.1, 0.4]]


def test_a_gap_that_looks_large_may_be_not_enough_evidence(desk):
    desk.study(a=THEIRS, b=OURS)
    assert desk("compare").stdout.splitlines() == [
        "method=b against method=a: success, higher is better",
        "  method=b       0.633 from 3 of 3 seeds (0.620, 0.700, 0.580)",
        "  method=a       0.500 from 3 of 3 seeds (0.500, 0.440, 0.560)",
        "  difference     0.133 [-0.00396, 0.271] at 95%",
        "  p              0.0543",
        "  a fresh study  needs about 5 seeds in each group to find a difference of this size 4 times in 5",
        "Verdict: not enough evidence that method=b differs from method=a. "
        "That does not show that they are equal.",
    ]


@pytest.mark.parametrize(
    ("metric", "verdict"),
    [
        *((name, "worse") for name in ("val_loss", "collision_rate", "trackingError", "cost", "fid_score")),
        *((name, "better") for name in ("success_at_end", "eval.return", "accuracy")),
        *((name, "higher") for name in ("length", "collision_free", "steps_to_success", "loss_scale")),
    ],
)
def test_the_verdict_follows_the_direction_of_the_metric(desk, metric, verdict):
    desk.study(a=[{metric: v} for v in (0.1, 0.11, 0.09)], b=[{metric: v} for v in (0.9, 0.91, 0.89)])
    done = desk("compare")
    assert f"method=b is {verdict} than method=a" in done.stdout and not done.stderr
    assert desk.comparisons("--lower-is-better")[0]["verdict"] == "worse"
    assert desk.comparisons("--higher-is-better")[0]["verdict"] == "better"


def test_a_verdict_must_hold_with_the_failed_seeds_as_the_worst(desk):
    desk.study(a=[0.6, 0.61, 0.62] * 3, b=[0.8, 0.81, 0.82, *[math.nan] * 6])
    (found,) = desk.comparisons()
    assert found["p"] < 0.001 < 0.05 < found["p_worst_case"] and found["verdict"] == "not enough evidence"
    desk.study(b=[*[0.8, 0.81, 0.82] * 3, math.nan])
    assert desk.comparisons()[0]["verdict"] == "better"


def test_seeds_that_crashed_count_against_a_verdict_and_cancelled_ones_are_only_named(lab):
    lab.configure("""
        jobs:
          j:
            command: |
              [[ ! -e flags/{{ v }}_{{ seed }} ]]
              while [[ -e flags/hold_{{ v }}_{{ seed }} ]]; do sleep 0.1; done
              echo '{"success": 0.{{ v }}{{ seed }}}' > {{ out }}/r.json
            params: {v: 6}
            result: r.json
            resources: {mem: 100M}
    """)
    lab("submit", "j", "--seeds", "0-2", "v=6,8")
    for seed in range(3, 7):
        lab.flag(f"hold_8_{seed}")
    waiting = lab.spawn("submit", "j", "--seeds", "3-6", "v=8")
    lab.until(lambda: "running" in lab.states("v=8").values())
    lab("cancel")
    waiting.communicate()
    assert "v=8 is better than v=6. Missing seeds could change this" in lab("compare", "j").stdout
    for seed in range(3, 7):
        lab.flag(f"8_{seed}")
    lab("retry", status=1)
    assert "It does not hold if the seeds that failed" in lab("compare", "j").stdout


def test_logs_of_different_lengths_are_compared_at_a_step_that_both_reached(desk):
    def logs(last):
        return [[{"step": s, "return": s / 100 + seed} for s in range(0, last + 1, 100)] for seed in range(3)]

    desk.study(a=logs(500), b=logs(5000))
    (found,) = desk.comparisons("--metric", "return")
    assert (found["step"], found["difference"], found["verdict"]) == (500, 0, "not enough evidence")
    assert "step 500, the last that every log reached" in desk("compare", "--metric", "return").stdout
    assert desk.comparisons("--metric", "return:final")[0]["difference"] == 45


@pytest.mark.parametrize("figure", ["0.2967", "29.67%"])
def test_against_a_published_figure(desk, figure):
    desk.study(a=OURS)
    (found,) = desk.comparisons("--baseline", figure)
    assert (found["baseline"], found["against"], found["verdict"]) == (0.2967, None, "better")
    assert found["ci"] == pytest.approx([0.481550 - 0.2967, 0.785117 - 0.2967], abs=1e-6)


def test_many_comparisons_are_corrected(desk):
    desk.study(a=THEIRS, b=[0.64, 0.72, 0.60], c=THEIRS, d=THEIRS)
    assert desk.comparisons("method=b", "--against", "method=a")[0]["verdict"] == "better"
    found = desk.comparisons("--against", "method=a")[0]
    assert (found["p_adjusted"], found["verdict"]) == (pytest.approx(3 * found["p"]), "not enough evidence")
    assert "could be luck" in desk("compare", "--against", "method=a").stdout


def test_each_group_meets_the_reference_that_shares_its_other_parameters(desk):
    desk.study(a_1=THEIRS, a_2=THEIRS, b_1=OURS, b_2=OURS, c_3=OURS)
    pattern = "runs/{method}_{lr}/seed_{seed}/result.json"

    def pairs(*words):
        found = desk.comparisons(*words, pattern=pattern)
        return [(one["group"]["params"]["lr"], one["against"]["params"]["lr"]) for one in found]

    assert pairs("method=b", "--against", "method=a") == [(1, 1), (2, 2)]
    assert pairs("method=b", "lr=2", "--against", "method=a") == [(2, 2)]
    assert pairs("method=b", "lr=2", "--against", "method=c") == [(2, 3)]
    assert "Add --against lr=1" in desk.refuses(
        "compare", "method=c", "--against", "method=a", pattern=pattern
    )


def test_figures_across_tasks(desk):
    a, b = ([[{"task": t, "success": v} for t, v in enumerate(row)] for row in side] for side in (Y, X))
    desk.study(a=a, b=b)
    tasks = desk.comparisons()[0]["across_tasks"]
    assert [tasks["iqm"], tasks["probability_of_improvement"]] == pytest.approx([0.533333, 0.75], abs=1e-6)
    assert desk.comparisons("--lower-is-better")[0]["across_tasks"]["probability_of_improvement"] == 0.25
    assert "IQM of 4 tasks  0.533 [0.134, 0.933] against" in desk("compare").stdout


def test_shared_starts_find_what_unshared_ones_cannot(desk):
    theirs = [rollout(won) for won in (50, 50, 51)]
    desk.study(a=theirs, b=[rollout(won) for won in (57, 58, 58)])
    (paired,) = desk.comparisons()
    assert (paired["paired_starts"], paired["verdict"]) == (100, "better")
    assert desk.comparisons("--metric", "_in_dist.pass1")[0]["paired_starts"] == 100
    desk.study(b=[rollout(won, range(100, 200)) for won in (57, 58, 58)])
    (unpaired,) = desk.comparisons()
    assert (unpaired["paired_starts"], unpaired["verdict"]) == (0, "not enough evidence")


def test_one_seed_a_side_compares_two_policies_and_gives_no_verdict_on_the_methods(desk):
    a, b = ([[{"start_seed": n, "success": n in won} for n in range(40)]] for won in (range(7), range(2, 17)))
    desk.study(a=a, b=b)
    (found,) = desk.comparisons()
    assert found["mcnemar_p"] == pytest.approx(0.038574, abs=1e-6)
    assert (found["ci"], found["verdict"]) == (None, "not enough evidence")
    assert "10 starts won and 2 lost" in desk("compare").stdout


@pytest.mark.parametrize(
    ("ours", "theirs", "words"),
    [
        ([0.9, 0.9], [0.1, 0.1], "the noise is unknown"),
        ([0.9], THEIRS, "needs at least 2 seeds"),
        ([math.nan], THEIRS, "seed 0 is missing"),
        ([0.9, 0.91, 0.92, math.nan], THEIRS, "if the seeds that failed are counted as the worst"),
        ([rollout(3, range(3))] * 2, [rollout(2, range(3))] * 2, "not enough evidence"),
    ],
)
def test_weak_evidence_is_named(desk, ours, theirs, words):
    desk.study(a=theirs, b=ours)
    assert words in desk("compare").output


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "3 groups match. Say which is the reference, like --against method=a"),
        (["method=a"], "only one group matches"),
        (["method=z"], "no run matches"),
        (["--against", "method=z"], "no run matches --against"),
        (["method=a", "--against", "method=a"], "leaves none to compare"),
        (["--against", "method=a", "--baseline", "1"], "Keep one"),
        (["--baseline", "nan"], "not a finite number"),
        (["--baseline", "29.67"], "write --baseline 29.67%"),
    ],
)
def test_bad_requests(desk, words, message):
    desk.study(**dict.fromkeys("abc", [{"success": 0.5, "episodes": 10}] * 2))
    assert message in desk.refuses("compare", *words)


def test_the_api_gives_a_flat_data_frame(desk):
    desk.study(a=THEIRS, b=OURS)
    project = hpcjobs.Project()
    (row,) = project.compare(files=desk.PATTERN, against={"method": "a"}).to_dict("records")
    assert (row["params"], row["against_params"], row["against_n"]) == ({"method": "b"}, {"method": "a"}, 3)
    assert [row["p"], row["ci_low"], row["ci_high"]] == pytest.approx(
        [0.054293, -0.003956, 0.270622], abs=1e-6
    )
    assert project.compare(files=desk.PATTERN, baseline=numpy.int64(1)).verdict.tolist() == ["worse", "worse"]


def test_groups_from_different_simulators_get_a_warning(desk):
    def results(values, backend):
        return [{"success": value, "_meta": {"sim_backend": backend}} for value in values]

    desk.study(a=results(THEIRS, "physx_cpu"), b=results(OURS, "physx_cpu"))
    assert desk("compare").stderr == ""
    desk.study(b=results(OURS, "physx_cuda"))
    assert "the groups have different values of sim_backend, which" in desk("compare").stderr


def test_groups_trained_by_different_code_get_a_warning(lab):
    lab.configure(PIPELINE.replace("    outputs:", '    env: {RATE: "{{ lr }}"}\n    outputs:'))
    lab.write("step.sh", STEP)
    lab("submit", "score", "--seeds", "0-1", "lr=0.5,0.6")
    assert lab("compare", "score").stderr == ""
    lab.write("step.sh", STEP + "true")
    lab("submit", "score", "--seeds", "0-1", "lr=0.7")
    warning = lab("compare", "score", "lr=0.7", "--against", "lr=0.5").stderr
    assert "the groups differ in step.sh in fit and step.sh, which" in warning
