"""Open a project, and check the arguments of `Project`'s methods against it."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .config.document import YamlNode
from .config.project import Config, data_folder, load_config
from .config.resources import option_nodes
from .config.sweeps import Sweep, grid_axis, read_sweep
from .config.text import as_written
from .config.units import parse_seeds
from .errors import InputError, suggest
from .plan.resolving import check_jobs
from .records.secrets import redact
from .status.select import Selection
from .store.combined import open_catalog

if TYPE_CHECKING:
    from .dispatch.submit import SubmitRequest

Seeds = str | int | Iterable[int] | None
SweepSource = str | os.PathLike[str] | Mapping[str, Iterable[object]] | None


def open_project(path: Path | None, site: str | None = None) -> Config:
    config = load_config(path, site)
    check_jobs(config)
    return config


def read_seeds(seeds: Seeds) -> tuple[int, ...] | None:
    if seeds is None:
        return None
    try:
        return parse_seeds(str(seeds) if isinstance(seeds, str | int) else ",".join(map(str, seeds)))
    except ValueError as error:
        raise InputError(f"--seeds: {error}") from None


def as_text(values: Mapping[str, object] | None) -> dict[str, str]:
    def spell(value: object) -> str:
        if isinstance(value, Mapping):
            return json.dumps(dict(value), default=str)
        if isinstance(value, list | tuple):
            return ",".join(map(spell, value))
        return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)

    return {key: spell(value) for key, value in (values or {}).items()}


def selection(job: str | None, seeds: Seeds, params: Mapping[str, object] | None) -> Selection:
    return Selection(job, read_seeds(seeds), as_text(params))


def with_script(
    config: Config, job: str, seeds: Seeds, max_running: int | None
) -> tuple[Config, str, Seeds, int | None]:
    """If `job` is a script, the project gains it, and its --array gives the seeds and the cap by default."""
    from .importer.as_is import add_script_job, recorded_script
    from .importer.naming import is_script_path

    source = (job, None) if is_script_path(config, job) else recorded_script(config, job)
    if not source:
        return config, job, seeds, max_running
    found = add_script_job(config, *source)
    if found.array:
        seeds = found.array.seeds if seeds is None else seeds
        max_running = found.array.max_running if max_running is None else max_running
    return found.config, found.job, seeds, max_running


def script_arguments(config: Config, job: str, words: Sequence[str]) -> list[str] | None:
    """If `job` is a script, the arguments that the words after it stand for."""
    if job in config.jobs:
        return None
    from .importer.arguments import ALL_ARGUMENTS
    from .importer.as_is import recorded_script, split_arguments
    from .importer.naming import is_script_path

    if is_script_path(config, job):
        return list(words)
    if not recorded_script(config, job):
        return None
    # Our own advice names a run by its job and its parameters.
    key, equals, text = words[0].partition("=") if len(words) == 1 else ("", "", "")
    if equals and key.removeprefix(f"{job}.") == ALL_ARGUMENTS:
        return split_arguments(text.replace("{{ '{{' }}", "{{"))
    return list(words)


def find_sweep(config: Config, name: str | os.PathLike[str]) -> Path:
    """A file, or the name of one in the project's `sweeps/` or in ours."""
    folders = [config.folder / "sweeps", data_folder("sweeps")]
    places = [
        Path(name),
        *(folder / f"{name}{suffix}" for folder in folders for suffix in ("", ".yaml", ".yml")),
    ]
    for place in filter(os.path.isfile, places):
        return place
    known = {path.stem for folder in folders for path in folder.glob("*.y*ml")}
    raise InputError(f'there is no sweep file "{name}". {suggest(Path(name).stem, known)}')


def submit_request(
    config: Config,
    job: str | None,
    seeds: Seeds,
    params: Mapping[str, object] | None,
    *,
    sweep: SweepSource = None,
    split: bool = False,
    resources: Mapping[str, object] | None = None,
    max_running: int | None = None,
    force: bool = False,
    deps: bool = True,
    redo: bool = False,
    arguments: Sequence[str] = (),
    name: str | None = None,
    note: str | None = None,
) -> SubmitRequest:
    """What is given here wins over the sweep's file. `arguments` are for a script that runs as it is.

    With `split`, a value of `params` like `a,b` is two points.
    """
    from .dispatch.submit import SubmitRequest
    from .plan.sweeps import command_line_values, expand_sweep

    stored = Sweep() if sweep is None or isinstance(sweep, Mapping) else read_sweep(find_sweep(config, sweep))
    if stored.job and job not in (None, stored.job.text()):
        stored.job.fail(f"this sweep is for {stored.job.text()}, not {job}. Remove one of the names.")
    if not job and not stored.job:
        raise InputError(f"name a job: {', '.join(config.jobs)}.")
    if max_running is not None and max_running < 1:
        raise InputError("max_running must be 1 or more.")
    target = config.job(stored.job.text(), stored.job.where) if stored.job else config.job(str(job))
    given = [
        (k, command_line_values(config, target, k, v) if split else [v]) for k, v in as_text(params).items()
    ]
    if arguments:
        from .importer.as_is import argument_params

        given += [(key, [text]) for key, text in argument_params(target, arguments).items()]
    for key, values in sweep.items() if isinstance(sweep, Mapping) else ():
        if isinstance(values, str) or not isinstance(values, Iterable):
            raise InputError(f"sweep: give {key} a list of values, or put it in params.")
        given.append((key, [as_text({key: value})[key] for value in values]))
    axes = [grid_axis(key, [YamlNode(text, "", key) for text in texts], "") for key, texts in given]
    axes += [
        grid_axis(f"resources.{key}", [node], "") for key, node in option_nodes(as_text(resources)).items()
    ]
    chosen = read_seeds(seeds) or stored.seeds or (0,)
    groups = expand_sweep(config, target, stored, axes, chosen)
    if target.is_script:
        from .importer.arguments import ALL_ARGUMENTS
        from .importer.as_is import check_quoting

        for value in filter(None, (group.values.get(ALL_ARGUMENTS) for group in groups)):
            check_quoting(target, as_written(value.text))
    return SubmitRequest(
        config,
        [(group, chosen) for group in groups],
        force,
        deps,
        max_running or stored.max_running,
        redo,
        *_name_and_note(config, name, note),
    )


def _name_and_note(config: Config, name: str | None, note: str | None) -> tuple[str | None, str | None]:
    name, note = (text and " ".join(text.split()) for text in (name, note))
    for option, text, most in (("--name", name, 60), ("--note", note, 1000)):
        if text and (len(text) > most or not text.isprintable()):
            raise InputError(f"{option} takes up to {most:,} printable characters.")
        if text and redact(text, config.secret_values) != text:
            raise InputError(f"{option} seems to hold a secret, which would be stored. Leave that out.")
    if name and re.fullmatch(r"#?[0-9]+", name):
        raise InputError(f'--name: "{name}" would be taken for the number of an experiment. Add a letter.')
    if name and "=" in name:
        raise InputError(f'--name: "{name}" would be taken for KEY=VALUE. Leave out the equals sign.')
    return name, note


def picked(
    config: Config, words: Sequence[str], seeds: Seeds, params: Mapping[str, object] | None
) -> Selection:
    """Each word is a job, an experiment's name or number, or the path of a script that was submitted."""
    only: list[tuple[str, str | None]] = []
    catalog = open_catalog(config.layout)
    for word in words:
        is_job = word in config.jobs and word in catalog.jobs()
        if found := [] if is_job else catalog.experiments.find(word):
            only += found
        elif re.fullmatch(r"#?[0-9]+", word):
            raise InputError(f"no experiment has the number {word}. `hpcjobs list` shows them.")
        elif "." in word or "/" in word:  # No job's name has either.
            from .importer.naming import script_job_name

            only.append((script_job_name(config.folder, word), None))
        else:
            only.append((word, None))
    jobs = {job for job, _ in only}
    job = jobs.pop() if len(jobs) == 1 else None
    return selection(job, seeds, params)._replace(only=() if only == [(job, None)] else only)


def recorded_request(
    config: Config, job: str | None, seeds: Seeds, params: Mapping[str, object] | None, **options: Any
) -> SubmitRequest:
    """The job's own `params` are set, and may be swept. Those of upstream jobs pick among their runs."""
    from .dispatch.recorded import recorded_bases
    from .plan.sweeps import full_key

    if not job or options.get("sweep") is not None:
        raise InputError(
            "--recorded takes a job's name, and no sweep file. Give its parameters as KEY=VALUE."
        )
    given = {full_key(config, config.job(job), key): text for key, text in as_text(params).items()}
    own = {key: text for key, text in given.items() if key.startswith(f"{job}.")}
    upstream = {key: text for key, text in given.items() if key not in own}
    # `outline` takes one value for each key. Only a path's can change which jobs are needed.
    paths = {
        key: text for key, text in own.items() if config.jobs[job].params[key[len(job) + 1 :]].type == "path"
    }
    requests = [
        submit_request(replace(config, pinned=pinned), job, done, own, **options)
        for pinned, done in recorded_bases(config, job, paths, upstream, read_seeds(seeds))
    ]
    targets = [target for request in requests for target in request.targets]
    return replace(requests[0], config=config, targets=targets, force=requests[0].force or requests[0].redo)
