"""Find and read `hpcjobs.yaml`, and one person's `hpcjobs.local.yaml` beside it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ..errors import InputError, suggest
from ..records.formats import Failure
from ..records.layout import Layout
from ..records.permissions import as_private_as
from ..records.secrets import declared_in, read_secrets, secret_values
from .container import VARIABLES, Setting, read_setting
from .document import Node, read_document, read_own
from .jobs import ENVIRONMENTS, KEYS, SHARED_KEYS, Job, apply_settings, read_job
from .limits import fit, longest_job
from .resources import Pack, Resources, override_resources
from .sites import Site, find_site
from .text import Text, Variable, expand, join
from .units import parse_switch, parse_word

FILE = "hpcjobs.yaml"
LOCAL_FILE = "hpcjobs.local.yaml"
DEFAULT_ROOT = "outputs/hpc"
_PERSONAL_KEYS = ("site", "account", "root", "records")
_PWD = Variable("PWD", "${PWD}")


@dataclass(frozen=True)
class Config:
    """`personal` is kept out of scripts: `submit` passes it in the variables that a labmate would export."""

    folder: Path
    site_choice: Node
    own_site_choice: Node
    account: str | None
    own_root: Setting | None
    records: Setting | None
    jobs: Mapping[str, Job]
    own_jobs: tuple[str, ...]
    personal: Mapping[str, Setting]
    is_shared: bool
    _sites: dict[str, Site] = field(default_factory=dict)  # Copies of a config share it.

    def job(self, name: str, where: str = "") -> Job:
        if name not in self.jobs:
            is_script = "." in name and os.path.isfile(name)
            advice = f"To make a job of it: hpcjobs import {name}" if is_script else suggest(name, self.jobs)
            raise InputError(f'{where + ": " if where else ""}unknown job "{name}". {advice}')
        return self.jobs[name]

    def with_resources(self, changes: Mapping[str, Mapping[str, Node]]) -> Config:
        jobs = dict(self.jobs)
        for name, options in changes.items():
            jobs[name] = replace(
                self.job(name), resources=override_resources(self.job(name).resources, options)
            )
        return replace(self, jobs=jobs)

    def source(self, setting: Setting) -> Setting:
        """The environment wins over the local file, and that over the project's."""
        if setting.fixed:
            return setting
        if os.environ.get(setting.variable):
            return Setting(setting.variable, (os.environ[setting.variable],), f"${setting.variable}")
        return self.personal.get(setting.variable, setting)

    def value(self, setting: Setting) -> str:
        source = self.source(setting)
        try:
            return expand(source.text)
        except ValueError as error:
            raise InputError(f"{source.where}: {error}") from None

    def _site(self, choice: Node) -> Site:
        if choice.text() not in self._sites:
            self._sites[choice.text()] = find_site(choice, self.folder)
        return self._sites[choice.text()]

    @property
    def site(self) -> Site:
        return self._site(self.site_choice)

    def discovered_site(self) -> Site:
        """What Slurm says of this cluster, asked once; nothing if it does not answer."""
        from ..slurm import Unreachable
        from .site_discovery import discover_site

        if "" not in self._sites:
            try:
                self._sites[""] = discover_site(self.site.name)
            except Unreachable:
                self._sites[""] = Site(self.site.name)
        return self._sites[""]

    def fitted(self, job: Job) -> Job:
        """The job as this site is asked for it."""
        site = self.site
        if job.resources.gpu and not site.gpus and not site.is_local:
            site = replace(site, gpus=self.discovered_site().gpus)
        resources = job.resources
        if job.pack.at_once > 1 and resources.gpu:  # The GPU's share is parted among the runs on it.
            share = fit(resources, site)
            parts: dict[str, Any] = {
                key: max(1, getattr(share, key) // job.pack.at_once) for key in resources.unstated
            }
            resources = replace(resources, unstated=frozenset(), **parts)
        return replace(job, resources=fit(resources, site), pack=Pack() if site.is_local else job.pack)

    def allocation(self, job: Job, runs: int) -> Resources:
        """What one array task of a fitted job asks for, where the array has so many runs."""
        pack, site = job.pack.holding(runs), self.site
        if pack.size > 1 and not (site.partitions or site.max_time):
            site = self.discovered_site()
        return pack.allocation(job.resources, longest_job(site, job.resources))

    @property
    def writable(self) -> Text | None:
        """`--site` does not move the runs, since `status` would not find them."""
        return self.site.writable or self._site(self.own_site_choice).writable

    @property
    def root(self) -> Setting:
        """By default in the project. Where nodes cannot write there, the project's path is mirrored."""
        if self.own_root:
            return self.own_root
        text = join((*self.writable, "/hpcjobs", _PWD)) if self.writable else (DEFAULT_ROOT,)
        return Setting("HPCJOBS_ROOT", text, FILE)

    def _root_here(self) -> Setting:
        if self.own_root or not self.writable:
            return self.root
        # A project that names such a site still runs on a laptop.
        with contextlib.suppress(ValueError):
            if os.path.isdir(expand(self.writable)):
                return replace(self.root, text=(*self.root.text[:-1], str(self.folder)))
        return replace(self.root, text=(DEFAULT_ROOT,))

    @cached_property
    def layout(self) -> Layout:
        root = Path(os.path.normpath(self.folder / self.value(self._root_here())))
        records = self.value(self.records or Setting("HPCJOBS_RECORDS", (), ""))
        return Layout(self.folder, root, Path(os.path.normpath(self.folder / (records or root / "records"))))

    def umask(self) -> contextlib.AbstractContextManager[int]:
        """While it is entered, nothing that is written is more readable than the project."""
        try:
            records = self.layout.records
        except InputError:  # `render` works where the root's variable is not set.
            records = self.folder / DEFAULT_ROOT
        return as_private_as(self.folder, records, self.is_shared)

    @cached_property
    def secret_values(self) -> list[str]:
        """Those that can be known here, to be masked in what is shown."""
        variables, declared = dict(os.environ), {name for job in self.jobs.values() for name in job.secrets}
        for setting in filter(None, {job.secrets_file for job in self.jobs.values()}):
            with contextlib.suppress(InputError, Failure):
                stored = read_secrets([], self.folder / self.value(setting))
                variables |= stored
                declared.update(declared_in(stored, ()))
        return secret_values(variables, declared)


def shipped(name: str) -> Path:
    """One of our data folders. In a checkout it is beside the package; a wheel has it inside."""
    package = Path(__file__).parent.parent
    return package / name if (package / name).is_dir() else package.parent / name


def find_config(start: Path) -> Path | None:
    return next((folder / FILE for folder in (start, *start.parents) if os.path.isfile(folder / FILE)), None)


def load_config(path: Path | None = None, site: str | None = None) -> Config:
    path = path or find_config(Path.cwd())
    if path and path.is_dir():
        path = path / FILE
    folder = Path(os.path.abspath(path)).parent if path else Path.cwd()
    top = _read(path).settings((*_PERSONAL_KEYS, *SHARED_KEYS, "shared", "jobs")) if path else {}
    local = (
        _read(folder / LOCAL_FILE).settings((*_PERSONAL_KEYS, "container", *ENVIRONMENTS))
        if (folder / LOCAL_FILE).exists()
        else {}
    )
    own = top["jobs"].mapping() if "jobs" in top else {}
    jobs = _read_jobs({key: node for key, node in top.items() if key in SHARED_KEYS}, own)
    if "container" in local and local["container"].value == "none":
        jobs = {name: replace(job, container=None) for name, job in jobs.items()}
        del local["container"]
    own_site = local.get("site") or top.get("site") or Node("auto", FILE)
    return Config(
        folder=folder,
        site_choice=Node(site, "--site") if site else own_site,
        own_site_choice=own_site,
        account=top["account"].parse(parse_word) if "account" in top else None,
        own_root=read_setting("HPCJOBS_ROOT", top["root"]) if "root" in top else None,
        records=read_setting("HPCJOBS_RECORDS", top["records"]) if "records" in top else None,
        jobs=jobs,
        own_jobs=tuple(own),
        personal=_read_personal(local, top),
        is_shared="shared" in top and top["shared"].parse(parse_switch),
    )


def _read(path: Path) -> Node:
    return read_document(path, os.path.relpath(path))


def _read_jobs(shared: Mapping[str, Node], own: Mapping[str, Node]) -> dict[str, Job]:
    built_in = read_own("jobs.yaml", "the built-in jobs").mapping()
    jobs = {name: apply_settings(read_job(name, n, Job()), shared, False) for name, n in built_in.items()}
    blank = apply_settings(Job(), shared, is_own=False)
    for name, node in own.items():
        # With a command of its own, a job only shares a built-in job's name.
        adjusts = "command" not in node.mapping()
        if adjusts:
            _check_adjustment(name, node, {known: jobs[known] for known in built_in})
        jobs[name] = read_job(name, node, jobs[name] if adjusts else blank)
    return jobs


def _check_adjustment(name: str, node: Node, built_in: Mapping[str, Job]) -> None:
    fields = node.settings(KEYS)
    if name not in built_in:
        node.fail(f"the job {name} needs a `command`, or a built-in job's name. {suggest(name, built_in)}")
    known = built_in[name].params
    for key, param in (fields["params"].mapping() if "params" in fields else {}).items():
        if key not in known:
            param.fail(f'{name} has no parameter "{key}". {suggest(key, known)}')


def _read_personal(local: Mapping[str, Node], top: Mapping[str, Node]) -> dict[str, Setting]:
    keys, container = (
        [key for key in ("root", "records", *ENVIRONMENTS) if key in local],
        top.get("container"),
    )
    settings = [read_setting(f"HPCJOBS_{key.upper()}", local[key]) for key in keys]
    for key in (key for key in ENVIRONMENTS if key in local and key not in top):
        local[key].fail(f"{key} can only replace a value from {FILE}, which has none. Add one there.")
    if "account" in local:
        settings.append(
            Setting("SBATCH_ACCOUNT", (local["account"].parse(parse_word),), local["account"].where)
        )
    for key, node in (local["container"].settings(VARIABLES) if "container" in local else {}).items():
        if not (container and isinstance(container.value, dict) and key in container.value):
            node.fail(f"container.{key} can only replace a value from {FILE}, which has none. Add one there.")
        settings.append(read_setting(VARIABLES[key], node))
    return {setting.variable: setting for setting in settings}
