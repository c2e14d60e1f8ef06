"""What a check found, and how the checks that ran in a job's environment are read."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import causes, lighting
from ..config.jobs import Job
from ..config.params import Value
from ..config.project import Config, shipped
from ..config.text import Placeholder, spell
from ..errors import InputError
from ..plan.groups import Group
from ..records.secrets import redact
from ..status.logs import OWN_LINE, log_tail, read_end
from .job import Visit, with_command


@dataclass(frozen=True)
class Finding:
    """`verdict` is PASS, FAIL, or SKIP where the check could not be made."""

    verdict: str
    check: str
    detail: str = ""
    fix: str = ""


def attempt(check: str, action: Callable[[], object], detail: str = "") -> Finding:
    """Our errors for bad input hold their own fix."""
    try:
        action()
    except InputError as error:
        return Finding("FAIL", check, str(error))
    return Finding("PASS", check, detail)


def lines_of(path: Path) -> list[dict[str, Any]]:
    found = []
    for line in read_end(str(path), most=4 << 20).splitlines():
        with contextlib.suppress(ValueError, RecursionError):
            found.append(json.loads(line))
    return [line for line in found if isinstance(line, dict)]


def findings_in(path: Path) -> list[Finding]:
    """Several ranks may report one check. A failure on any of them stands."""
    found: dict[str, Finding] = {}
    for line in (line for line in lines_of(path) if "check" in line):
        name, verdict = (
            str(line["check"]),
            {True: "PASS", None: "SKIP"}.get(line.get("passed", False), "FAIL"),
        )
        if name not in found or found[name].verdict != "FAIL":
            detail = str(line.get("detail", ""))
            found[name] = Finding(verdict, name, detail, str(line.get("fix") or _fix_for(verdict, detail)))
    return list(found.values())


def _fix_for(verdict: str, text: str) -> str:
    finding = causes.diagnose(text + "\n") if verdict == "FAIL" else None
    return finding.cause.fix.replace("{retry}", "the same command") if finding else ""


def failure_in_log(check: str, visit: Visit, end: dict[str, Any]) -> Finding:
    tail = log_tail(dict.fromkeys(map(str, visit.logs), 0))
    tail = "".join(line for line in tail.splitlines(True) if not line.startswith(OWN_LINE))
    tail = redact(tail, visit.config.secret_values)
    finding = causes.diagnose(tail) or causes.slurm_verdict(tail)
    what = finding.cause.summary if finding else end.get("detail") or "it ended without a word"
    lines = finding.lines if finding else causes.ending(tail)[-6:]
    fix = finding.cause.fix.replace("{retry}", "the same command").rstrip(".") + ". " if finding else ""
    return Finding("FAIL", check, "\n".join([what, *lines]), f"{fix}The log is {visit.logs[-1]}")


def task_names(config: Config) -> list[str]:
    """Whatever looks like a ManiSkill task among the defaults of the jobs' parameters."""
    values = (param.default for job in config.jobs.values() for param in job.params.values() if param.default)
    texts = (spell((part,)) for value in values for part in value.template if isinstance(part, str))
    return sorted({name for text in texts for name in re.findall(r"\b[A-Z]\w+-v\d+\b", text)})


def _may_use_gpu_physics(job: Job) -> bool:
    """A user's program may whenever it has a GPU. Ours do only on request."""
    backend = job.params.get("sim_backend")
    if any("-m hpcjobs.robot." in str(part) for word in job.command for part in word.template):
        return bool(backend and backend.default and re.search("cuda|gpu", str(backend.default.template)))
    return job.resources.wants_gpu


def add_probe(visit: Visit, group: Group, checks: Sequence[str], tasks: Sequence[str] = ()) -> None:
    """The probe needs a Python, which a job in another language may not have."""
    job, program = group.job, visit.folder / "probe.py"
    program.write_bytes((shipped("templates") / "probe.py").read_bytes())
    (visit.folder / "assets.py").write_bytes((shipped("containers") / "assets.py").read_bytes())
    (visit.folder / "lighting.py").write_bytes(Path(lighting.__file__).read_bytes())
    request = {
        "checks": checks,
        "imports": [*job.requires, *["ray"] * job.ray, *["torch"] * job.torchrun],
        "gpu": job.resources.wants_gpu,
        "gpu_physics": _may_use_gpu_physics(visit.config.jobs.get(job.name, job)),
        "render": job.container.render if job.container else "none",
        "tasks": tasks,
    }
    (visit.folder / "probe.json").write_text(json.dumps(request))
    python = Value((Placeholder("python"),), job.where)
    guard = ["/bin/sh", "-c", 'command -v "$0" >/dev/null || exit 0; exec "$0" "$@"']
    visit.add("probe.sbatch", with_command(visit.config, group, [*guard, python, str(program)]))


def probe_findings(visit: Visit, end: dict[str, Any]) -> Iterator[Finding]:
    job, found = visit.job, findings_in(visit.folder / "probe.jsonl")
    if not end.get("passed") and end.get("script") != "job.sbatch" and not _got_past_the_probe(visit):
        yield from found
        yield failure_in_log("environment", visit, end)
        return
    parts = [f"modules {' '.join(job.modules)}"] * bool(job.modules) + ["setup"] * bool(job.setup)
    parts += ["the image and its binds"] if job.container else ["the venv"] * len(job.settings)
    yield Finding("PASS", "environment", ", ".join(parts) or "the host's own")
    if not found and (job.requires or (job.container and "python" in job.container.paths)):
        fix = "Correct `container.python`, or make it with the image's own Python: hpcjobs container build"
        yield Finding("FAIL", "python", "the job's Python cannot be run", fix)
    yield from found or [Finding("SKIP", "further checks", "they need a Python in the job's environment")]


def _got_past_the_probe(visit: Visit) -> bool:
    """Slurm may end the whole trial later, for its memory or its time."""
    return len(visit.scripts) > 1 and any(
        "complete" in line for line in lines_of(visit.folder / "probe.jsonl")
    )
