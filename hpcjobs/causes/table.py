"""The known causes of failure.

To add one, add an entry to the module of its topic, and a real message for each of its patterns to PROGRAM,
HANG, STEPD or SBATCH in tests/test_causes.py.

A pattern is searched for in one line. Write `.{0,200}` and never `.*`, so that long lines stay fast. The
first rule that matches wins, so put specific rules before general ones.
"""

from hpcjobs.causes import environment, hardware, libraries, programs, servers, simulators
from hpcjobs.causes.rules import Cause, rules
from hpcjobs.causes.slurm import SBATCH, STEPD

__all__ = ["CAUSES", "HANG", "PROGRAM", "SBATCH", "STEPD"]

# The final error of a program.
PROGRAM = (
    *servers.RULES,
    *simulators.RULES,
    *hardware.RULES,
    *libraries.RULES,
    *environment.RULES,
    *programs.RULES,
)

# A frame in the stacks that Python prints when the watchdog ends it.
HANG = (
    *rules(
        "extension-lock",
        "torch waits for an extension's build lock, which stays behind if a job is killed while it builds",
        "If no other job is building it, remove the file `lock` in the extension's folder, under "
        "~/.cache/torch_extensions or TORCH_EXTENSIONS_DIR. Then: {retry}",
        r'torch/utils/file_baton\.py", line [0-9]+ in wait$',
    ),
    *rules(
        "download-lock",
        "it waits for a file lock, as on a cache of Hugging Face that another run is filling",
        "Download on the login node first, and set HF_HUB_OFFLINE=1 in `env`. Then: {retry}",
        r'filelock/[\w/]{1,40}\.py", line [0-9]+ in acquire$',
    ),
    *rules(
        "wandb-waiting",
        "W&B waits for its server; on many clusters compute nodes have no internet",
        "Set WANDB_MODE=offline in `env`. Then: {retry}",
        r'wandb/sdk/wandb_(init|login|run)\.py", line [0-9]+ in (init|_?login|_?finish)$',
    ),
)

# Causes that come from a run's records or from Slurm's state, and not from a line in a log.
_FROM_RECORDS = (
    Cause("error", "the command exited with an error", "Read `hpcjobs logs`, fix the cause, then: {retry}"),
    Cause("killed", "a signal ended the command", "`hpcjobs logs` shows how far it got. Then: {retry}"),
    Cause(
        "worker-lost",
        "a worker or one of the job's nodes was lost, more often than `restarts` allows",
        "A worker that is killed again and again is often short of memory: {retry} --mem SIZE",
    ),
    Cause(
        "unfinished",
        "the command asked to be started again (exit status 75) more often than `restarts` allows",
        "Look in `hpcjobs logs` for why it stops. To go on: {retry}",
    ),
    Cause(
        "no-progress",
        "restarts were stopped, because an attempt left nothing to resume from or started from zero again",
        "Save checkpoints in {{ out }} and resume from them, or ask for more time: {retry} --time LONGER. "
        "If it does resume, have it print `resumed` when it does so.",
    ),
    Cause(
        "failed-at-exit",
        "its result file is whole, but the program then crashed or hung while exiting",
        "To keep the result: {accept}. Or mend the program's exit, then: {retry}",
    ),
    Cause(
        "project-moved",
        "the project's folder was moved or copied while the job was live, so the job wrote to the old place",
        "Look in the old place for what it wrote. To run it here: {retry}",
    ),
    Cause(
        "hang",
        "it gave no output and no heartbeat for too long, so the watchdog ended it",
        "Look in `hpcjobs logs` for where it stood. If it was only quiet, raise `watchdog`. Then: {retry}",
    ),
    Cause(
        "missing-output",
        "the command exited 0 but did not write one of its outputs",
        "Make the command write it, or correct `outputs` or `result`. If it writes under its working "
        "folder, set `workdir: out`. Then: {retry}",
    ),
    Cause(
        "path-in-use",
        "another run was writing the same output",
        "Put {{ seed }} and the parameters in that path, or write into {{ out }}. Then: {retry}",
    ),
    Cause(
        "shared-checkpoint",
        "Lightning resumed from a checkpoint in a folder that runs share",
        'Give its Trainer default_root_dir=os.environ["HPCJOBS_OUT"], and remove that file. Then: {retry}',
    ),
    Cause(
        "bad-result",
        "the result file is not whole",
        "Make the command write whole JSON, or a whole log, to the `result` file, then: {retry}",
    ),
    Cause(
        "missing-input",
        "an input was not there when the run started",
        "Put it where the compute node can see it, or correct `inputs`. Then: {retry}",
    ),
    Cause(
        "missing-secret",
        "a secret that the job needs is not set",
        "Export it, or add it to the secrets file, then: {retry}",
    ),
    Cause(
        "upstream-missing",
        "a run that it needs is not done, or has lost its outputs",
        "This runs what it needs first: {submit}",
    ),
    Cause(
        "upstream-failed",
        "a run that it needs did not succeed",
        "Use `hpcjobs explain` on that run. `hpcjobs retry` on it also runs what waited behind it.",
    ),
    Cause(
        "shard-failed",
        "one of its shards is not done, so there was nothing whole to merge",
        "This runs only the shards that are missing: {retry}",
    ),
    Cause(
        "server-start",
        "the job's server did not start",
        "`hpcjobs logs` has its lines, marked [server]. It must have its packages (see `server.venv`), stay "
        "in the foreground and listen on {{ port }}. If it is only slow, raise `server.timeout`. "
        "Then: {retry}",
    ),
    Cause(
        "server-died",
        "the job's server ended before the command did, more often than `restarts` allows",
        "`hpcjobs logs` has its lines, marked [server]. It shares the job's memory and GPU. Then: {retry}",
    ),
    Cause(
        "server-exposed",
        "the job's server listened where other machines could reach it, so it was stopped",
        "Give it the address 127.0.0.1, often by --host, in `server.command`. Then: {retry}",
    ),
    Cause(
        "gate-closed",
        "a score that a gate reads missed its threshold",
        "Nothing is broken. To run it all the same, change the gate's threshold.",
    ),
    Cause(
        "bad-metric",
        "the gate found no number to judge",
        "Correct the gate's `metric`, or what the job before it writes. Then: {submit}",
    ),
    Cause(
        "wait-timeout",
        "a file that it waits for did not come in time",
        "See to whatever should write it, or raise `wait_for.timeout`. Then: {retry}",
    ),
    Cause(
        "upstream-redone",
        "a run that it used has been done again since",
        "To bring it up to date: {submit}",
    ),
    Cause(
        "input-changed",
        "an input has changed since it ran",
        "To bring it up to date: {submit}. If the change is harmless: {accept}",
    ),
    Cause(
        "input-unchecked",
        "an input was copied or touched, and is too large to hash on the login node",
        "To hash it on a node, and run again only if it has changed: {submit}. To hash it here: {accept}",
    ),
    Cause(
        "code-changed",
        "it did not run the submitted code from start to end",
        "To run it afresh: {submit} --redo. If the change is harmless: {accept}",
    ),
    Cause(
        "result-changed",
        "the job now names another file as its result",
        "To bring it up to date: {submit}",
    ),
    Cause(
        "unlit-frames",
        "its policy saw unlit frames, so its score cannot be trusted",
        "Run `hpcjobs container build`. If the policy was trained on unlit frames, set "
        "`container.render: software-unlit`. Then: {submit}",
        host_fix="If the policy was trained on unlit frames, set HPCJOBS_RENDER in `env` to software-unlit. "
        "To score it again: {submit}",
    ),
    Cause(
        "outputs-gone",
        "it finished, but its outputs are no longer there; scratch may have been purged",
        "To make them again: {submit}",
    ),
    Cause("lost", "it is gone from the queue and left no record of its end", "{retry}"),
    Cause(
        "not-submitted",
        "it was asked for, but never reached the queue",
        "Run the same `hpcjobs submit` command again; it submits only what is missing.",
    ),
    Cause(
        "launch-failure",
        "Slurm could not start the script on the node",
        "See that the log folder exists and that compute nodes may write to it, then: {retry}",
    ),
    Cause(
        "damaged-record",
        "the run's record is damaged, so its state is unknown",
        "See that the disk is not full, then: {retry}",
    ),
)

CAUSES = {
    cause.name: cause
    for cause in (*(rule.cause for rule in (*PROGRAM, *HANG, *STEPD, *SBATCH)), *_FROM_RECORDS)
}
