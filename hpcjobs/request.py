"""What the command line and the Python API share: a project, and arguments checked against it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from .config.project import Config, load_config
from .config.units import parse_seeds
from .errors import InputError
from .plan.groups import check_jobs
from .plan.overrides import resolve_request
from .status.select import Selection

if TYPE_CHECKING:
    from .dispatch.submit import Request

Seeds = str | int | Iterable[int] | None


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
        if isinstance(value, list | tuple):
            return ",".join(map(spell, value))
        return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)

    return {key: spell(value) for key, value in (values or {}).items()}


def selection(job: str | None, seeds: Seeds, params: Mapping[str, object] | None) -> Selection:
    return Selection(job, read_seeds(seeds), as_text(params))


def submit_request(
    config: Config,
    job: str,
    seeds: Seeds,
    params: Mapping[str, object] | None,
    resources: Mapping[str, object] | None = None,
    force: bool = False,
    deps: bool = True,
) -> Request:
    from .dispatch.retry import with_resources
    from .dispatch.submit import Request

    options = {job: as_text(resources)}
    group = resolve_request(with_resources(config, options), job, as_text(params))
    return Request([(group, read_seeds(seeds) or (0,))], options, force, deps)
