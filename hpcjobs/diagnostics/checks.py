"""What a check found, and how the checks that ran in a job's environment are read."""

from __future__ import annotations

import contextlib
import json
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import causes, lighting
from ..config.jobs import Job
from ..config.params import Value
from ..config.project import Config, data_folder
from ..config.text import Placeholder, as_written
from ..errors import InputError
from ..plan.groups import Group
from ..records.secrets import redact
from ..status.logs import OWN_LINE, log_tail, read_end
from .job import COMMENT, DiagnosticJob, with_command


@dataclass(frozen=True)
class CheckResult:
    """`verdict` is PASS, FAIL, or SKIP where the check could not be made."""

    verdict: str
    check: str
    detail: str = ""
    fix: str = ""


def try_check(check: str, action: Callable[[], object], detail: str = "") -> CheckResult:
    """PASS, unless the action raises InputError, whose message includes the fix."""
    try:
        action()
    except InputError as error:
        return CheckResult("FAIL", check, str(error))
    return CheckResult("PASS", check, detail)


def read_json_lines(path: Path) -> list[dict[str, Any]]:
    found = []
    for line in read_end(str(path), most=4 << 20).splitlines():
        with contextlib.suppress(ValueError, RecursionError):
            found.append(json.loads(line))
    return [line for line in found if isinstance(line, dict)]


def read_checks(path: Path) -> list[CheckResult]:
    """Several ranks may report one check. A failure on any of them stands."""
    found: dict[str, CheckResult] = {}
    for line in (line for line in read_json_lines(path) if "check" in line):
        name, verdict = (
            str(line["check"]),
            {True: "PASS", None: "SKIP"}.get(line.get("passed", False), "FAIL"),
        )
        if name not in found or found[name].verdict != "FAIL":
            detail = str(line.get("detail", ""))
            found[name] = CheckResult(
                verdict, name, detail, str(line.get("fix") or _fix_for(verdict, detail))
            )
    return list(found.values())


def _fix_for(verdict: str, text: str) -> str:
    finding = causes.diagnose(text + "\n") if verdict == "FAIL" else None
    return finding.cause.fix_without_run if finding else ""


def failure_in_log(check: str, diagnostic: DiagnosticJob, end: dict[str, Any]) -> CheckResult:
    tail = log_tail(dict.fromkeys(map(str, diagnostic.logs), 0))
    tail = "".join(line for line in tail.splitlines(True) if not line.startswith(OWN_LINE))
    tail = redact(tail, diagnostic.config.secret_values)
    finding = causes.diagnose(tail) or causes.diagnose_slurmstepd(tail)
    what = finding.cause.summary if finding else end.get("detail") or "it ended without a message"
    lines = finding.lines if finding else causes.log_excerpt(tail)[-6:]
    fix = finding.cause.fix_without_run.rstrip(".") + ". " if finding else ""
    return CheckResult("FAIL", check, "\n".join([what, *lines]), f"{fix}The log is {diagnostic.logs[-1]}")


def task_names(config: Config) -> list[str]:
    """Whatever looks like a ManiSkill task among the defaults of the jobs' parameters."""
    values = (param.default for job in config.jobs.values() for param in job.params.values() if param.default)
    texts = (as_written((part,)) for value in values for part in value.template if isinstance(part, str))
    return sorted({name for text in texts for name in re.findall(r"\b[A-Z]\w+-v\d+\b", text)})


def _may_use_gpu_physics(job: Job) -> bool:
    """A user's program may whenever it has a GPU. Ours do only on request."""
    backend = job.params.get("sim_backend")
    if any("-m hpcjobs.robot." in str(part) for word in job.command for part in word.template):
        return bool(backend and backend.default and re.search("cuda|gpu", str(backend.default.template)))
    return job.resources.wants_gpu


def add_probe(
    diagnostic: DiagnosticJob, group: Group, checks: Sequence[str], tasks: Sequence[str] = ()
) -> None:
    """The probe needs a Python, which a job in another language may not have."""
    job, program = group.job, diagnostic.folder / "probe.py"
    program.write_bytes((data_folder("templates") / "probe.py").read_bytes())
    (diagnostic.folder / "assets.py").write_bytes((data_folder("containers") / "assets.py").read_bytes())
    (diagnostic.folder / "lighting.py").write_bytes(Path(lighting.__file__).read_bytes())
    launchers = {"ray": job.ray, "torch": job.torchrun}
    request = {
        "checks": checks,
        "imports": [*job.requires, *(module for module, is_used in launchers.items() if is_used)],
        "gpu": job.resources.wants_gpu,
        "gpu_physics": _may_use_gpu_physics(diagnostic.config.jobs.get(job.name, job)),
        "render": job.container.render if job.container else "none",
        "tasks": tasks,
    }
    (diagnostic.folder / "probe.json").write_text(json.dumps(request))
    python = Value((Placeholder("python"),), job.where)
    guard = ["/bin/sh", "-c", 'command -v "$0" >/dev/null || exit 0; exec "$0" "$@"']
    diagnostic.add("probe.sbatch", with_command(diagnostic.config, group, [*guard, python, str(program)]))


def probe_results(diagnostic: DiagnosticJob, end: dict[str, Any]) -> Iterator[CheckResult]:
    job, found = diagnostic.job, read_checks(diagnostic.folder / "probe.jsonl")
    if not end.get("passed") and end.get("script") != "job.sbatch" and not _got_past_the_probe(diagnostic):
        yield from found
        yield failure_in_log("environment", diagnostic, end)
        return
    parts = [f"modules {' '.join(job.modules)}"] if job.modules else []
    if job.setup:
        parts.append("setup")
    if job.path_settings:
        parts.append("the image and its binds" if job.container else "the venv")
    yield CheckResult("PASS", "environment", ", ".join(parts) or "the host's own")
    if not found and (job.requires or (job.container and "python" in job.container.paths)):
        fix = "Correct `container.python`, or make it with the image's own Python: hpcjobs container build"
        yield CheckResult("FAIL", "python", "the job's Python cannot be run", fix)
    yield from found or [CheckResult("SKIP", "further checks", "they need a Python in the job's environment")]


def comment_result(diagnostic: DiagnosticJob) -> CheckResult:
    """Whether the trial's job kept its --comment, by which a submission is known in the queue."""
    if not diagnostic.queued:
        return CheckResult("SKIP", "comment", "the queue did not show the job")
    seen = diagnostic.queued.comment
    if re.search(rf"{COMMENT}\b", seen):
        return CheckResult("PASS", "comment", "sbatch keeps --comment")
    return CheckResult(
        "FAIL",
        "comment",
        f'sbatch was given --comment={COMMENT}, but the job has "{seen}"\n'
        "hpcjobs knows its jobs by their comments, so it may take a queued run for lost and submit it again.",
        f"If {shutil.which('sbatch')} is a wrapper and your site allows it, put Slurm's own sbatch first on "
        "PATH. Otherwise ask the site to keep --comment, and see `squeue --me` before you retry a lost run.",
    )


def _got_past_the_probe(diagnostic: DiagnosticJob) -> bool:
    """Slurm may end the whole trial later, for its memory or its time."""
    return len(diagnostic.scripts) > 1 and any(
        "complete" in line for line in read_json_lines(diagnostic.folder / "probe.jsonl")
    )
