"""Commands for the sbatch scripts that people already have."""

from __future__ import annotations

import json
from dataclasses import asdict
from pathlib import Path

import click

from ..errors import InputError, suggest
from . import options


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.option("--json", "as_json", is_flag=True, help="Print the findings as JSON.")
@click.option("--strict", is_flag=True, help="Fail on a warning too.")
@click.option("--ignore", multiple=True, metavar="RULE", help="Leave out a rule. May be repeated.")
@options.remember_config
@options.site_option
def lint(files: tuple[str, ...], as_json: bool, strict: bool, ignore: tuple[str, ...]) -> None:
    """Check sbatch scripts, without running them.

    It finds what sbatch ignores or refuses, and what would fail after hours in the queue.

    \b
    Example:
      hpcjobs lint --site fir scripts/*.sbatch
    """
    from ..importer.lint import rules
    from ..importer.lint.finding import Subject
    from ..importer.sbatch.script import read_script

    known, ignored = [rule.name for rule in rules.RULES], ",".join(ignore).split(",")
    for name in (name for name in ignored if name and name not in known):
        raise InputError(f'--ignore: there is no rule "{name}". {suggest(name, known)}')
    config = options.project()
    site, findings, unread = config.site, [], []
    for file in dict.fromkeys(files):
        try:
            script = read_script(Path(file), click.format_filename(file))
        except InputError as error:
            unread.append(str(error))
            continue
        findings += rules.lint(Subject(script, (Path.cwd(), config.folder, Path(file).parent), site), ignored)
    if as_json:
        click.echo(json.dumps({"findings": [asdict(finding) for finding in findings]}, indent=2))
    elif findings:
        click.echo("\n".join(map(str, findings)))
    if unread:
        raise InputError("\nerror: ".join(unread))
    if any(strict or finding.severity == "error" for finding in findings):
        click.get_current_context().exit(1)


@click.command("import")
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--name", metavar="JOB", help="The job's name. By default, the script's --job-name.")
@click.option("--dry-run", is_flag=True, help="Print the job, and leave hpcjobs.yaml as it is.")
@options.remember_config
def import_(file: Path, name: str | None, dry_run: bool) -> None:
    """Add an sbatch script to hpcjobs.yaml as a job.

    Run it in the folder from which you submit the script. The script is neither run nor changed.

    \b
    Example:
      hpcjobs import eval_h16_rollout.sbatch
    """
    from ..importer.importing import import_script

    imported = import_script(file, options.config_file(), name, dry_run)
    for note in imported.notes:
        click.echo(note, err=True)
    if dry_run:
        click.echo(imported.text)
    else:
        click.echo(f"Added {imported.name} to {imported.config}. Try: {imported.command}", err=True)
