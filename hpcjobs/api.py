"""The Python API. The command line calls these same methods, and adds only parsing and printing.

Methods import what they need when they are called, so that every command starts quickly.
"""

from __future__ import annotations

import contextlib
import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .config.project import FILE, LOCAL_FILE, Config, find_config
from .errors import InputError, plain_errors, suggest
from .records.fingerprints import FileInfo, file_info
from .request import (
    Seeds,
    SweepSource,
    as_text,
    open_project,
    picked,
    recorded_request,
    script_arguments,
    selection,
    submit_request,
    with_script,
)
from .status.select import Selection, marked_states, select, states_of
from .status.state import RunState, RunStatus, with_copies
from .status.states import Progress, poll, wait_until_ended
from .store.catalog import Catalog
from .store.combined import open_catalog

if TYPE_CHECKING:
    import pandas
    import submitit

    from .diagnostics.checks import CheckResult
    from .dispatch.accept import Acceptance
    from .dispatch.clean import CleanPlan
    from .dispatch.remove import Removal
    from .dispatch.submit import PreparedSubmit, SubmitRequest, SubmitResult
    from .importer.convert import Imported
    from .importer.lint import Finding as LintFinding
    from .plan.groups import Group
    from .records.layout import Layout, Run
    from .remote.ssh import Connection, Request
    from .results.comparison import Comparison
    from .results.overview import Overview
    from .results.source import Source
    from .results.summary import Summary

__all__ = ["Project", "RunStatus", "Submitted"]
log = logging.getLogger("hpcjobs")
Params = Mapping[str, object] | None
Names = str | Sequence[str] | None
JobName = str | os.PathLike[str]  # A job's name, or the path of an sbatch script.
JobNames = JobName | int | Sequence[JobName | int] | None  # Also the names and numbers of experiments.


@dataclass(frozen=True)
class Submitted:
    """`runs` were asked for or needed. `jobs` are those that this call started. Upstream ones come first."""

    runs: list[RunStatus]
    jobs: list[submitit.Job[Any]]


class Project:
    """A folder with an `hpcjobs.yaml`. By default it is found as the commands find it.

    With `lazy`, the file is read only by a method that needs it. The methods up to `report` are the
    public API. The rest serve the commands, return internal types, and may change between releases.
    """

    def __init__(
        self, config: str | os.PathLike[str] | None = None, *, site: str | None = None, lazy: bool = False
    ) -> None:
        self._file = Path(config) if config else None
        self._site = site
        self._config: Config | None = None
        self._stamps: list[FileInfo | None] = []
        if not lazy:
            self._read_config()

    @property
    def config(self) -> Config:
        """It is read again after an edit, as a notebook keeps one project for days."""
        return self._config if self._config and self._stamps == self._file_stamps() else self._read_config()

    def _read_config(self) -> Config:
        self._file = self._file or find_config(Path.cwd())
        self._config = open_project(self._file, self._site)
        self._file = self._file and self._file.absolute()
        self._stamps = self._file_stamps()
        return self._config

    def _file_stamps(self) -> list[FileInfo | None]:
        if not self._config or not self._file:
            return []
        return [file_info(self._config.folder / name) for name in (self._file.name, FILE, LOCAL_FILE)]

    # Public API

    def render(
        self,
        job: str,
        seeds: Seeds = None,
        params: Params = None,
        *,
        sweep: SweepSource = None,
        resources: Params = None,
        max_running: int | None = None,
    ) -> str:
        """The sbatch script of one job. This also writes the supervisor that it names, under .hpcjobs/."""
        return self.script_text(
            self.request(job, seeds, params, sweep=sweep, resources=resources, max_running=max_running)
        )

    def submit(
        self,
        job: JobName,
        seeds: Seeds = None,
        params: Params = None,
        *,
        sweep: SweepSource = None,
        resources: Params = None,
        max_running: int | None = None,
        wait: bool = False,
        force: bool = False,
        deps: bool = True,
        redo: bool = False,
        recorded: bool = False,
        name: str | None = None,
        note: str | None = None,
    ) -> Submitted:
        """Start the runs, and what they need, unless done or live. A local site always waits.

        `sweep` is a sweep's file, or a grid like `{"lr": [1e-3, 1e-4]}`. A value in `params` is never split.
        If a run is outdated, this raises OutdatedError, unless `redo` or `recorded` says what to do.
        """
        request = self.request(
            job,
            seeds,
            params,
            sweep=sweep,
            resources=resources,
            max_running=max_running,
            force=force,
            deps=deps,
            redo=redo,
            recorded=recorded,
            name=name,
            note=note,
            allow_script=True,
        )
        return self._submitted(self.start(request, wait))

    def retry(
        self,
        job: JobName | None = None,
        seeds: Seeds = None,
        params: Params = None,
        *,
        resources: Params = None,
        wait: bool = False,
        redo: bool = False,
    ) -> Submitted:
        """Start again what did not end well, and what was skipped behind it."""
        return self._submitted(self.start(self.retry_request(job, seeds, params, resources, redo), wait))

    def accept(
        self,
        job: JobName | None = None,
        seeds: Seeds = None,
        params: Params = None,
        *,
        note: str = "",
        was: str | None = None,
    ) -> list[RunStatus]:
        """Keep these runs, and those upstream, after a harmless change. Returns those that it concerned.

        `params` also give the value of a parameter that the runs lack. `was` is the job's earlier name.
        """
        runs = list(self.acceptances(job, seeds, params, note=note, was=was))
        return [state.public() for state in self._states_now(runs, open_catalog)]

    def status(
        self, job: JobName | None = None, seeds: Seeds = None, params: Params = None
    ) -> list[RunStatus]:
        return [state.public() for state in self.states(job, seeds, params)]

    def cancel(
        self, job: JobName | None = None, seeds: Seeds = None, params: Params = None, *, force: bool = False
    ) -> list[RunStatus]:
        """Stop live runs and what waits for them. Returns them as they were."""
        return [state.public() for state in self.stop(job, seeds, params, force)]

    def collect(
        self,
        job: JobNames = None,
        seeds: Seeds = None,
        params: Params = None,
        *,
        metric: Names = None,
        by_task: bool = False,
        strict: bool = False,
        stale: bool = False,
        files: Names = None,
        group_by: Names = None,
    ) -> pandas.DataFrame:
        """A row for each group and metric: its parameters, its summary, and each seed's value.

        `files` is the pattern of `--from`. With `stale`, stale runs count too, and are marked.
        """
        from .results.frame import as_frame

        summaries = self.summaries(job, seeds, params, metric, files, group_by, stale)
        self.check_summaries(summaries, strict)
        return as_frame(summaries, by_task)

    def compare(
        self,
        job: JobName | None = None,
        seeds: Seeds = None,
        params: Params = None,
        *,
        against: Params = None,
        against_job: JobName | None = None,
        baseline: float | None = None,
        metric: str | None = None,
        lower_is_better: bool | None = None,
        files: Names = None,
        group_by: Names = None,
    ) -> pandas.DataFrame:
        """A row for each comparison: the difference, its interval and the verdict."""
        from .results.frame import comparison_frame

        found = self.comparisons(
            job, seeds, params, against, against_job, baseline, metric, lower_is_better, files, group_by
        )
        self.check_comparisons(found)
        return comparison_frame(found)

    def pull(
        self,
        remote: str,
        job: JobNames = None,
        seeds: Seeds = None,
        params: Params = None,
        *,
        checkpoints: bool = False,
    ) -> Mapping[str, int]:
        """Fetch a remote's runs. Returns how many are in each state.

        Scores and states come for every run, and curves, videos or checkpoints for those that are picked.
        """
        from .remote.pull import pull

        with self._errors_and_umask() as config:
            # A number is one of this machine's, so it goes as the job and the group that it stands for.
            chosen = self._selection(job, seeds, params)
            return pull(config, self._connect(remote), chosen, checkpoints)

    def report(
        self,
        job: JobNames = None,
        seeds: Seeds = None,
        params: Params = None,
        *,
        output: str | os.PathLike[str] = "report.html",
        plots: str | os.PathLike[str] | None = None,
        metric: Names = None,
        files: Names = None,
        group_by: Names = None,
        curves: Names = None,
        labels: Names = None,
        spread: str = "std",
    ) -> list[Path]:
        """Write one HTML page, and its plots as PDF and PNG in `plots`. Returns the files, page first."""
        from .results.report import ReportOptions, write_report

        with self._source(files, group_by) as source:
            chosen = self._selection(job, seeds, params, source)
            options = ReportOptions(_as_list(metric), _as_list(curves), _as_list(labels), spread)
            return write_report(source, chosen, Path(output), options, Path(plots) if plots else None)

    # Starting and stopping runs

    def request(
        self,
        job: JobName | None,
        seeds: Seeds = None,
        params: Params = None,
        *,
        max_running: int | None = None,
        allow_script: bool = False,
        recorded: bool = False,
        **options: Any,
    ) -> SubmitRequest:
        """The runs that these arguments mean. `options` are those of `request.submit_request`."""
        job = os.fspath(job) if job else None
        with self._errors_and_umask() as config:
            if allow_script and job and job not in config.jobs:
                config, name, seeds, max_running = with_script(config, job, seeds, max_running)
                if params and name in config.jobs:
                    raise InputError(
                        f"a script has no parameters. To give it some, type: hpcjobs import {job}"
                    )
                job = name
            make_request = recorded_request if recorded else submit_request
            return make_request(config, job, seeds, params, max_running=max_running, **options)

    def script_arguments(self, job: str, words: Sequence[str]) -> list[str] | None:
        with self._errors_and_umask() as config:
            return script_arguments(config, job, words)

    def retry_request(
        self, job: JobName | None, seeds: Seeds, params: Params, resources: Params, redo: bool
    ) -> SubmitRequest:
        from .dispatch.retry import retry_request
        from .importer.as_is import with_recorded_scripts

        with self._errors_and_umask() as config:
            chosen = self._selection(job, seeds, params)
            return retry_request(with_recorded_scripts(config, chosen.job), chosen, as_text(resources), redo)

    def acceptances(
        self, job: JobName | None, seeds: Seeds, params: Params, **options: Any
    ) -> dict[Run, Acceptance]:
        """`options` are those of `AcceptRequest`."""
        from .dispatch.accept import AcceptRequest, accept
        from .importer.as_is import with_recorded_scripts

        with self._errors_and_umask() as config:
            request = AcceptRequest(self._selection(job, seeds, params), **options)
            return accept(with_recorded_scripts(config, None), request)

    def dry_run(self, request: SubmitRequest) -> PreparedSubmit:
        from .dispatch.submit import prepare

        with self._errors_and_umask():
            return prepare(request)

    def start(self, request: SubmitRequest, wait: bool, progress: Progress = lambda _: None) -> SubmitResult:
        from .dispatch.submit import submit

        with self._errors_and_umask():
            return submit(request, wait, progress)

    def stop(self, job: JobName | None, seeds: Seeds, params: Params, force: bool) -> list[RunState]:
        from .dispatch.cancel import cancel

        with self._errors_and_umask() as config:
            return cancel(config, self._selection(job, seeds, params), force)

    def plan_clean(self, job: JobName | None, seeds: Seeds, params: Params) -> CleanPlan:
        from .dispatch.clean import plan_clean
        from .importer.as_is import with_recorded_scripts

        with self._errors_and_umask() as config:
            return plan_clean(with_recorded_scripts(config, None), self._selection(job, seeds, params))

    def clean(self, plan: CleanPlan) -> int:
        """Returns the number of bytes that it freed."""
        from .dispatch.clean import remove_files

        with self._errors_and_umask():
            return remove_files(plan)

    def plan_removal(self, jobs: JobNames, params: Params) -> Removal:
        from .dispatch.remove import plan_removal

        with self._errors_and_umask() as config:
            return plan_removal(config, self._selection(jobs, None, params))

    def overviews_to_remove(self, plan: Removal) -> list[Overview]:
        from .results.overview import overviews

        with self._errors_and_umask() as config:
            found = []
            for part, runs in plan.runs.items():
                states = marked_states(self._with_scripts(part), part, runs)
                found += overviews(config, plan.catalog, [states[run] for run in runs])
            return found

    def remove(self, plan: Removal) -> None:
        from .dispatch.remove import remove

        with self._errors_and_umask():
            remove(plan)

    # States and results

    def states(self, job: JobNames, seeds: Seeds, params: Params) -> list[RunState]:
        with self._errors_and_umask() as config:
            return self._states_in(open_catalog(config.layout), self._selection(job, seeds, params))

    def _states_in(self, catalog: Catalog, chosen: Selection) -> list[RunState]:
        return states_of(self._with_scripts(catalog), catalog, chosen)

    def _with_scripts(self, catalog: Catalog) -> Config:
        """An edit to a script is a change too."""
        if all(name in self.config.jobs for name in catalog.jobs()):
            return self.config
        from .importer.as_is import with_recorded_scripts

        return with_recorded_scripts(self.config, None)

    def overviews(self, jobs: JobNames, params: Params) -> list[Overview]:
        from .results.overview import overviews

        with self._errors_and_umask() as config:
            catalog = open_catalog(config.layout)
            return overviews(config, catalog, self._states_in(catalog, self._selection(jobs, None, params)))

    def differences(self, jobs: JobNames, params: Params) -> list[str]:
        from .results.differences import difference_lines

        with self._errors_and_umask() as config:
            catalog, chosen = open_catalog(config.layout), self._selection(jobs, None, params)
            runs = sorted(select(config, catalog, chosen), key=lambda run: chosen.place(*run[:2]))
            return list(difference_lines(catalog, runs, config.secret_values))

    def refresh(self, states: Sequence[RunState]) -> list[RunState]:
        with self._errors_and_umask() as config:
            return poll(config.layout, [state.record.run for state in states])

    def wait(self, states: Sequence[RunState], progress: Progress) -> list[RunState]:
        with self._errors_and_umask() as config:
            runs = [state.record.run for state in states if not state.pulled]
            wait_until_ended(config.layout, runs, progress)
        return [*self._states_now(runs), *(state for state in states if state.pulled)]

    def folders(self, job: JobName | None, seeds: Seeds, params: Params) -> list[Path]:
        with self._errors_and_umask() as config:
            if config.layout.remotes.exists():
                return [state.record.files.out for state in self.states(job, seeds, params)]
            runs = select(config, Catalog(config.layout), self._selection(job, seeds, params))
            return [config.layout.out(run) for run in runs]

    def summaries(
        self,
        job: JobNames,
        seeds: Seeds,
        params: Params,
        metric: Names,
        files: Names,
        group_by: Names,
        stale: bool = False,
    ) -> list[Summary]:
        from .results.source import groups_of
        from .results.summary import require_every_job, summarise

        with self._source(files, group_by) as source:
            metrics, chosen = _as_list(metric), self._selection(job, seeds, params, source)
            groups = groups_of(source, chosen, metrics, stale)
            summaries = summarise(groups, metrics)
            if metrics and (chosen.only or files):
                require_every_job(groups, summaries, metrics[0])
            return summaries

    def check_summaries(self, summaries: Sequence[Summary], strict: bool) -> None:
        """Log their warnings. With `strict`, raise if there is one, or if a seed is missing."""
        from .results.formats import warning_lines
        from .results.summary import require_complete

        for line in warning_lines(summaries):
            log.warning("%s", line)
        if strict:
            require_complete(summaries)

    def comparisons(
        self,
        job: JobName | None,
        seeds: Seeds,
        params: Params,
        against: Params,
        against_job: JobName | None,
        baseline: float | str | None,
        metric: str | None,
        lower_is_better: bool | None,
        files: Names,
        group_by: Names,
    ) -> list[Comparison]:
        from .results.comparison import CompareRequest, compare

        with self._source(files, group_by) as source:
            chosen = self._selection(job, seeds, params, source)
            reference = (
                self._selection(against_job, None, against, source) if against or against_job else None
            )
            return compare(source, CompareRequest(chosen, metric, reference, baseline, lower_is_better))

    def check_comparisons(self, comparisons: Sequence[Comparison]) -> None:
        from .results.comparison import comparison_warnings

        for line in comparison_warnings(comparisons):
            log.warning("%s", line)

    def sync_wandb(self, jobs: JobNames, seeds: Seeds, params: Params, options: Sequence[str]) -> int:
        from .dispatch.wandb_sync import sync

        with self._errors_and_umask() as config:
            return sync(config, self.states(jobs, seeds, params), options)

    # Remotes

    def _connect(self, name: str) -> Connection:
        from .remote.ssh import Connection

        remote = self.config.remote(name)
        return Connection(remote, self._file.name if self._file and self._file.is_file() else FILE)

    def run_on(self, name: str, words: Sequence[str], send: bool) -> int:
        """Run a command line there, after sending the working tree if asked to. Returns its exit status."""
        from .remote.send import send as send_tree

        with plain_errors():
            connection, tree = self._connect(name), ""
            if send:
                tree = send_tree(self.config, connection)
            else:
                connection.call("greet")
            here, project = Path.cwd(), self.config.folder.resolve()
            subfolder = str(here.relative_to(project)) if here.is_relative_to(project) else "."
            return connection.run(words, subfolder, tree, reads_input=words[0] == "shell")

    def install_on(self, name: str, extras: Sequence[str]) -> None:
        from .remote.install import install

        with plain_errors():
            install(self._connect(name), extras)

    def pulled_states(self, job: JobNames, seeds: Seeds, params: Params) -> list[RunState]:
        """Of the runs that remotes still have. With those that do not count, as they ran elsewhere too."""
        states = self.states(job, seeds, params) if self.config.layout.remotes.exists() else []
        return [state for state in with_copies(states) if state.record.place in self.config.remotes]

    @staticmethod
    def enter(request: Request) -> Path:
        """On a remote, go to where the command was typed. Returns the project's file."""
        from .remote.receive import enter

        return enter(request)

    @classmethod
    def answer(cls, request: Request, arguments: dict[str, Any]) -> Any:
        """On a remote, carry out one step of `run_on` or `pull`."""
        from .remote import export, receive

        if request.action == "survey":
            return receive.survey(receive.project_folder(request), **arguments)
        if request.action == "apply":
            return receive.apply(receive.project_folder(request), **arguments)
        if request.action == "export":
            project = cls(receive.enter(request))
            with project._errors_and_umask() as config:
                return export.export(project._with_scripts(Catalog(config.layout)), **arguments)
        return None  # "greet" only shows that both ends have the same hpcjobs.

    # Scripts and the project's own files

    def script_text(self, request: SubmitRequest, write_supervisor: bool = True) -> str:
        from .dispatch.script_files import render_one, try_write_supervisor

        with self._errors_and_umask() as config:
            text = render_one(request)
            if write_supervisor:
                try_write_supervisor(config)
            return text

    def write_scripts(self, request: SubmitRequest, output: Path, all_stages: bool) -> list[Path]:
        from .dispatch.script_files import render_files, write_scripts

        with self._errors_and_umask() as config:
            scripts = render_files(request, output, all_stages)
            write_scripts(config, scripts)
            return list(scripts)

    def script_drift(self, request: SubmitRequest, output: Path, all_stages: bool) -> str:
        """A diff from the checked-in scripts to today's. It is empty if they agree."""
        from .dispatch.script_files import drift, render_files

        with self._errors_and_umask() as config:
            return "".join(
                drift(config, *script) for script in render_files(request, output, all_stages).items()
            )

    def init(self) -> str:
        """Write a first hpcjobs.yaml in the working folder. Returns a sentence that says what it did."""
        from .dispatch.init_project import write_project

        with plain_errors():
            return write_project(Path.cwd(), self._site or "auto")

    def import_script(self, file: Path, name: str | None, dry_run: bool) -> Imported:
        from .importer.convert import import_script

        with plain_errors():
            return import_script(file, self._file, name, dry_run)

    def lint(
        self, files: Sequence[str], ignored: Sequence[str]
    ) -> tuple[list[LintFinding], list[InputError]]:
        """Returns the findings, and an error for each file that could not be read."""
        from .importer.lint import RULES, LintTarget, lint_script
        from .importer.script import read_script

        known = [rule.name for rule in RULES]
        for name in ignored:
            if name not in known:
                raise InputError(f'--ignore: there is no rule "{name}". {suggest(name, known)}')
        findings, errors = [], []
        with self._errors_and_umask() as config:
            for file in dict.fromkeys(files):
                try:
                    script = read_script(Path(file), os.fsencode(file).decode(errors="replace"))
                except InputError as error:
                    errors.append(error)
                    continue
                folders = (Path.cwd(), config.folder, Path(file).parent)
                findings += lint_script(LintTarget(script, folders, config.site), ignored)
        return findings, errors

    # Diagnostics

    def doctor(self, job: str | None, on_node: bool) -> Iterator[CheckResult]:
        from .diagnostics.doctor import doctor

        with self._errors_and_umask() as config:
            yield from doctor(config, job, on_node)

    def preflight(
        self, request: SubmitRequest, steps: int, seconds: int, confirm: Callable[[str, bool], None]
    ) -> Iterator[CheckResult]:
        from .diagnostics.preflight import preflight

        with self._errors_and_umask() as config:
            yield from preflight(config, *_one_run(request), steps, seconds, confirm)

    def shell(self, request: SubmitRequest, command: Sequence[str]) -> int:
        from .diagnostics.shell import open_shell

        with self._errors_and_umask() as config:
            return open_shell(config, *_one_run(request), command)

    def build_container(
        self, job: str | None, base: str | None, packages: Sequence[str], tasks: Sequence[str], bare: bool
    ) -> None:
        """Labmates may share what this builds, so it gets the user's own umask."""
        from .diagnostics.container_build import BuildOptions, build

        with plain_errors():
            build(self.config, job, BuildOptions(base, packages, tasks, bare))

    @contextlib.contextmanager
    def _errors_and_umask(self) -> Iterator[Config]:
        """Inside it, trouble with files is an `Error`, and no new file is more readable than the project."""
        with plain_errors(), self.config.umask():
            yield self.config

    @contextlib.contextmanager
    def _source(self, files: Names, group_by: Names) -> Iterator[Source]:
        """Results that were made elsewhere need no hpcjobs.yaml."""
        from .results.source import file_source

        if external := file_source(files, group_by):
            with plain_errors():
                yield external
        else:
            with self._errors_and_umask() as config:
                yield config

    def _selection(
        self, job: JobNames, seeds: Seeds, params: Params, source: Source | None = None
    ) -> Selection:
        words = [str(word) for word in (job if isinstance(job, list | tuple) else [job]) if word]
        if not words or (source and not isinstance(source, Config)):
            return selection(" ".join(words) or None, seeds, params)
        return picked(self.config, words, seeds, params)

    def _submitted(self, result: SubmitResult) -> Submitted:
        return Submitted(
            [state.public() for state in self._states_now(result.plan.whole_runs)], result.backend.jobs()
        )

    def _states_now(
        self, runs: Sequence[Run], opener: Callable[[Layout], Catalog] = Catalog
    ) -> list[RunState]:
        with self._errors_and_umask() as config:
            states = marked_states(config, opener(config.layout), runs)
            return [states[run] for run in runs]


def _as_list(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def _one_run(request: SubmitRequest) -> tuple[Group, int | None]:
    """A job that gathers seeds takes several, and is one run all the same."""
    group, seeds = request.targets[0]
    if len(request.targets) > 1 or (len(seeds) > 1 and group.job.seeded):
        raise InputError("this command takes one run. Give one seed, and one value for each parameter.")
    return next(iter(group.shards), group), seeds[0]
