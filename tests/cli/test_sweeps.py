"""Sweeps, gathering and waiting, on a machine with no Slurm."""

import json

import pytest
from lab import AWKWARD, awkward_jobs
from testbed import needs

import hpcjobs


def test_shared_work_runs_once_and_widening_runs_only_what_is_new(lab):
    lab.configure("""
        jobs:
          fit: {command: "echo {{ lr }} | tee -a fits > {{ out }}/m", params: {lr: 1}}
          score:
            command: echo "$(cat {{ fit.out }}/m){{ k }}{{ seed }}" | tee -a scores > {{ out }}/r.json
            params: {k: 1}
            result: r.json
            resources: {gpu: "h100:2", time: 90m}
    """)
    lab("submit", "score", "--seeds", "0-1", "lr=1,2", "k=3,4")
    assert [group["seeds"] for group in lab.groups("score")] == [
        {"0": first, "1": first + 1} for first in (130, 230, 140, 240)
    ]
    wider = ["score", "--seeds", "0-1", "lr=1,2", "k=3,4,5"]
    preview = lab("submit", *wider, "--dry-run").stdout
    assert "Would start: score seeds 0-1 (4 runs)\n" in preview
    assert "Asked for: 12 GPU hours (12 on h100), 6 core hours" in preview
    assert ["score", "k=3", "fit.lr=2", "-", "-", "0-1"] in [
        line.split()[:6] for line in preview.splitlines()
    ]
    lab("submit", *wider)
    assert [len((lab.folder / name).read_text().split()) for name in ("fits", "scores")] == [4, 12]
    assert len(lab.runs("score", "k=3,5", "lr=1")) == 4


def test_swept_values_arrive_as_typed_and_the_script_passes_shellcheck(lab):
    needs.programs("shellcheck")
    jobs, program, _ = awkward_jobs()
    lab.write("given.py", program)
    lab.configure("jobs: " + json.dumps(jobs))
    orders = [AWKWARD, AWKWARD[::-1]]
    lab.write(
        "s.yaml", json.dumps({"points": [{f"v{i}": v for i, v in enumerate(order)} for order in orders]})
    )
    for job in jobs:
        lab("render", job, "--sweep", "s.yaml", "-o", f"{job}.sbatch")
        lab.run(["shellcheck", f"{job}.sbatch"])
        lab.run(["bash", f"{job}.sbatch"])
        given = [json.loads((lab.folder / run["dir"] / "given.json").read_text()) for run in lab.runs(job)]
        assert given == [[order, order] for order in orders]
    assert not list(lab.folder.rglob("pwned"))


def test_flags_that_come_and_go_share_a_script(lab):
    lab.configure("""
        jobs:
          a:
            command: printf '<%s>' {{ flags }} $(( {{ n }} + 1 )) > {{ out }}/o
            params: {fast: false, limit: null, n: {type: int, default: 1}}
    """)
    lab.write("sweeps/s.yaml", "job: a\npoints: [{}, {fast: true, n: 2}, {limit: a b}]")
    lab("submit", "--sweep", "s")
    assert [(lab.folder / run["dir"] / "o").read_text() for run in lab.runs()] == [
        "<--n=1><2>",
        "<--limit=a b><--n=1><2>",
        "<--fast><--n=2><3>",
    ]
    assert len(list(lab.folder.glob("outputs/hpc/records/a/scripts/*.sbatch"))) == 1


def test_a_template_that_reads_a_parameter_gets_a_script_for_each_point(lab):
    lab.configure("jobs: {a: {command: echo $N > n$N, params: {n: 1}, template: t.j2}}")
    lab.write(
        "t.j2", '{% extends "job.sbatch.j2" %}{% block setup %}N={{ params.n | quote }}\n{% endblock %}'
    )
    lab("submit", "a", "n=1,2")
    assert sorted(path.name for path in lab.folder.glob("n*")) == ["n1", "n2"]
    assert "need 2 scripts" in lab.refuses("render", "a", "n=1,2")


def test_a_cap_holds_on_this_machine_and_in_the_api(lab):
    command = "mkdir running_$$; sleep 0.5; echo running_* | wc -w > {{ out }}/r.json; rmdir running_$$"
    job = {
        "command": command,
        "params": {"name": "x"},
        "env": {"N": "{{ name }}"},
        "result": "r.json",
        "resources": {"mem": "1M"},
    }
    lab.configure("jobs: " + json.dumps({"a": job}))
    runs = hpcjobs.Project(lab.folder).submit("a", sweep={"name": ["a,b", "c", "d"]}, max_running=1).runs
    assert [(run.params["name"], (run.dir / "r.json").read_text()) for run in runs] == [
        (name, "1\n") for name in ("a,b", "c", "d")
    ]
    assert len(lab.runs("a", "name=a,b")) == 1


def test_retry_keeps_each_runs_own_resources(lab):
    lab.configure("jobs: {a: {command: 'test -e ok'}}")
    lab("submit", "a", "--seeds", "0", "--time", "2h", status=1)
    lab("submit", "a", "--seeds", "1", status=1)
    assert "3 core hours" in lab("retry", "--dry-run").stdout


GATHER = """
  best:
    seeded: false
    needs: fit
    command: for run in {{ score.outs }}; do cat "$run/result.json"; done > {{ out }}/all
  use: {command: "cp {{ best.out }}/all {{ out }}"}
"""


def test_a_job_gathers_all_seeds_and_goes_stale_with_any_of_them(lab):
    lab.pipeline(GATHER)
    fail = lab.flag("fail_fit_2")
    lab("submit", "use", "--seeds", "0,2", status=1)
    assert lab.one("best")["detail"] == "fit seed 2 is failed"
    fail.unlink()
    lab("retry")
    assert (lab.out("use") / "all").read_text() == '{"success": 0.50}\n{"success": 0.52}\n'
    lab.flag("differ")
    lab("submit", "score", "--seeds", "2", "--force")
    assert [lab.one("best")["state"], lab.one("use")["state"]] == ["stale", "stale"]
    lab("submit", "best", "--seeds", "0-2")
    assert [run["params"]["seeds"] for run in lab.runs("best")] == ["0,2", "0-2"]


WAITS = """
    jobs:
      a:
        command: cp theirs/{{ seed }}.json {{ out }}/r.json
        wait_for: {path: "theirs/{{ seed }}.json", timeout: %s}
        result: r.json
"""


@pytest.mark.slow
def test_a_run_waits_until_a_file_is_there_and_at_rest(lab):
    lab.configure(WAITS % "5m")
    submit = lab.spawn("submit", "a")
    lab.until(lambda: any("theirs/0.json" in run["detail"] for run in lab.runs()))
    assert lab.one("a")["state"] == "pending"
    lab.write("theirs/0.json", "[1")
    lab.until(lambda: "to stop changing" in lab.one("a")["detail"])
    lab.write("theirs/0.json", "1")
    assert submit.wait() == 0
    lab.write("theirs/0.json", "2")
    assert lab.one("a")["cause"] == "input-changed"


@pytest.mark.slow
def test_a_wait_times_out_and_can_be_cancelled(lab):
    lab.configure(WAITS % "1s")
    lab("submit", "a", status=1)
    assert lab.one("a")["cause"] == "wait-timeout"
    lab.configure(WAITS % "5m")
    submit = lab.spawn("retry")
    lab.until(lambda: lab.one("a")["detail"].startswith("waiting for"))
    lab("cancel")
    assert (submit.wait(), lab.one("a")["state"]) == (1, "cancelled")


def test_text_is_not_compared_as_a_number_and_an_exclusion_sees_defaults(lab):
    lab.configure("jobs: {a: {command: 'true {{ flags }}', params: {v: {type: str}, n: 1}}}")
    lab.write("s.yaml", "grid: {v: [3.1, 3.10, 3.100]}\npoints: [{}, {n: 2}]\nexclude: [{v: 3.100}, {n: 1}]")
    lab("submit", "a", "--sweep", "s.yaml")
    assert [run["params"] for run in lab.runs()] == [{"v": "3.1", "n": 2}, {"v": "3.10", "n": 2}]
    assert [run["params"]["v"] for run in lab.runs("a", "v=3.1", "n=2.0")] == ["3.1"]
