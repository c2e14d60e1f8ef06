"""Lists what goes into the package; everything else is in setup.cfg."""

from pathlib import Path

from setuptools import find_packages, setup

# These sit at the top of the repository, where people look for them, and ship inside the package.
DATA_FOLDERS = {
    f"hpcjobs.{name}": name for name in ("templates", "containers", "sweeps") if Path(name).is_dir()
}


def files_under(folder: str, pattern: str) -> list[str]:
    # A glob in package_data would miss names that start with a dot.
    return [
        path.relative_to(folder).as_posix()
        for path in sorted(Path(folder).rglob(pattern))
        if path.is_file() and "__pycache__" not in path.parts
    ]


setup(
    packages=[*find_packages(include=["hpcjobs", "hpcjobs.*"]), *DATA_FOLDERS],
    package_dir={"hpcjobs": "hpcjobs", **DATA_FOLDERS},
    package_data={
        "hpcjobs": ["py.typed", *files_under("hpcjobs", "*.yaml"), *files_under("hpcjobs", "job_files/*")],
        **{package: files_under(folder, "*") for package, folder in DATA_FOLDERS.items()},
    },
)
