"""Fills in what the program leaves out of `wandb.init()`: the folder, the name, the group and the id.

`supervisor.hook` writes wandb.json beside it. W&B's own variables would give one id to all of a job's calls.
"""

import contextlib
import functools
import hashlib
import inspect
import json
import os
import sys
from typing import Any, Dict, Optional

FOLDER = os.path.dirname(__file__)
# An earlier client cannot resume offline. It would replace what one start has logged by the next one's.
RESUMES_OFFLINE = (0, 31)
# Each argument's name in `wandb.Settings`, and its variable.
OTHER_NAMES = {
    "dir": ("root_dir", "WANDB_DIR"),
    "id": ("run_id", "WANDB_RUN_ID"),
    "name": ("run_name", "WANDB_NAME"),
    "group": ("run_group", "WANDB_RUN_GROUP"),
    "resume": ("resume", "WANDB_RESUME"),
    "resume_from": ("resume_from", "WANDB_RESUME_FROM"),
    "fork_from": ("fork_from", "WANDB_FORK_FROM"),
    "mode": ("mode", "WANDB_MODE"),
    "sweep": ("sweep_id", "WANDB_SWEEP_ID"),
}


def short_hash(*values: Any) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:12]


def given(arguments: Dict[str, Any], name: str) -> Any:
    setting, variable = OTHER_NAMES[name]
    settings = arguments.get("settings")
    if isinstance(settings, dict):
        from_settings = settings.get(setting)
    else:  # It holds defaults too.
        is_set = setting in getattr(settings, "model_fields_set", ())
        from_settings = getattr(settings, setting) if is_set else None
    return arguments.get(name) or from_settings or os.environ.get(variable)


class RunId:
    """The id of one call. Those of all attempts are the names of files in the run's folder.

    A program may open several W&B runs, and skip some after a restart. So a call goes on with an earlier
    attempt's only if that program had just one, or just one with this name and config.
    """

    def __init__(self, out: str, arguments: Dict[str, Any]) -> None:
        self.folder = os.path.join(out, "wandb", "ids")
        rank = [os.environ.get(name) for name in ("RANK", "LOCAL_RANK", "SLURM_PROCID")]
        program = os.path.basename(sys.argv[0]) if sys.argv else ""
        self.caller = short_hash(program, rank, arguments.get("project"), arguments.get("job_type"))
        self.details = short_hash(arguments.get("name"), arguments.get("config"))
        os.makedirs(self.folder, exist_ok=True)
        earlier = [name.split(".") for name in os.listdir(self.folder) if name.startswith(self.caller)]
        ids = {entry[2] for entry in earlier}
        if len(ids) > 1:
            ids = {entry[2] for entry in earlier if entry[1] == self.details}
        self.text = ids.pop() if len(ids) == 1 else ""
        while not self.claim():
            self.text = os.urandom(6).hex()

    def claim(self) -> bool:
        """The hook's folder lasts for one attempt, and all its nodes share it."""
        try:
            os.mkdir(os.path.join(FOLDER, "wandb-" + self.text))
        except FileExistsError:
            return False
        return bool(self.text)

    def release(self) -> None:
        os.rmdir(os.path.join(FOLDER, "wandb-" + self.text))

    def record(self) -> None:
        with open(os.path.join(self.folder, ".".join([self.caller, self.details, self.text])), "w"):
            pass


def may_choose_id(wandb: Any, arguments: Dict[str, Any]) -> bool:
    version = tuple(int(part) for part in wandb.__version__.split(".")[:2])
    mode = given(arguments, "mode") or wandb.setup().settings.mode
    if mode in ("disabled", "shared") or (mode in ("offline", "dryrun") and version < RESUMES_OFFLINE):
        return False
    is_chosen = any(given(arguments, name) for name in ("id", "resume_from", "fork_from", "sweep"))
    return not is_chosen and given(arguments, "resume") not in ("never", "must")


def fill_in(wandb: Any, arguments: Dict[str, Any], run: Dict[str, Any]) -> Optional[RunId]:
    if str(given(arguments, "dir") or ".") in (".", "./"):  # Lightning passes "." by default.
        arguments["dir"] = run["out"]
    for name in ("name", "group"):
        if not given(arguments, name):
            arguments[name] = run[name]
    if not may_choose_id(wandb, arguments):
        return None
    run_id = RunId(run["out"], arguments)
    arguments.update(id=run_id.text, resume="allow")
    return run_id


def after_import(wandb: Any) -> None:
    original = getattr(wandb, "init", None)
    if not original:  # It is another module of that name, such as a folder of logs.
        return

    @functools.wraps(original)
    def init(*positional: Any, **named: Any) -> Any:
        arguments = dict(inspect.signature(original).bind(*positional, **named).arguments)
        if wandb.run and not arguments.get("reinit"):  # It returns the run that is open.
            return original(**arguments)
        run, run_id = {}, None
        with contextlib.suppress(OSError):  # The program goes on without our defaults.
            with open(os.path.join(FOLDER, "wandb.json")) as stream:
                run = json.load(stream)
            run_id = fill_in(wandb, arguments, run)
        try:
            opened = original(**arguments)
        except Exception:
            if run_id:
                run_id.release()
            raise
        with contextlib.suppress(OSError, AttributeError, TypeError):
            # Past `run.config`, which the program may pass on as arguments, or set to other values later.
            opened._config_callback(
                data={k: v for k, v in run.get("config", {}).items() if k not in opened.config}
            )
        with contextlib.suppress(OSError):
            if run_id:
                run_id.record()
        return opened

    wandb.init = init
