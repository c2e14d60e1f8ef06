"""Fetch what ManiSkill would otherwise download on a compute node. Each is complete or absent.

With the job's Python, on a login node: python assets.py [--gpu] TASK...
"""

import dataclasses
import platform
import sys
import tempfile
import urllib.request
import warnings
import zipfile
from pathlib import Path

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    import sapien
    from mani_skill.utils import assets, download_asset
    from mani_skill.utils.registration import REGISTERED_ENVS

PHYSX = "the PhysX GPU library"
PHYSX_RELEASES = "https://github.com/sapien-sim/physx-precompiled/releases/download"
PHYSX_LIBRARY = Path.home() / ".sapien/physx" / sapien.physx.version() / "libPhysXGpu_64.so"


def missing(tasks: list, gpu: bool) -> list:
    """A name that ManiSkill does not know may be a project's own task, and needs nothing."""
    wanted = {
        name for task in tasks if task in REGISTERED_ENVS for name in REGISTERED_ENVS[task].asset_download_ids
    }
    for group in wanted & set(assets.DATA_GROUPS):
        wanted = wanted - {group} | set(assets.expand_data_group_into_individual_data_source_ids(group))
    absent = sorted(name for name in wanted if not assets.is_data_source_downloaded(name))
    return absent + [PHYSX] * (gpu and not PHYSX_LIBRARY.exists())


def fetch_asset(name: str) -> None:
    """ManiSkill makes the folder first, and later takes any folder for a finished download."""
    source = assets.DATA_SOURCES[name]
    target = Path(source.output_dir, source.target_path)
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=source.output_dir) as draft:
        download_asset.download(dataclasses.replace(source, output_dir=draft), verbose=sys.stderr.isatty())
        Path(draft, source.target_path).rename(target)


def fetch_physx() -> None:
    name = "linux-so.zip" if platform.machine() == "x86_64" else "linux-aarch64-so.zip"
    PHYSX_LIBRARY.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=PHYSX_LIBRARY.parent) as draft:
        urllib.request.urlretrieve(f"{PHYSX_RELEASES}/{sapien.physx.version()}/{name}", Path(draft, name))
        with zipfile.ZipFile(Path(draft, name)) as archive:
            Path(archive.extract(PHYSX_LIBRARY.name, draft)).rename(PHYSX_LIBRARY)


def main(words: list) -> None:
    for name in missing([word for word in words if word != "--gpu"], "--gpu" in words):
        print(f"Fetching {name}.", file=sys.stderr)
        try:
            fetch_physx() if name == PHYSX else fetch_asset(name)
        except (OSError, zipfile.BadZipFile, KeyError) as error:
            sys.exit(f"cannot fetch {name}: {error}")


if __name__ == "__main__":
    main(sys.argv[1:])
