"""Run the real job for a few steps, and say whether the whole of it would get through."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..config.jobs import Job
from ..config.project import Config
from ..config.units import format_megabytes, format_seconds
from ..dispatch.checks import check_plan
from ..dispatch.slurm_backend import SbatchRefused, require_slurm
from ..errors import InputError
from ..plan.groups import Group
from ..plan.runs import Plan, describe_runs
from ..records.advice import command_line
from ..records.run_files import RunFiles
from ..status.states import failed_upstream, get_states
from ..store.catalog import Catalog
from .checks import CheckResult, add_probe, failure_in_log, probe_results, read_checks, read_json_lines
from .job import DiagnosticJob, diagnostic_job

CHECKS = ("python", "imports", "device", "rendering", "writable output")


def preflight(
    config: Config,
    group: Group,
    seed: int | None,
    steps: int,
    seconds: int,
    confirm: Callable[[str, bool], None],
) -> Iterator[CheckResult]:
    """If the trial may overwrite files, `confirm` first gets a warning, and whether the job has runs."""
    _check(config, group, seed)
    knows_out = "out" in group.job.placeholders(with_params=True) or group.job.workdir == "out"
    if not (knows_out or group.outputs or group.result):
        risk = f"{group.job.name} is not given {{{{ out }}}}, so the trial writes wherever the real run does."
        confirm(risk, bool(Catalog(config.layout).runs(group.job.name)))
    with diagnostic_job(config, group, seed) as diagnostic:
        add_probe(diagnostic, group, CHECKS)
        diagnostic.add("job.sbatch", group)
        run_trial = diagnostic.run_here if config.site.is_local else diagnostic.run_on_a_node
        try:
            end = run_trial(steps, seconds)
        except SbatchRefused as refused:
            yield CheckResult("FAIL", "request", f"Slurm refused it: {refused}", refused.fix)
            return
        general = list(probe_results(diagnostic, end))
        own = read_checks(diagnostic.folder / "checks.jsonl")
        # Where the program makes the same check as the probe, its answer is shown, unless the probe failed.
        yield from (f for f in general if f.verdict == "FAIL" or f.check not in {o.check for o in own})
        if any(finding.check == "environment" and finding.verdict == "FAIL" for finding in general):
            return
        yield from own or [
            CheckResult("SKIP", "the job's own checks", "it reports none; see docs/training.md")
        ]
        yield from _judge_trial(diagnostic, end, own)


def _check(config: Config, group: Group, seed: int | None) -> None:
    run, name = group.run(seed), group.job.name
    if not config.site.is_local:
        require_slurm(config)
    if group.writes_elsewhere:
        raise InputError(
            f"{group.job.where}: {name} writes outside its own folder, so a trial would overwrite results. "
            "For the trial, point that path into {{ out }}, like: 'result={{ out }}/result.json'"
        )
    catalog = Catalog(config.layout, [group.spec])
    upstream = RunFiles(config.layout, group.spec, run.seed).upstream
    states = get_states(catalog, upstream)
    not_needed = {
        up.record.run for up in failed_upstream(catalog.record(run), [states[up] for up in upstream])
    }
    if missing := [up for up in upstream if not states[up].is_reusable and up not in not_needed]:
        last = next(up for up in group.upstream if up.job.name == missing[-1].job)
        seeds = [up.seed for up in missing if up.job == last.job.name]
        first = command_line("submit", last.spec, seeds, last.overrides)
        raise InputError(f"{name} needs {describe_runs(missing)}. First: {first} --wait")
    check_plan(config, Plan({run: group}, [run]))


def _judge_trial(
    diagnostic: DiagnosticJob, end: dict[str, Any], own: Sequence[CheckResult]
) -> Iterator[CheckResult]:
    if not end.get("passed"):
        yield failure_in_log("run", diagnostic, end)
        return
    how = "exited 0 after" if end["finished"] else "was stopped, with no error, after"
    yield CheckResult(
        "PASS", "run", f"{how} {end['seconds']:.0f} s; {format_megabytes(end['peak_mb'])} at its peak"
    )
    reported = [line for line in read_json_lines(diagnostic.folder / "checks.jsonl") if _is_step(line)]
    if end["finished"] and not (own or reported) and end["unwritten"]:
        names = ", ".join(end["unwritten"])
        yield CheckResult(
            "FAIL", "outputs", f"it did not write {names}", "Write them, or correct the job's names."
        )
    resumes = any(finding.verdict == "PASS" and "checkpoint" in finding.check for finding in own)
    if timing := project_time(reported or end["samples"], end["began"]):
        each, steps, total = timing
        unit = str(reported[-1].get("unit", "step")) if reported else "step"
        one = ("an " if unit.startswith(tuple("aeiou")) else "a ") + unit
        yield _against_the_limit(
            diagnostic.job, total, f"{each:.3g} s {one}, so {steps:,} {unit}s take", resumes
        )
    elif end["finished"] and not (own or reported):
        yield _against_the_limit(diagnostic.job, end["seconds"], "the whole job took", resumes)
    else:
        yield CheckResult("SKIP", "time", "no two steps were seen. Write N/TOTAL to $HPCJOBS_PROGRESS")


def _is_step(line: dict[str, Any]) -> bool:
    return all(
        type(line.get(key)) in (int, float) and abs(line[key]) < 1e18 for key in ("step", "steps", "time")
    )


def project_time(samples: Sequence[dict[str, Any]], began: float) -> tuple[float, int, float] | None:
    """The time of a step, the number of steps, and the total. Start-up and the first step count once."""
    times = {sample["step"]: sample["time"] for sample in samples}
    steps = sorted(times)
    steps = steps[1:] if len(steps) > 2 and steps[0] == 0 else steps
    if len(steps) < 2:
        return None
    each, total = (times[steps[-1]] - times[steps[0]]) / (steps[-1] - steps[0]), int(samples[-1]["steps"])
    return each, total, times[steps[-1]] - began + each * max(0, total - steps[-1])


def _against_the_limit(job: Job, total: float, words: str, resumes: bool) -> CheckResult:
    detail = f"{words} {format_seconds(total)}"
    if not job.resources.controls("time"):
        return CheckResult("PASS", "time", f"{detail}; the limit is the partition's")
    usable = max(1, job.resources.time - job.resources.grace)
    restarts = math.ceil(total / usable) - 1
    detail += f", and the limit is {format_seconds(job.resources.time)}"
    if restarts <= (job.restarts if resumes else 0):
        return CheckResult(
            "PASS", "time", f"{detail}; it resumes {restarts} times" if restarts > 0 else detail
        )
    more = format_seconds(math.ceil((total * 1.25 + job.resources.grace) / 300) * 300)
    other = (
        f"`restarts` to {restarts + 1}" if resumes else "let the program check its checkpoints, and resume"
    )
    return CheckResult("FAIL", "time", detail, f"Raise `resources.time` to {more}, or {other}.")
