"""Keep what hpcjobs writes from those who cannot read the project. The root may be on shared scratch."""

import contextlib
import os
import stat
from pathlib import Path
from typing import Iterator

# Holds the user's own umask, which the job's program gets back.
UMASK = "HPCJOBS_UMASK"


def _privacy_mask(project: Path, records: Path) -> int:
    """The umask that shuts out the group, the others, or both, if they cannot read the project."""
    project = project.resolve()
    nearest = next(folder for folder in (records, *records.parents) if os.path.exists(folder)).stat()
    group = nearest.st_gid if nearest.st_mode & stat.S_ISGID else os.getegid()
    mask = 0
    for path in filter(os.path.exists, [project / "hpcjobs.yaml", project, *project.parents]):
        info = path.stat()
        needed = stat.S_IXOTH if stat.S_ISDIR(info.st_mode) else stat.S_IROTH
        if not info.st_mode & needed:
            group_may_read = info.st_gid == group and info.st_mode & needed << 3
            mask |= stat.S_IRWXO if group_may_read else stat.S_IRWXG | stat.S_IRWXO
    # Whoever may write to the records is a labmate, and must see the runs.
    if os.path.exists(records) and nearest.st_mode & stat.S_IWOTH:
        return 0
    if os.path.exists(records) and nearest.st_mode & stat.S_IWGRP:
        return mask & stat.S_IRWXO
    return mask


@contextlib.contextmanager
def as_private_as(project: Path, records: Path, is_shared: bool) -> Iterator[int]:
    """Set and yield the umask for what hpcjobs writes. The old one comes back afterwards."""
    inherited, given = os.umask(0o077), os.environ.get(UMASK)
    own = (int(given, 8) if given else inherited) & (0o727 if is_shared else 0o777)
    try:
        mask = own if is_shared else own | _privacy_mask(project, records)
        os.umask(mask)
        os.environ[UMASK] = f"{own:03o}"
        yield mask
    finally:
        os.umask(inherited)
        os.environ.pop(UMASK, None)
        if given:
            os.environ[UMASK] = given


def restrict_logs(mask: int) -> None:
    """Under bare sbatch, Slurm has made them with the user's own umask."""
    for descriptor in (1, 2):
        with contextlib.suppress(OSError):
            mode = os.fstat(descriptor).st_mode
            if stat.S_ISREG(mode):
                os.fchmod(descriptor, stat.S_IMODE(mode) & ~mask)
