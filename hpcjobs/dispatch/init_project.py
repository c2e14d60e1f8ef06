"""A new project's first files."""

from __future__ import annotations

import json
import logging
import re
from pathlib import Path

from .. import slurm
from ..config.document import YamlNode
from ..config.project import FILE
from ..config.sites import Site, discover_site, find_site
from ..config.units import format_megabytes, format_seconds
from ..errors import InputError
from ..render.script import template_environment

log = logging.getLogger("hpcjobs")


def write_project(folder: Path, choice: str) -> str:
    """Returns what it did. The site is written by name, so that scripts render alike on every machine."""
    if (folder / FILE).exists():
        raise InputError(f"{FILE} already exists. Edit it, or remove it first.")
    site, written = find_site(YamlNode(choice, "--site"), folder), FILE
    if choice == "auto" and site.name == "slurm":
        try:
            site = _describe_cluster(folder)
            choice, written = site.name, f"{FILE} and {site.name}"
        except slurm.Unreachable as error:
            log.warning("Slurm did not describe this cluster (%s), so no site file is written.", error)
    elif choice == "auto" and not site.is_local:
        choice = site.name
    choice = choice if re.fullmatch(r"\w[\w./-]*", choice) else json.dumps(choice)
    smallest = min(site.gpus, key=lambda gpu: gpu.vram or 1 << 30, default=None)
    template = template_environment().get_template("hpcjobs.yaml.j2")
    text = template.render(site=choice, facts=site, gpu=smallest and smallest.name)
    (folder / FILE).write_text(text)
    return (
        f"Wrote {written}, for {'this machine' if site.is_local else site.name.removesuffix('.site.yaml')}."
    )


def _describe_cluster(folder: Path) -> Site:
    settings = slurm.settings()
    path = folder / f"{slurm.parse_cluster_name(settings)}.site.yaml"
    if not path.exists():
        site = discover_site(path.name)._replace(max_array=max(1, slurm.parse_array_size(settings)))
        template = template_environment().get_template("site.yaml.j2")
        path.write_text(template.render(site=site, size=format_megabytes, time=format_seconds))
    return find_site(YamlNode(path.name, "--site"), folder)
