"""A large request works, or is refused at once with its limit and a way out."""

import inspect
import json
import sys

import pytest

from hpcjobs.dispatch.command_size import check_dependencies


def configure(lab, jobs):
    lab.write("hpcjobs.yaml", json.dumps({"site": "local", "jobs": jobs}, indent=1))


def chain(count):
    return {f"j{i}": {"command": "true", "needs": [f"j{i - 1}"][:i]} for i in reversed(range(count))}


def doubling(first, levels):
    params = {"p0": first} | {f"p{i + 1}": f"{{{{ p{i} }}}}" * 2 for i in range(levels)}
    return {"j": {"command": f"echo {{{{ p{levels} }}}}", "params": params}}


def test_a_pipeline_may_have_more_stages_than_the_stack_has_frames(lab):
    jobs = chain(200)
    jobs["j0"]["command"] = "false"
    jobs["j199"]["result"] = "r.json"
    configure(lab, jobs)
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(len(inspect.stack(0)) + 180)
    try:
        lab("submit", "j199", status=1)
        assert lab.one("j199")["cause"] == "upstream-failed"
        collected = lab("collect", "j199", status=None)
        assert "upstream-failed" in collected.stdout + collected.stderr
    finally:
        sys.setrecursionlimit(limit)


def test_too_many_runs_are_refused_before_any_is_planned(lab):
    configure(lab, chain(11) | doubling("x", 0))
    assert "1,100,000 runs" in lab.refuses("submit", "j10", "--seeds", "0-99999")
    lab.write("s.yaml", "{job: j, random: {count: 1000000000, params: {p0: [a, b]}}}")
    assert "the most at once are 10,000 points" in lab.refuses("submit", "--sweep", "s.yaml")


def test_parameters_that_double_are_refused_unless_they_stay_small(lab):
    for first in ("x", "{{ seed }}"):
        configure(lab, doubling(first, 30))
        assert "comes to more than 128,000 bytes" in lab.refuses("submit", "j")
    configure(lab, doubling("", 60))
    lab("submit", "j", "--dry-run")
    jobs = doubling("x", 16)
    jobs["j"]["command"] += " {{ p16 }}" * 200
    configure(lab, jobs)
    assert "more than 8,000,000 bytes" in lab.refuses("submit", "j")


def test_a_long_chain_of_parameters_must_be_in_order(lab):
    params = {"p0": "x"} | {f"p{i + 1}": f"{{{{ p{i} }}}}" for i in range(400)}
    configure(lab, {"j": {"command": "echo {{ p400 }}", "params": dict(reversed(params.items()))}})
    assert "through more than 50 parameters" in lab.refuses("submit", "j")
    configure(lab, {"j": {"command": "echo {{ p400 }}", "params": params}})
    lab("submit", "j", "p0=y", "--dry-run")


def test_a_command_that_linux_would_not_start_is_refused(lab):
    gather = {"seeded": False, "command": "ls {{ fit.outs }}"}
    jobs = {"fit": {"command": "true"}, "all": gather, "word": {"command": ["echo", "x " * 70_000]}}
    jobs["listed"] = gather | {"command": "printf '%s\\n' {{ fit.outs }} > {{ out }}/runs.txt"}
    jobs["boxed"] = jobs["listed"] | {"container": {"image": "docker://image"}, "setup": "true"}
    jobs["boxed"]["command"] *= 5
    root = "/".join(["r" * 200] * 10)
    lab.write("hpcjobs.yaml", json.dumps({"site": "local", "root": root, "jobs": jobs}))
    seeds = ("--seeds", "0-999", "--dry-run")
    assert "printf '%s\\n' {{ fit.outs }}" in lab.refuses("submit", "all", *seeds)
    lab("submit", "listed", *seeds)
    assert "needs a shell in its container" in lab.refuses("submit", "boxed", *seeds)
    assert "has a word of more than 128,000 bytes" in lab.refuses("submit", "word")


def test_a_wait_for_more_jobs_than_sbatch_can_be_told_is_refused():
    check_dependencies([f"afterany:{array}" for array in range(5000)])
    with pytest.raises(ValueError, match="20,000 others"):
        check_dependencies([f"afterany:{array}" for array in range(20_000)])
