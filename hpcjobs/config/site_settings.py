"""The `sites` section: the keys that differ by cluster, and which cluster this is."""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from ..errors import suggest
from .document import SCALAR, YamlNode, described, with_keys, with_values
from .jobs import ENVIRONMENTS, JOB_KEYS, Job, read_job
from .remotes import check_name
from .resources import read_resources
from .sites import known_sites

# None of these is part of a run's identity, so a run is the same run on every cluster.
_SHARED_KEYS = ("modules", "setup", "container", "env", *ENVIRONMENTS, "secrets_file")
_JOB_KEYS = {key: JOB_KEYS[key] for key in (*_SHARED_KEYS, "resources", "pack")}
SITE_SETTINGS_KEYS = {
    "site": described(SCALAR, "What describes the cluster. By default the known one of this name, or auto."),
    "account": described(SCALAR, "Slurm's account."),
    "root": described(SCALAR, "Where runs and logs go."),
    "records": described(SCALAR, "Where states and scores go."),
    **{key: JOB_KEYS[key] for key in _SHARED_KEYS},
    "resources": described(JOB_KEYS["resources"], "For every job. `gpu` is for those that ask for one."),
    "jobs": described(with_values(with_keys(_JOB_KEYS)), "Keys for single jobs, by name."),
}
SiteSections = Mapping[str, Mapping[str, YamlNode]]
_GENERIC = ("local", "slurm")


class SiteChoice(NamedTuple):
    """`name` is the entry of `sites` that applies, if one does. `site` is what `find_site` takes."""

    name: str | None
    site: YamlNode


def read_site_sections(node: YamlNode | None) -> SiteSections:
    entries = node.mapping() if node else {}
    return {check_name(name, entry): entry.fields(SITE_SETTINGS_KEYS) for name, entry in entries.items()}


def choose_site(sections: SiteSections, choice: YamlNode) -> SiteChoice:
    """For a site that the user has named."""
    name = choice.text()
    if name == "auto" and sections:
        name = os.environ.get("CC_CLUSTER", "slurm") if shutil.which("sbatch") else "local"
    if name not in sections:
        return SiteChoice(None, choice)
    is_known = name in _GENERIC or name in known_sites()
    return SiteChoice(name, sections[name].get("site") or choice._replace(value=name if is_known else "auto"))


def default_site(sections: SiteSections, configured: YamlNode, sent_to: str | None) -> SiteChoice:
    """hpcjobs.yaml goes to every cluster, so its `site` yields to what says which one this is.

    `sent_to` is the name of the remote, in a folder that `--on` has filled.
    """
    if sent_to is None:
        here = os.environ.get("CC_CLUSTER")
        is_other = here in sections and configured.text() != "local"
        return choose_site(sections, configured._replace(value=here) if is_other else configured)
    is_description = configured.text() == "slurm" or configured.text().endswith((".yaml", ".yml"))
    if sent_to in known_sites() or "site" in sections.get(sent_to, ()):
        return choose_site(sections, configured._replace(value=sent_to))
    found = choose_site(sections, configured if is_description else configured._replace(value="auto"))
    return found._replace(name=sent_to) if sent_to in sections else found


def shared_keys(section: Mapping[str, YamlNode]) -> dict[str, YamlNode]:
    """Those that stand in for the keys at the top of the file."""
    return {key: node for key, node in section.items() if key in _SHARED_KEYS}


def job_at_site(job: Job, section: Mapping[str, YamlNode]) -> Job:
    """The site's `resources` and `jobs` come after the job's own keys."""
    if "resources" in section:
        own, resources = job.resources, read_resources(section["resources"], job.resources)
        if resources.gpu and resources.gpu is not own.gpu:
            if resources.gpu.count > 1 or not (resources.gpu.name or resources.gpu.vram):
                section["resources"].fail("here `gpu` names a kind. Give a job's number under `jobs`.")
            kind = replace(resources.gpu, count=own.gpus) if own.gpus else None
            resources = replace(resources, gpu=kind)
        job = replace(job, resources=resources)
    entry = section["jobs"].mapping().get(job.name) if "jobs" in section else None
    if entry and entry.fields(_JOB_KEYS):
        return replace(read_job(job.name, entry, job), where=job.where)
    return job


def check_job_names(section: Mapping[str, YamlNode], jobs: Mapping[str, Job]) -> None:
    for name, node in (section["jobs"].mapping() if "jobs" in section else {}).items():
        if name not in jobs:
            node.fail(f'unknown job "{name}". {suggest(name, jobs)}')
