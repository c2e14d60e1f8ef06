"""Commands that write the project's own files."""

from __future__ import annotations

from pathlib import Path

import click

from ..errors import Error, InputError
from . import options


@click.command()
@click.option(
    "--site", default="auto", metavar="NAME", help="auto, local, slurm, a cluster's name or a file."
)
def init(site: str) -> None:
    """Write a short hpcjobs.yaml in this folder.

    \b
    Example:
      hpcjobs init --site fir
    """
    from ..dispatch.starting import write_project

    click.echo(write_project(Path.cwd(), site) + " Try: hpcjobs submit example --seeds 0-2", err=True)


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
    from ..dispatch.export import drift, render_all, render_one, write_scripts, write_supervisor

    config = options.project()
    request = options.request(config, words, seeds)
    if output is None:
        if every_stage or check:
            raise InputError(f"{'--all needs -o FOLDER' if every_stage else '--check needs -o FILE'}.")
        click.echo(render_one(config, request).encode(), nl=False)
        write_supervisor(config)
        return
    if every_stage:
        scripts = {output / name: text for name, text in render_all(config, request).items()}
    else:
        scripts = {output: render_one(config, request)}
    if not check:
        write_scripts(config, scripts)
        click.echo(f"Wrote {', '.join(map(str, scripts))}.", err=True)
    elif difference := "".join(drift(config, path, text) for path, text in scripts.items()):
        click.echo(difference, nl=False)
        raise Error(f"{output} has drifted from the config. Render it again, without --check.")


@click.command()
@click.argument("kind", type=click.Choice(["config", "sweep", "site"]), default="config")
def schema(kind: str) -> None:
    """Print a file's JSON Schema, for an editor.

    \b
    Example:
      hpcjobs schema > hpcjobs.schema.json
    """
    import json

    from ..config.schema import schema as schema_of

    click.echo(json.dumps(schema_of(kind), indent=2))
