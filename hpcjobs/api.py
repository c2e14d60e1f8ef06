"""The Python API: what the commands do, as methods of a project."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

from .errors import plain_errors
from .request import Seeds, SweepSource, as_text, open_project, selection, submit_request, with_script
from .status.select import states_of
from .status.state import RunStatus

if TYPE_CHECKING:
    import pandas
    import submitit

    from .config.project import Config
    from .dispatch.submit import Request

__all__ = ["Project", "RunStatus", "Submitted"]
Params = Mapping[str, object] | None
P = ParamSpec("P")
Value = TypeVar("Value")


@dataclass(frozen=True)
class Submitted:
    """`runs` were asked for or needed. `jobs` are the new Slurm tasks. Upstream ones come first."""

    runs: list[RunStatus]
    jobs: list[submitit.Job[Any]]


def _command(method: Callable[Concatenate[Project, P], Value]) -> Callable[Concatenate[Project, P], Value]:
    @functools.wraps(method)
    def run(project: Project, /, *arguments: P.args, **options: P.kwargs) -> Value:
        with plain_errors(), project._config.umask():
            return method(project, *arguments, **options)

    return run


class Project:
    """A folder with an `hpcjobs.yaml`. By default it is found as the commands find it."""

    def __init__(self, config: str | os.PathLike[str] | None = None, *, site: str | None = None) -> None:
        self._config = open_project(Path(config) if config else None, site)

    @_command
    def render(
        self, job: str, seeds: Seeds = None, params: Params = None, *, sweep: SweepSource = None
    ) -> str:
        """The sbatch script of one job."""
        from .dispatch.export import render_one

        return render_one(self._config, submit_request(self._config, job, seeds, params, sweep=sweep))

    @_command
    def submit(
        self,
        job: str,
        seeds: Seeds = None,
        params: Params = None,
        *,
        sweep: SweepSource = None,
        resources: Params = None,
        max_running: int | None = None,
        wait: bool = False,
        force: bool = False,
        deps: bool = True,
    ) -> Submitted:
        """Start the runs, and what they need, unless done or live. A local site always waits.

        `sweep` is a sweep's file, or a grid like `{"lr": [1e-3, 1e-4]}`. A value in `params` is never split.
        """
        config, job, seeds, max_running = with_script(self._config, job, seeds, max_running)
        request = submit_request(
            config,
            job,
            seeds,
            params,
            sweep=sweep,
            resources=resources,
            max_running=max_running,
            force=force,
            deps=deps,
        )
        return self._submit(config, request, wait)

    @_command
    def retry(
        self,
        job: str | None = None,
        seeds: Seeds = None,
        params: Params = None,
        *,
        resources: Params = None,
        wait: bool = False,
    ) -> Submitted:
        """Start again what did not end well, and what was skipped behind it."""
        from .dispatch.retry import retry_request
        from .importer.as_is import with_recorded_scripts

        config = with_recorded_scripts(self._config, job)
        return self._submit(
            config, retry_request(config, selection(job, seeds, params), as_text(resources)), wait
        )

    @_command
    def status(self, job: str | None = None, seeds: Seeds = None, params: Params = None) -> list[RunStatus]:
        return [state.public() for state in states_of(self._config, selection(job, seeds, params))]

    @_command
    def cancel(self, job: str | None = None, seeds: Seeds = None, params: Params = None) -> list[RunStatus]:
        """Stop live runs and what waits for them. Returns them as they were."""
        from .dispatch.cancel import cancel

        return [state.public() for state in cancel(self._config, selection(job, seeds, params))]

    @_command
    def collect(
        self,
        job: str | None = None,
        seeds: Seeds = None,
        params: Params = None,
        *,
        metric: str | list[str] | None = None,
        by_task: bool = False,
        strict: bool = False,
        files: str | None = None,
        group_by: str | list[str] | None = None,
    ) -> pandas.DataFrame:
        """A row for each group and metric: its parameters, its summary, and each seed's value.

        `files` is the pattern of `--from`.
        """
        from .results import formats, frame, source, summary

        groups = source.groups_of(
            source.files_of(files, group_by) or self._config, selection(job, seeds, params)
        )
        summaries = summary.summarise(groups, [metric] if isinstance(metric, str) else metric or [])
        frame.warn(formats.warning_lines(summaries))
        if strict:
            summary.require_complete(summaries)
        return frame.as_frame(summaries, by_task)

    @_command
    def compare(
        self,
        job: str | None = None,
        seeds: Seeds = None,
        params: Params = None,
        *,
        against: Params = None,
        against_job: str | None = None,
        baseline: float | None = None,
        metric: str | None = None,
        lower_is_better: bool | None = None,
        files: str | None = None,
        group_by: str | list[str] | None = None,
    ) -> pandas.DataFrame:
        """A row for each comparison: the difference, its interval and the verdict."""
        from .results import comparison, frame, source

        reference = selection(against_job, None, against) if against or against_job else None
        question = comparison.Question(
            selection(job, seeds, params), metric, reference, baseline, lower_is_better
        )
        found = comparison.compare(source.files_of(files, group_by) or self._config, question)
        frame.warn(comparison.cautions(found))
        return frame.comparison_frame(found)

    @_command
    def report(
        self,
        job: str | None = None,
        seeds: Seeds = None,
        params: Params = None,
        *,
        output: str | os.PathLike[str] = "report.html",
        plots: str | os.PathLike[str] | None = None,
        metric: str | list[str] | None = None,
        files: str | None = None,
        group_by: str | list[str] | None = None,
    ) -> list[Path]:
        """Write one HTML page, and its plots as PDF and PNG in `plots`. Returns the files, page first."""
        from .report import write_report
        from .results.source import files_of

        source = files_of(files, group_by) or self._config
        metrics = [metric] if isinstance(metric, str) else metric or []
        folder = Path(plots) if plots else None
        return write_report(source, selection(job, seeds, params), Path(output), metrics, folder)

    def _submit(self, config: Config, request: Request, wait: bool) -> Submitted:
        from .dispatch import submit
        from .dispatch.handles import Lookout, RunJob

        layout = self._config.layout
        prepared = submit.submit(config, request, lambda states: None)
        runs = prepared.plan.runs
        states = (
            submit.wait(layout, runs, lambda states: None) if wait or self._config.site.is_local else None
        )
        lookout = Lookout(layout, prepared.plan.start)
        jobs: list[submitit.Job[Any]] = [
            RunJob(lookout, run, f"{batch.submission.slurm_id}_{index // batch.submission.pack}", index)
            for batch in prepared.batches
            for index, run in batch.runs.items()
            if batch.submission.slurm_id
        ]
        return Submitted([state.public() for state in states or submit.look(layout, runs)], jobs)
