"""The entry point: read the script's run table, and supervise this task's rows."""

import os
import sys
from pathlib import Path
from typing import Dict, List

from ..records.atomic import atomic_write
from ..records.formats import Failure, NewerFormat, Submission, load, save
from ..records.layout import Layout, Run
from ..records.owner import check_root
from ..records.permissions import as_private_as, restrict_logs
from ..records.processes import this_process
from ..records.run_files import RunFiles, out_variable
from .allocation import array_indices, array_task
from .attempt import storage_failure
from .diagnostic import DiagnosticRun
from .monitor import Signals, log
from .multi_node import run_worker_node
from .pack import PackSupervisor
from .process_tree import adopt_orphans
from .run import RunSupervisor
from .table import SupervisorConfig, TableRow, read_table
from .warning import warn_steps_here

TABLE_DESCRIPTOR = 3  # templates/entry.sh.j2 passes the run table on this file descriptor.
RENDER_AGAIN = "Render it again with the seeds that you want."


def register(
    layout: Layout, job: str, rows: Dict[int, TableRow], token: str, on_slurm: bool, pack: int
) -> Submission:
    """Under bare `sbatch` or `bash`, the first task records what was asked for."""
    path = layout.submission(job, token)
    submission = load(Submission, path)
    if submission:
        return submission
    layout.make_folders()
    check_root(layout, claim=True)
    for group, spec in {spec.group: spec for spec, _ in rows.values()}.items():
        save(layout.spec(job, group), spec)
    submission = Submission(
        token=token,
        on_slurm=on_slurm,
        slurm_id=os.environ["SLURM_ARRAY_JOB_ID"] if on_slurm else None,
        slurm_name=os.environ.get("SLURM_JOB_NAME", job),
        rows=[(i, s.group, seed, layout.attempts(Run(job, s.group, seed))) for i, (s, seed) in rows.items()],
        pack=pack,
        overrides={spec.group: spec.overrides for spec, _ in rows.values()},
        cluster=os.environ.get("SLURM_CLUSTER_NAME") if on_slurm else None,
        records=str(layout.records),
        **this_process(),
    )
    save(path, submission, replace=False)
    return submission


def keep_supervisor(layout: Layout, job: str) -> None:
    """Under bare `sbatch`, a requeued or later task must still find this zipapp after a checkout."""
    zipapp = Path(sys.argv[0])
    if not (layout.scripts(job) / zipapp.name).exists():
        atomic_write(layout.scripts(job) / zipapp.name, zipapp.read_bytes())


def row_at(index: int, rows: Dict[int, TableRow]) -> TableRow:
    if index in rows:
        return rows[index]
    spec = next(iter(rows.values()))[0]
    index_is_seed = all(row == (spec, other) for other, row in rows.items())
    if not index_is_seed:
        raise SystemExit(f"hpcjobs: this script has no row {index}. {RENDER_AGAIN}")
    own = ["HPCJOBS_SEED", "HPCJOBS_OUT", *(out_variable(job) for job, _, seeded in spec.upstream if seeded)]
    for name in filter(None, [*spec.outputs, spec.result]):
        if not any("${" + variable + "}" in name for variable in own):
            raise SystemExit(f"hpcjobs: every seed would write {name}. Put {{{{ seed }}}} in that path.")
    return spec, index  # The index is the seed, so `sbatch --array` may name any.


def run_script(script: Path, table: bytes, options: Dict[str, str]) -> int:
    env = os.environ
    config, rows = read_table(table)
    if "--warn" in options:
        return warn_steps_here(options["--warn"])
    adopt_orphans()
    if "--worker" in options:
        return run_worker_node(script, config, options["--worker"])
    project = Path(env["PWD"])
    root = Path(os.path.normpath(project / env["HPCJOBS_ROOT"]))
    records = Path(os.path.normpath(project / (env.get("HPCJOBS_RECORDS") or root / "records")))
    if records == root / "records" and records.is_symlink():
        records = records.resolve()
    with as_private_as(project, records, config.others_may_read) as mask:
        if array_task():
            restrict_logs(mask)
        return run_rows(script, config, Layout(project, root, records), rows, options)


def run_rows(
    script: Path, config: SupervisorConfig, layout: Layout, rows: Dict[int, TableRow], options: Dict[str, str]
) -> int:
    first_spec, first_seed = next(iter(rows.values()))
    if "--diagnostic" in options:
        files = RunFiles(layout, first_spec, first_seed)
        return DiagnosticRun(script, config, files, Path(options["--diagnostic"])).run()
    job, on_slurm = first_spec.job, "--row" not in options and array_task() is not None
    if on_slurm:
        my_indices, token = (
            [int(os.environ["SLURM_ARRAY_TASK_ID"])],
            "slurm-" + os.environ["SLURM_ARRAY_JOB_ID"],
        )
    else:
        my_indices = [int(options["--row"])] if "--row" in options else list(rows)
        token = "bash-" + os.urandom(4).hex()
    token = options.get("--token", token)
    pack = config.pack if on_slurm else 1
    if pack > 1 and all(index // pack != my_indices[0] for index in rows):
        raise SystemExit(f"hpcjobs: this script has no pack {my_indices[0]}. {RENDER_AGAIN}")

    # The first task to start records the whole array, so that no seed is lost if its own task never starts.
    is_first = on_slurm and not layout.submission(job, token).exists()
    indices_to_record = array_indices(sorted({index // pack for index in rows})) if is_first else my_indices
    if pack > 1:
        rows_to_record = {index: row for index, row in rows.items() if index // pack in indices_to_record}
    else:
        rows_to_record = {index: row_at(index, rows) for index in indices_to_record}
    signals = Signals()
    submission = register(layout, job, rows_to_record, token, on_slurm, pack)
    keep_supervisor(layout, job)

    if pack > 1:
        my_runs = {
            index: RunFiles(layout, *rows[index])
            for index, *_ in submission.rows
            if index // pack == my_indices[0]
        }
        return PackSupervisor(script, config, submission, my_runs).run(signals)
    return max(
        RunSupervisor(script, config, submission, RunFiles(layout, *rows_to_record[i])).supervise(signals)
        for i in my_indices
    )


def main(arguments: List[str]) -> int:
    """Takes the script's path, then `--token T` from `hpcjobs submit`, and `--row N` without Slurm.

    `--worker RANK` and `--warn SIGNAL` are for the further nodes of a job, and `--diagnostic FOLDER` for
    a shell or a trial.
    """
    with open(TABLE_DESCRIPTOR, "rb") as stream:
        table = stream.read()
    try:
        return run_script(Path(arguments[0]), table, dict(zip(arguments[1::2], arguments[2::2])))
    except (Failure, NewerFormat) as error:
        log(str(error))
    except OSError as error:
        log(f"cannot keep the run's records: {storage_failure(error).detail}")
    return 1
