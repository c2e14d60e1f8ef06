"""Commands about the project's own files: its config and its scripts."""

from __future__ import annotations

import json
import sys
from dataclasses import asdict
from pathlib import Path

import click

from ..errors import Error, InputError
from . import options


@click.command()
@options.site_option
def init() -> None:
    """Write a short hpcjobs.yaml in this folder.

    \b
    Example:
      hpcjobs init --site fir
    """
    click.echo(options.project().init() + " Try: hpcjobs submit example --seeds 0-2", err=True)


@click.command()
@options.run_arguments(job_is_required=True)
@click.option(
    "-o", "--output", type=click.Path(path_type=Path), help="Write to this file; with --all, folder."
)
@click.option("--all", "every_stage", is_flag=True, help="Also what the job needs, and submit_all.sh.")
@click.option("--check", is_flag=True, help="Write nothing; fail if the file of -o has drifted.")
@options.sweep_options
@options.site_option
@options.resource_options
def render(
    words: tuple[str, ...], seeds: str | None, output: Path | None, every_stage: bool, check: bool
) -> None:
    """Print or write a job's sbatch script.

    \b
    Example:
      hpcjobs render eval-rollout --seeds 0-2 -o eval.sbatch
    """
    project = options.project()
    request = options.request(project, words, seeds)
    if output is None:
        if every_stage or check:
            raise InputError(f"{'--all needs -o FOLDER' if every_stage else '--check needs -o FILE'}.")
        # On a terminal the script is only read.
        click.echo(project.script_text(request, write_supervisor=not sys.stdout.isatty()).encode(), nl=False)
    elif not check:
        written = project.write_scripts(request, output, every_stage)
        click.echo(f"Wrote {', '.join(map(str, written))}.", err=True)
    elif difference := project.script_drift(request, output, every_stage):
        click.echo(difference, nl=False)
        raise Error(
            f"{output} is not what this command would write. If these are the seeds and parameters that "
            "it should have, run the command again without --check."
        )


@click.command()
@click.argument("kind", type=click.Choice(["config", "sweep", "site"]), default="config")
def schema(kind: str) -> None:
    """Print a file's JSON Schema, for an editor.

    \b
    Example:
      hpcjobs schema > hpcjobs.schema.json
    """
    from ..config.project import schema as schema_of

    click.echo(json.dumps(schema_of(kind), indent=2))


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.option("--json", "as_json", is_flag=True, help="Print the findings as JSON.")
@click.option("--strict", is_flag=True, help="Fail on a warning too.")
@click.option("--ignore", multiple=True, metavar="RULE", help="Leave out a rule. May be repeated.")
@options.config_option
@options.site_option
def lint(files: tuple[str, ...], as_json: bool, strict: bool, ignore: tuple[str, ...]) -> None:
    """Check sbatch scripts, without running them.

    It finds what sbatch ignores or refuses, and what would fail after hours in the queue.

    \b
    Example:
      hpcjobs lint --site fir scripts/*.sbatch
    """
    ignored = [name for name in ",".join(ignore).split(",") if name]
    findings, errors = options.project().lint(files, ignored)
    if as_json:
        click.echo(json.dumps({"findings": [asdict(finding) for finding in findings]}, indent=2))
    elif findings:
        click.echo("\n".join(map(str, findings)))
    if errors:
        raise InputError("\nerror: ".join(map(str, errors)))
    if any(strict or finding.severity == "error" for finding in findings):
        click.get_current_context().exit(1)


@click.command("import")
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--name", metavar="JOB", help="The job's name. By default, the script's --job-name.")
@click.option("--dry-run", is_flag=True, help="Print the job, and leave hpcjobs.yaml as it is.")
@options.config_option
def import_(file: Path, name: str | None, dry_run: bool) -> None:
    """Add an sbatch script to hpcjobs.yaml as a job.

    Run it in the folder from which you submit the script. The script is neither run nor changed.

    \b
    Example:
      hpcjobs import eval_h16_rollout.sbatch
    """
    imported = options.project().import_script(file, name, dry_run)
    for note in imported.notes:
        click.echo(note, err=True)
    if dry_run:
        click.echo(imported.text)
    else:
        click.echo(f"Added {imported.name} to {imported.config}. Try: {imported.command}", err=True)
