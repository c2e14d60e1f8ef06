"""What the release left on disk, unpacked as if it had been made in a test's own folder.

make_fixtures.py writes data/, and holds the two projects' files and the commands that were run in them.
"""

import getpass
import json
import math
import os
import tarfile
from pathlib import Path

DATA = Path(__file__).parent / "data"
# Where, on which machine and by whom the fixtures were made. All three are made up.
HOME = Path("/tmp/lab")
HOST = "release-host"
USER = "ada"
# Git keeps no times and tar's own are rounded, but the records hold digests of times in nanoseconds.
MTIME_NS = "HPCJOBS.mtime_ns"


def load(name):
    return json.loads((DATA / f"{name}.json").read_text())


def unpack(name, folder, host=None, keep_times=True):
    """Unpack the project "plain" or "robot". Its records then name this folder, this user and `host`.

    The host is by default this machine. Without `keep_times` the files are new, as after `cp -r`.
    """
    made_in = str(HOME / name)
    replacements = {
        made_in: json.dumps(str(folder))[1:-1],
        f'"{HOST}"': json.dumps(host or os.uname().nodename),
        f'"{USER}"': json.dumps(getpass.getuser()),
    }
    with tarfile.open(DATA / f"{name}.tar.xz") as archive:
        for member in archive:
            path = folder / member.name
            if member.isdir():
                path.mkdir(exist_ok=True)
            elif member.issym():
                path.symlink_to(member.linkname.replace(made_in, str(folder)))
            else:
                content = archive.extractfile(member).read()
                # Logs stay as they are, because the records hold positions in them.
                if path.suffix == ".json":
                    for old, new in replacements.items():
                        content = content.replace(old.encode(), new.encode())
                path.write_bytes(content)
                path.chmod(member.mode)
                if keep_times:
                    os.utime(path, ns=(int(member.pax_headers[MTIME_NS]),) * 2)


def robot_request(name):
    """The words after `submit` that asked for a run of the robot project.

    The runs are "demos", "train", "rl", and three of eval-rollout: "state", "video" and "vision".
    """
    return load("robot_runs")[name]["request"]


def robot_folder(project, name):
    """That run's folder, in an unpacked robot project. Its parent has the group's name."""
    return project / load("robot_runs")[name]["folder"]


def robot_status(lab, name):
    """What `status --json` says of that run."""
    folder = robot_folder(lab.folder, name)
    (run,) = [run for run in lab.runs(robot_request(name)[0]) if Path(run["dir"]) == folder]
    return run


def schema_keys(schema, path=""):
    """The dotted keys of a JSON Schema, with * for a name of the user's, and KEY=CHOICE for each choice."""
    for alternative in schema.get("anyOf", ()):
        yield from schema_keys(alternative, path)
    for choice in schema.get("enum", ()):
        yield f"{path[:-1]}={choice}"
    for key, inner in schema.get("properties", {}).items():
        yield path + key
        yield from schema_keys(inner, f"{path}{key}.")
    if isinstance(schema.get("additionalProperties"), dict):
        yield from schema_keys(schema["additionalProperties"], f"{path}*.")


def assert_keeps(now, then, where=""):
    """`now` has every key and value of `then`, at any depth. It may have more keys."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert key in now, f"{where}/{key} is gone"
            assert_keeps(now[key], value, f"{where}/{key}")
    elif isinstance(then, list):
        assert len(now) == len(then), f"{where} was {then}, and is {now}"
        for index, value in enumerate(then):
            assert_keeps(now[index], value, f"{where}/{index}")
    elif isinstance(then, float):
        assert math.isclose(now, then, rel_tol=1e-6), f"{where} was {then}, and is {now}"
    else:
        assert now == then, f"{where} was {then!r}, and is {now!r}"
