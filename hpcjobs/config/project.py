"""Find and read `hpcjobs.yaml`, and the user's own `hpcjobs.local.yaml` beside it."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from ..errors import InputError, suggest
from ..records.fingerprints import digest
from ..records.formats import Aliases, Failure, GroupSpec, Received, load
from ..records.layout import RECEIVED, SUPERVISOR_FOLDER, Layout
from ..records.permissions import as_private_as
from ..records.secrets import declared_in, read_secrets, secret_values
from .document import (
    SCALAR,
    Schema,
    YamlNode,
    any_of,
    described,
    read_document,
    read_packaged,
    with_keys,
    with_values,
)
from .jobs import BUILT_IN, ENVIRONMENTS, JOB_KEYS, TOP_LEVEL_KEYS, Job, apply_keys, read_job
from .notify import NOTIFY_KEYS, Notify, read_notify
from .remotes import REMOTE_KEYS, Remote, read_remotes
from .resources import Pack, Resources, conflicting_options, override_resources
from .sections import VARIABLES, PathSetting, read_path_setting
from .site_settings import (
    SITE_SETTINGS_KEYS,
    SiteSections,
    check_job_names,
    choose_site,
    default_site,
    job_at_site,
    read_site_sections,
    shared_keys,
)
from .sites import (
    SITE_KEYS,
    Site,
    apply_site,
    discover_site,
    find_site,
    is_scratch,
    known_sites,
    max_job_time,
    runs_per_node,
)
from .sweeps import SWEEP_KEYS
from .text import Text, Variable, expand, join, spelling
from .units import parse_switch, parse_word

FILE = "hpcjobs.yaml"
LOCAL_FILE = "hpcjobs.local.yaml"
DEFAULT_ROOT = "outputs/hpc"
PROJECT_KEYS = {
    "site": described(SCALAR, "auto, local, slurm, a known cluster such as fir, or a site file."),
    "account": described(SCALAR, "Slurm's account."),
    "root": described(SCALAR, "Where runs and logs go."),
    "records": described(SCALAR, "Where states and scores go."),
    **TOP_LEVEL_KEYS,
    "shared": described(SCALAR, "true: others may read the runs, though they cannot read the project."),
    "notify": described(any_of(SCALAR, with_keys(NOTIFY_KEYS)), "One notice when a submission has ended."),
    "jobs": described(with_values(with_keys(JOB_KEYS)), "By name."),
    "sites": described(with_values(with_keys(SITE_SETTINGS_KEYS)), "Keys that differ by cluster, by name."),
    "remotes": described(with_values(with_keys(REMOTE_KEYS)), "Machines for --on and pull, by name."),
}
_LOCAL_KEYS = ("site", "account", "root", "records", "notify", "remotes", "container", *ENVIRONMENTS)
_PWD = Variable("PWD", "${PWD}")


@dataclass(frozen=True, eq=False, repr=False)
class Config:
    """A project's configuration.

    `site_choice` differs from `configured_site_choice` only under `--site`. `jobs` includes the built-in
    jobs, and `own_jobs` names those in the file. `personal` holds the values of hpcjobs.local.yaml by
    variable. They stay out of scripts, and `submit` passes them in those variables. `pinned` has, by job, the
    recorded groups that stand in for today's under `--recorded`. `site_name` is the entry of `sites` that
    applies. `received` is set in a folder that `--on` has filled.
    """

    folder: Path
    site_choice: YamlNode
    configured_site_choice: YamlNode
    account: str | None
    configured_root: PathSetting | None
    records: PathSetting | None
    jobs: Mapping[str, Job]
    own_jobs: tuple[str, ...]
    personal: Mapping[str, PathSetting]
    is_shared: bool
    notify: Notify | None
    site_name: str | None
    sites: SiteSections
    remotes: Mapping[str, Remote]
    received: Received | None
    _jobs_at: Callable[[str | None], Mapping[str, Job]]
    pinned: Mapping[str, GroupSpec] = field(default_factory=dict)
    _sites: dict[str, Site] = field(default_factory=dict)  # A cache, which copies of the config share.

    def job(self, name: str, where: str = "") -> Job:
        if name not in self.jobs:
            is_script = "." in name and os.path.isfile(name)
            advice = f"To make a job of it: hpcjobs import {name}" if is_script else suggest(name, self.jobs)
            raise InputError(f'{where + ": " if where else ""}unknown job "{name}". {advice}')
        return self.jobs[name]

    def remote(self, name: str) -> Remote:
        if name not in self.remotes:
            example = f"Add it to {FILE}, like: remotes: {{fir: {{host: me@HOST, dir: ~/project}}}}"
            raise InputError(
                f'unknown remote "{name}". {suggest(name, self.remotes) if self.remotes else example}'
            )
        if not self.remotes[name].dir:
            raise InputError(f"{self.remotes[name].where}: {name} needs `dir`, the project's folder there.")
        return self.remotes[name]

    def at_site(self, name: str | None) -> Config:
        """The same project, with its jobs as they are under this entry of `sites`."""
        return replace(self, jobs={**self.jobs, **self._jobs_at(name)})

    @property
    def has_several_sites(self) -> bool:
        return bool(self.sites or self.remotes or self.received)

    def with_resources(self, changes: Mapping[str, Mapping[str, YamlNode]]) -> Config:
        jobs = dict(self.jobs)
        for name, options in changes.items():
            jobs[name] = replace(
                self.job(name), resources=override_resources(self.job(name).resources, options)
            )
        return replace(self, jobs=jobs)

    def source(self, setting: PathSetting) -> PathSetting:
        """The setting that applies: from the environment, else the local file, else hpcjobs.yaml."""
        if setting.fixed:
            return setting
        if os.environ.get(setting.variable):
            return PathSetting(setting.variable, (os.environ[setting.variable],), f"${setting.variable}")
        return self.personal.get(setting.variable, setting)

    def value(self, setting: PathSetting) -> str:
        source = self.source(setting)
        try:
            return expand(source.text)
        except ValueError as error:
            raise InputError(f"{source.where}: {error}") from None

    def _site(self, choice: YamlNode) -> Site:
        if choice.text() not in self._sites:
            self._sites[choice.text()] = find_site(choice, self.folder)
        return self._sites[choice.text()]

    @property
    def site(self) -> Site:
        return self._site(self.site_choice)

    def discovered_site(self) -> Site:
        """The site as `sinfo` describes it, asked only once. It is empty if Slurm does not answer."""
        if "" not in self._sites:
            from ..slurm import Unreachable

            try:
                self._sites[""] = discover_site(self.site.name)
            except Unreachable:
                self._sites[""] = Site(self.site.name)
        return self._sites[""]

    def job_for_site(self, job: Job) -> Job:
        """The job with its resources completed for this site. A local site does not pack runs."""
        site = self.site
        if job.resources.gpu and not site.gpus and not site.is_local:
            site = site._replace(gpus=self.discovered_site().gpus)
        resources = job.resources
        if job.pack.at_once > 1 and resources.gpu:  # Runs on one GPU divide its cores and memory.
            share = apply_site(resources, site)
            parts: dict[str, Any] = {
                key: max(1, getattr(share, key) // job.pack.at_once) for key in resources.from_gpu_share
            }
            resources = replace(resources, from_gpu_share=frozenset(), **parts)
        pack = Pack() if site.is_local else job.pack
        if site.whole_nodes and not pack.is_explicit and _may_share_a_node(job):
            runs = runs_per_node(site, resources)
            pack = Pack(runs, runs)
        return replace(job, resources=apply_site(resources, site), pack=pack)

    def allocation(self, job: Job, runs: int) -> Resources:
        """What each task of an array with this many runs requests. The job comes from `job_for_site`."""
        pack, site = job.pack.limited_to(runs), self.site
        if pack.size > 1 and not (site.partitions or site.max_time):
            site = self.discovered_site()
        resources = pack.allocation(job.resources, max_job_time(site, job.resources))
        resources = replace(resources, time=max(resources.time, self.site.min_time or 0))
        return replace(resources, warning_seconds=job.signal.seconds) if job.signal else resources

    @property
    def writable(self) -> Text | None:
        """The only folder that compute nodes can write to, if the site has such a limit.

        The files' own site counts too, because runs that `--site` had moved would be invisible to `status`.
        """
        return self.site.writable or self._site(self.configured_site_choice).writable

    @property
    def root(self) -> PathSetting:
        """Where runs and logs go: by default in the project, or under `writable` if the site has one."""
        if self.configured_root:
            return self.configured_root
        text = join((*self.writable, "/hpcjobs", _PWD)) if self.writable else (DEFAULT_ROOT,)
        return PathSetting("HPCJOBS_ROOT", text, FILE)

    def _root_here(self) -> PathSetting:
        """`root` as it applies on this machine."""
        if self.configured_root and self._is_clusters(self.configured_root):
            return self.root._replace(text=(DEFAULT_ROOT,))
        if self.configured_root or not self.writable:
            return self.root
        # On a laptop the site's writable folder does not exist, so the default root is used.
        with contextlib.suppress(ValueError):
            if os.path.isdir(expand(self.writable)):
                return self.root._replace(text=(*self.root.text[:-1], str(self.folder)))
        return self.root._replace(text=(DEFAULT_ROOT,))

    def _is_clusters(self, setting: PathSetting) -> bool:
        """Whether this is a laptop, and the path one that only a cluster has, like $SCRATCH/runs."""
        if not self.remotes or self.received or shutil.which("sbatch"):
            return False
        try:
            path = self.folder / expand(setting.text)
        except ValueError:
            return True
        nearest = next(folder for folder in (path, *path.parents) if os.path.exists(folder))
        return nearest != path and (nearest == nearest.parent or not os.access(nearest, os.W_OK))

    @cached_property
    def layout(self) -> Layout:
        root = Path(os.path.normpath(self.folder / self.value(self._root_here())))
        setting = self.records if self.records and not self._is_clusters(self.records) else None
        records = self.value(setting or PathSetting("HPCJOBS_RECORDS", (), ""))
        if records:
            return Layout(self.folder, root, Path(os.path.normpath(self.folder / records)), self._ignore_of)
        default = self._default_records(root)
        return Layout(self.folder, root, default, self._ignore_of, is_linked=default != root / "records")

    def _ignore_of(self, job: str) -> tuple[str, ...] | None:
        return self.jobs[job].ignore if job in self.jobs else None

    def _default_records(self, root: Path) -> Path:
        """In the root, unless a purge would take them there and the nodes can write to a safer place."""
        in_root = root / "records"
        if in_root.is_symlink():
            return in_root.resolve()
        if os.path.exists(in_root) or not is_scratch(root):
            return in_root
        name = f"records-{digest(os.path.realpath(root))[:8]}"
        places = [
            self.folder / SUPERVISOR_FOLDER / name,
            Path(os.path.expanduser("~/.local/state/hpcjobs"), name),
        ]
        if found := next(filter(os.path.isdir, places), None):  # The purge has taken the link.
            return found
        safe = [place for place in places if place.is_absolute() and not is_scratch(place)]
        return safe[0] if safe and self.site.purge_days and not self.writable else in_root

    def aliases(self) -> Aliases:
        with contextlib.suppress(InputError):  # `render` works where the root's variable is not set.
            if found := load(Aliases, self.layout.aliases):
                return found
        return Aliases({}, {})

    def umask(self) -> contextlib.AbstractContextManager[int]:
        """A context in which new files are no more readable than the project is."""
        try:
            records = self.layout.records
        except InputError:  # `render` works where the root's variable is not set.
            records = self.folder / DEFAULT_ROOT
        return as_private_as(self.folder, records, self.is_shared)

    @cached_property
    def secret_values(self) -> list[str]:
        """The values of the secrets that this machine can read, so that output can mask them."""
        variables, declared = dict(os.environ), {name for job in self.jobs.values() for name in job.secrets}
        for setting in filter(None, {job.secrets_file for job in self.jobs.values()}):
            with contextlib.suppress(InputError, Failure):
                stored = read_secrets([], self.folder / self.value(setting))
                variables |= stored
                declared.update(declared_in(stored, ()))
        return secret_values(variables, declared)


def _may_share_a_node(job: Job) -> bool:
    """Whether the job's runs can be packed unasked. `srun` would claim the whole allocation for each run."""
    options = dict(job.resources.sbatch)
    is_memory_known = not any(options.get(name) for name in conflicting_options("mem"))
    uses_srun = any(re.search(r"\bsrun\b", spelling(word.template)) for word in job.command)
    return is_memory_known and not (job.ray or job.torchrun or job.wait_for or job.template or uses_srun)


def data_folder(name: str) -> Path:
    """A folder such as `templates`. It is beside the package in a checkout, and inside it in a wheel."""
    package = Path(__file__).parent.parent
    return package / name if (package / name).is_dir() else package.parent / name


def find_config(start: Path) -> Path | None:
    return next((folder / FILE for folder in (start, *start.parents) if os.path.isfile(folder / FILE)), None)


def load_config(path: Path | None = None, site: str | None = None) -> Config:
    path = path or find_config(Path.cwd())
    if path and path.is_dir():
        path = path / FILE
    folder = Path(os.path.abspath(path)).parent if path else Path.cwd()
    top = _read(path).fields(PROJECT_KEYS) if path else {}
    local = _read(folder / LOCAL_FILE).fields(_LOCAL_KEYS) if (folder / LOCAL_FILE).exists() else {}
    own = top["jobs"].mapping() if "jobs" in top else {}
    sections, received = read_site_sections(top.get("sites")), load(Received, folder / RECEIVED)
    if "site" in local:
        own_site = choose_site(sections, local["site"])
    else:
        own_site = default_site(
            sections, top.get("site") or YamlNode("auto", FILE), received and received.name
        )
    chosen = choose_site(sections, YamlNode(site, "--site")) if site else own_site
    # `--site local` on a cluster is still on that cluster.
    is_elsewhere = chosen.name not in (None, "local", "slurm") or (site in known_sites() if site else False)
    site_name = chosen.name if is_elsewhere else chosen.name or own_site.name
    places = top | dict(sections.get(str(chosen.name if is_elsewhere else own_site.name), {}))
    shared = {key: node for key, node in top.items() if key in TOP_LEVEL_KEYS}
    # The next `--on` sends other code, perhaps while a run is still queued.
    jobs_at = partial(_Jobs, Job(snapshot=bool(received)), shared, own, sections)
    jobs: Mapping[str, Job] = jobs_at(site_name)
    for name in sections.keys() - {site_name}:  # So a mistake shows before the project is sent there.
        jobs_at(name)
    if "container" in local and local["container"].value == "none":
        jobs = {name: replace(job, container=None) for name, job in jobs.items()}
        del local["container"]
    notify = local.get("notify") or top.get("notify")
    return Config(
        folder=folder,
        site_choice=chosen.site,
        configured_site_choice=own_site.site,
        account=places["account"].parse(parse_word) if "account" in places else None,
        configured_root=read_path_setting("HPCJOBS_ROOT", places["root"]) if "root" in places else None,
        records=read_path_setting("HPCJOBS_RECORDS", places["records"]) if "records" in places else None,
        jobs=jobs,
        own_jobs=tuple(own),
        personal=_read_personal(local, [top, *sections.values()]),
        is_shared="shared" in top and top["shared"].parse(parse_switch),
        notify=read_notify(notify) if notify else None,
        site_name=site_name,
        sites=sections,
        remotes=read_remotes(top.get("remotes"), local.get("remotes")),
        received=received,
        _jobs_at=jobs_at,
    )


def _read(path: Path) -> YamlNode:
    return read_document(path, os.path.relpath(path))


class _Jobs(Mapping[str, Job]):
    """The built-in jobs, then the project's own. The former are read only if they are asked for."""

    def __init__(
        self,
        base: Job,
        shared: Mapping[str, YamlNode],
        own: Mapping[str, YamlNode],
        sections: SiteSections,
        site_name: str | None,
    ) -> None:
        site = sections.get(site_name, {}) if site_name else {}
        self.base, self.shared, self.site = base, shared, site
        self.own: dict[str, Job] = {}
        blank = self._with_shared(base)
        for name, node in own.items():
            # A job with no command adjusts the built-in job of that name. One with a command replaces it.
            adjusts = "command" not in node.mapping()
            if adjusts:
                _check_adjustment(name, node, {known: self[known] for known in self.built_in})
            job = read_job(name, node, self._plain_built_in[name] if adjusts else blank)
            self.own[name] = job_at_site(job, site)
        check_job_names(site, self)

    def _with_shared(self, job: Job) -> Job:
        return apply_keys(apply_keys(job, self.shared, is_own=False), shared_keys(self.site), is_own=False)

    @cached_property
    def _plain_built_in(self) -> dict[str, Job]:
        nodes = read_packaged("jobs.yaml", BUILT_IN).mapping()
        return {name: self._with_shared(read_job(name, node, self.base)) for name, node in nodes.items()}

    @cached_property
    def built_in(self) -> dict[str, Job]:
        return {name: job_at_site(job, self.site) for name, job in self._plain_built_in.items()}

    def __getitem__(self, name: str) -> Job:
        return self.own.get(name) or self.built_in[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.built_in | self.own)

    def __len__(self) -> int:
        return len(self.built_in | self.own)


def _check_adjustment(name: str, node: YamlNode, built_in: Mapping[str, Job]) -> None:
    fields = node.fields(JOB_KEYS)
    if name not in built_in:
        node.fail(f"the job {name} needs a `command`, or a built-in job's name. {suggest(name, built_in)}")
    known = built_in[name].params
    for key, param in (fields["params"].mapping() if "params" in fields else {}).items():
        if key not in known:
            param.fail(f'{name} has no parameter "{key}". {suggest(key, known)}')


def _read_personal(
    local: Mapping[str, YamlNode], shared: Sequence[Mapping[str, YamlNode]]
) -> dict[str, PathSetting]:
    """The values of hpcjobs.local.yaml, by the variable that passes each to a script."""
    keys = [key for key in ("root", "records", *ENVIRONMENTS) if key in local]
    settings = [read_path_setting(f"HPCJOBS_{key.upper()}", local[key]) for key in keys]
    for key in ENVIRONMENTS:
        if key in local and not any(key in section for section in shared):
            local[key].fail(f"{key} can only replace a value from {FILE}, which has none. Add one there.")
    if "account" in local:
        settings.append(
            PathSetting("SBATCH_ACCOUNT", (local["account"].parse(parse_word),), local["account"].where)
        )
    containers = [section["container"].value for section in shared if "container" in section]
    for key, node in (local["container"].fields(VARIABLES) if "container" in local else {}).items():
        if not any(isinstance(container, dict) and key in container for container in containers):
            node.fail(f"container.{key} can only replace a value from {FILE}, which has none. Add one there.")
        settings.append(read_path_setting(VARIABLES[key], node))
    return {setting.variable: setting for setting in settings}


def schema(kind: str) -> Schema:
    """The JSON Schema of a "config", "sweep" or "site" file. It checks keys, and the readers check values."""
    keys = {"config": PROJECT_KEYS, "sweep": SWEEP_KEYS, "site": SITE_KEYS}[kind]
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": f"hpcjobs {kind}",
        **with_keys(keys),
    }
