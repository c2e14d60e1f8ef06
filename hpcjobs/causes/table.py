"""The known causes of failure.

To add one, add an entry to PROGRAM, STEPD or SBATCH here, and a real message for each of its patterns to the
table of the same name in tests/test_causes.py.

A pattern is searched for in one line. Write `.{0,200}` and never `.*`, so that long lines stay fast. The
first rule that matches wins, so put specific rules before general ones.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Cause:
    """`name` is stored and must not change. In `fix`, `{retry}`, `{submit}` and `{accept}` are commands."""

    name: str
    summary: str
    fix: str


@dataclass(frozen=True)
class Rule:
    cause: Cause
    pattern: str
    preceded_by: str = ""  # For an ambiguous message: a pattern that a line shortly before it must match.
    lines_after: int = 0  # How many lines of ordinary output may follow the error.


def _rules(
    name: str, summary: str, fix: str, *patterns: str | tuple[str, str], lines_after: int = 0
) -> list[Rule]:
    """One rule for each pattern. A pair holds the pattern of an earlier line, then that of the error."""
    pairs = [("", pattern) if isinstance(pattern, str) else pattern for pattern in patterns]
    return [Rule(Cause(name, summary, fix), pattern, earlier, lines_after) for earlier, pattern in pairs]


_GPU_LIBRARY = 'python -c "import sapien; sapien.physx.enable_gpu()"'
_BAD_NODE = "{retry} may get another node. Tell the cluster's support which node it was."

# The final error of a program.
PROGRAM = (
    *_rules(
        "physx-buffers",
        "a PhysX buffer on the GPU is too small for the scene",
        "Step fewer environments at once, or raise the size that the log names in ManiSkill's "
        "sim_config.gpu_memory_config. Then: {retry}",
        r"(buffer|stack) overflow detected, please increase its size",
        r"increase the Px\w{1,30}MemoryConfig::",
        r"PxgPinnedHostLinearMemoryAllocator: overflowing",
        (r"buffer overflow detected, please increase", r"illegal memory access|Segmentation fault"),
    ),
    *_rules(
        "physx-download",
        "PhysX's GPU library is not in ~/.sapien, and the node could not fetch it",
        f"On the login node, with the job's Python: {_GPU_LIBRARY}. Then: {{retry}}",
        (r'physx/__init__\.py", line [0-9]+, in enable_gpu', r"^requests\.exceptions\.|BadZipFile"),
        r"libPhysXGpu_64\.so\. Fetch it on the login node",
    ),
    *_rules(
        "physx-library-damaged",
        "PhysX's GPU library is incomplete, as when several seeds download it at once",
        f"Remove ~/.sapien/physx. On the login node, with the job's Python: {_GPU_LIBRARY}. Then: {{retry}}",
        r"libPhysXGpu_64\.so: (file too short|invalid ELF header)",
    ),
    *_rules(
        "missing-assets",
        "the ManiSkill task needs assets that have not been downloaded",
        "On the login node: python -m mani_skill.utils.download_asset TASK. If they are elsewhere, set "
        "MS_ASSET_DIR in `env`. Then: {retry}",
        (r"requires asset\(s\) |download_asset\.py\", line [0-9]+, in prompt_yes_no", r"^EOFError"),
        r"Exiting as assets are not found or downloaded",
        r"python -m mani_skill\.utils\.download_asset",
    ),
    *_rules(
        "gpu-out-of-memory",
        "the GPU ran out of memory",
        "Use a smaller batch, fewer environments or a larger GPU: {retry} --gpu NAME (--mem is no help)",
        r"CUDA out of memory\. Tried to allocate",
        r"CUDA error: out of memory",
    ),
    *_rules(
        "gpu-allocator",
        "torch's GPU allocator failed while asking NVML; on a MIG slice, that is how full memory shows",
        "Use a smaller batch, or a larger slice: {retry} --gpu NAME",
        r"NVML_SUCCESS == r INTERNAL ASSERT FAILED.{0,200}CUDACachingAllocator",
    ),
    *_rules(
        "cpu-only-torch",
        "this build of torch has no CUDA",
        "Install a CUDA build of torch for the job's Python. Then: {retry}. Or submit it again for the CPU, "
        "which for a built-in job is device=cpu.",
        r"Torch not compiled with CUDA enabled",
        r"torch \S{1,30}\+cpu sees 0 CUDA devices",
    ),
    *_rules(
        "gpu-unusable",
        "Slurm gave the job a GPU, but torch cannot use it",
        "The log has torch's reason. Install a torch that fits the node's driver (nvidia-smi shows its CUDA "
        "version), and see that nothing changes CUDA_VISIBLE_DEVICES. Then: {retry}. To run on the CPU, "
        "submit with device=cpu.",
        r"^error: Slurm gave this job a GPU, but torch ",
    ),
    *_rules(
        "no-gpu",
        "the program needs a GPU and sees none",
        "Set `resources.gpu`, or: {retry} --gpu NAME. If it had one, see that nothing in `env` or `setup` "
        "changes CUDA_VISIBLE_DEVICES.",
        r"No CUDA GPUs are available",
        r"Found no NVIDIA driver on your system",
        r"deserialize object on a CUDA device but torch\.cuda\.is_available\(\) is False",
        r'failed to find device "cuda',
        r"failed to find a CUDA device for PhysX GPU",
        r"libcuda\.so(\.1)?: cannot open shared object file",
        r"sees 0 CUDA devices",
    ),
    *_rules(
        "old-gpu-driver",
        "the node's NVIDIA driver is older than this CUDA build needs",
        "Install a torch built for an older CUDA (nvidia-smi on a node shows the newest that works), or name "
        "an older `container.image`. Then: {retry}",
        r"The NVIDIA driver on your system is too old",
        r"CUDA driver version is insufficient for CUDA runtime version",
    ),
    *_rules(
        "nvml-mismatch",
        "the NVIDIA libraries do not match the node's driver",
        "Take any copy of the driver's libraries out of `container.native_libs` and LD_LIBRARY_PATH. If "
        f"there is none, the node is at fault: {_BAD_NODE}",
        r"Driver/library version mismatch",
        r"RM has detected an NVML/RM version mismatch",
    ),
    *_rules(
        "gpu-ecc", "the GPU's memory has a hardware fault", _BAD_NODE, r"uncorrectable ECC error encountered"
    ),
    *_rules(
        "gpu-architecture",
        "the CUDA code was not built for this kind of GPU",
        "Install a torch, and extensions, built for this GPU, or take another kind: {retry} --gpu NAME",
        r"no kernel image is available for execution",
    ),
    *_rules(
        "nccl-timeout",
        "one rank waited too long for the others in an NCCL operation",
        "Look in the log for a rank that failed or fell behind; NCCL_DEBUG=INFO in `env` says more. "
        "Then: {retry}",
        r"Watchdog caught collective operation timeout",
        lines_after=4,
    ),
    *_rules(
        "port-in-use",
        "another process on the node holds the port",
        "Seeds may share a node, so let each pick a free port (torchrun --standalone). Then: {retry}",
        r"[Aa]ddress already in use",
    ),
    *_rules(
        "shared-memory",
        "the data loader's workers ran out of shared memory",
        "Use fewer workers or a smaller batch. /dev/shm counts as the job's memory: {retry} --mem SIZE",
        r"workers are out of shared memory",
        r"insufficient shared memory \(shm\)",
        r"unable to (write to file|allocate shared memory\(shm\) for file) </torch_",
    ),
    *_rules(
        "allocation-refused",
        "the program asked for more memory than the system would give",
        "If the size in the log is what you meant: {retry} --mem SIZE",
        r"^MemoryError\b",
        r"DefaultCPUAllocator: can't allocate memory",
        r"ArrayMemoryError: Unable to allocate",
    ),
    *_rules(
        "vulkan-device-rejected",
        "SAPIEN rejects the Vulkan device, as it does Debian 12's lavapipe",
        "Point `container.render_libs` at a newer lavapipe (the recipe is in docs/containers.md), with "
        "`container.render: software`. Then: {retry}",
        r"Failed to find a supported physical device",
    ),
    *_rules(
        "no-vulkan",
        "SAPIEN found no Vulkan device; a CPU node or a MIG slice has none of its own",
        "Set `container.render: software` and `container.render_libs` (the recipe is in docs/containers.md), "
        "or use a whole GPU with `container.render: gpu`. Then: {retry}",
        r"vk::createInstanceUnique: ErrorIncompatibleDriver",
        r"failed to find a rendering device",
        r"needs a renderer, but Vulkan has no usable",
    ),
    *_rules(
        "frames-differ",
        "the frames that the policy would see differ from those in the dataset",
        "Look at frames_*.png in the run's folder: the dataset's are on the left. If they are darker, set "
        "`container.render`, or without a container HPCJOBS_RENDER in `env`, to software-unlit; if brighter, "
        "to software. If the view differs, put the recording's cameras in the env_kwargs of its .json. Then: "
        "{retry}. To test a change of looks, submit with check_frames=false.",
        r"^error: the frames of \S{1,100} on \S{1,100} differ from those in ",
    ),
    *_rules(
        "container-bind",
        "a folder to be shown in the container could not be mounted",
        "Create it, or take it out of `container.binds`; it must exist on the compute node. Then: {retry}",
        r"^FATAL: .{0,1000}mount source .{1,500} doesn't exist",
    ),
    *_rules(
        "container-overlay",
        "the container's overlay is missing, damaged or in use by another job",
        "Check its path. Seeds can share an overlay only when it is read-only (FILE:ro). Then: {retry}",
        r"^FATAL: .{0,200}while loading overlay images",
    ),
    *_rules(
        "container-architecture",
        "the image was built for another kind of processor",
        "Build it on the cluster, or for its architecture, and set `container.image`. Then: {retry}",
        r"the image's architecture \(\w{1,20}\) could not run on the host's",
    ),
    *_rules(
        "container-image",
        "the container's image is missing or unreadable",
        "Check `container.image`. If scratch was purged, build it again (docs/containers.md). Then: {retry}",
        r"^FATAL: .{0,200}could not open image",
    ),
    *_rules(
        "glibc-too-old",
        "a library needs a newer C or C++ runtime than the one that the job has",
        "Use a newer `container.image`, or install the packages from inside it; libraries of the host in "
        "`container.native_libs` may be the cause too. Then: {retry}",
        r"version `(GLIBC|GLIBCXX|CXXABI)_[0-9.]{1,12}' not found",
    ),
    *_rules(
        "missing-library",
        "a shared library is missing",
        "Add it to the image or to `container.native_libs`; with no container, to `modules`. Then: {retry}",
        r"cannot open shared object file: No such file",
    ),
    *_rules(
        "unknown-module",
        "a module does not exist here, or needs another loaded first",
        "`module spider NAME` shows its versions and what they need. Correct `modules`, then: {retry}",
        r"The following module\(s\) are unknown",
        r"Lmod has detected the following error: +These module\(s\)",
        r"Unable to locate a modulefile for",
        lines_after=10,
    ),
    *_rules(
        "conda-not-initialized",
        "`conda activate` ran in a shell that has not loaded conda; a job does not read ~/.bashrc",
        'In `setup`, put first: eval "$(conda shell.bash hook)" (for micromamba: shell hook -s bash). '
        "Then: {retry}",
        r"Run 'conda init' before 'conda activate'",
        r"shell has not been properly configured to use 'conda activate'",
        r"critical libmamba Shell not initialized",
        lines_after=18,
    ),
    *_rules(
        "command-not-found",
        "the command does not exist where the job runs",
        "Check its spelling, and `modules`, `setup` or `container.python`. Then: {retry}",
        r": command not found$",
        r"^FATAL: .{0,500}executable file not found in \$PATH",
    ),
    *_rules(
        "disk-full",
        "the disk is full, or your quota of space or of files is used up",
        "Free some space (`hpcjobs clean` keeps the results), then: {retry}",
        r"Disk quota exceeded",
        r"No space left on device",
    ),
    *_rules(
        "checkpoint-not-written",
        "torch.save could not write the whole file",
        "Check the free space and your quota (`hpcjobs clean` keeps the results), then: {retry}",
        r"PytorchStreamWriter failed writing",
        r"inline_container\.cc:[0-9]+\] \. unexpected pos",
    ),
    *_rules(
        "ca-bundle",
        "TLS certificates could not be checked: the bundle is missing or lacks the issuer",
        "Set `container.ca_bundle` to the site's bundle; with no container, set SSL_CERT_FILE and "
        "REQUESTS_CA_BUNDLE in `env`. Then: {retry}",
        r"Could not find a suitable TLS CA certificate bundle",
        r"certificate verify failed: (unable to get local issuer|self.signed certificate)",
        r"error setting certificate file: ",
    ),
    *_rules(
        "no-internet",
        "the node could not reach a host; on many clusters compute nodes have no internet",
        "Download on the login node first, and switch libraries to offline in `env` (HF_HUB_OFFLINE=1, "
        "WANDB_MODE=offline). Then: {retry}",
        r"Temporary failure in name resolution|Name or service not known",
        r"Network is unreachable",
        r"Could not resolve host: ",
        r"Connection to \S{1,255} timed out\. \(connect timeout",
    ),
    *_rules(
        "weights-only",
        "torch.load refuses a checkpoint that holds more than tensors, as it does from torch 2.6",
        "Allow the class with torch.serialization.add_safe_globals or, if you trust the file, load it with "
        "weights_only=False. Then: {retry}",
        r"UnpicklingError: Weights only load failed",
    ),
    *_rules(
        "truncated-checkpoint",
        "a checkpoint or data file is cut short or damaged",
        "Copy or make it again. If it is the run's own, remove it first, then: {retry}",
        r"PytorchStreamReader failed reading zip archive",
        (r"torch/serialization\.py\", line [0-9]+, in _legacy_load", r"^EOFError"),
        # Where the file is cut decides which error torch gives.
        (r"torch\._C\.PyTorchFileReader\(", r"^OSError: \[Errno 22\]"),
        r"UnpicklingError: pickle data was truncated",
        r"open file \(truncated file: eof",
        r"truncated, or not a checkpoint of hpcjobs",
    ),
    *_rules(
        "nan-loss",
        "the training diverged: its loss became NaN or infinite",
        "Submit it with a lower learning rate. The log names the last good checkpoint, if there is one.",
        r"^error: (the loss|an action) is NaN or infinite ",
        r"RuntimeError: Function '\w{1,80}' returned nan values in its",
    ),
    *_rules(
        "missing-python-module",
        "the job's Python lacks a module",
        "Install it, on the login node, for the Python that the job uses (`container.python`, or the one "
        "that `setup` activates). Then: {retry}",
        r"ModuleNotFoundError: No module named",
        r"python[0-9.]{0,5}: No module named",
        r"checkout: pip install '\.\[robot\]'",
    ),
)

_ENDED = r"\*\*\* (JOB|STEP) \S{1,40} ON \S{1,255} CANCELLED AT [^*]{1,60} DUE TO "

# What slurmstepd writes into a job's log.
STEPD = (
    *_rules(
        "cancelled",
        "it was cancelled",
        "To run it after all: {retry}",
        # One step can be cancelled while its job goes on. The lower-case "to" is Slurm's, from 25.05.
        r"\*\*\* JOB \S{1,40} ON \S{1,255} CANCELLED AT (?![^*]{0,60}DUE TO)[^*]{1,100}\*\*\*",
    ),
    *_rules(
        "time-limit",
        "it ran out of time",
        "{retry} --time LONGER. For later runs raise `resources.time`, or `restarts` if the program resumes.",
        _ENDED + "TIME LIMIT",
    ),
    *_rules("preempted", "a job of higher priority took its node", "{retry}", _ENDED + "PREEMPTION"),
    *_rules(
        "requeued",
        "it was put back in the queue",
        "Nothing, while `hpcjobs status` shows it as pending. Otherwise: {retry}",
        _ENDED + "JOB REQUEUE",
    ),
    *_rules("node-failure", "its node failed", "{retry}", _ENDED + "NODE FAILURE"),
    *_rules(
        "out-of-memory",
        "it used more memory than it asked for",
        "{retry} --mem MORE. For later runs raise `resources.mem`, or `resources.max_mem`, up to which a "
        "run on Slurm tries again by itself.",
        r"Detected [0-9]+ oom[-_]kill event",
        r"exceeded (virtual )?memory limit \([0-9]+ > [0-9]+\), being killed",
    ),
)

# What sbatch says. A limit's own name stands on a line before the general "violates accounting/QOS policy".
SBATCH = (
    *_rules(
        "submit-limit",
        "you have as many jobs in the queue as the cluster allows",
        "When some have ended, the same `hpcjobs submit` command submits the rest.",
        r"(Max|Grp)SubmitJobs?(PerUser|PerAccount|Limit)",
    ),
    *_rules(
        "time-refused",
        "the time asked for is missing, or more than is allowed",
        "Lower `resources.time`. A program that resumes can go on over several `restarts`.",
        r"Requested time limit is invalid|Time limit specification required",
        r"MaxWallDurationPerJobLimit",
    ),
    *_rules(
        "bad-account",
        "the account is missing, or not one that you may use here",
        "Set `account` to one of those that `sshare -U` lists.",
        r"Invalid account or account/partition combination",
        r"Please specify one of the following accounts",
    ),
    *_rules(
        "bad-qos",
        "the QOS does not exist, or is not open to this account or partition",
        "Check `account` and `resources.partition`; `sacctmgr show assoc user=$USER` lists what you may use.",
        r"Invalid qos specification",
    ),
    *_rules(
        "policy-limit",
        "the request breaks a limit of your account or QOS",
        "Change `resources` to fit the limit, or submit fewer seeds; `sacctmgr show qos` lists the limits.",
        r"error: (QOS|Assoc)(Max|Min|Grp)\w{1,60}$|Job violates accounting/QOS policy",
    ),
    *_rules(
        "bad-partition",
        "the partition does not exist, or is closed to you",
        "Set `resources.partition` to one that `sinfo -s` lists, or leave it out where there is a default.",
        r"Invalid partition name specified|No partition specified or system default partition",
        r"User's group not permitted to use this partition|Required partition not available",
    ),
    *_rules(
        "bad-gpu",
        "the cluster has no such GPU",
        "Set `resources.gpu` to a name that `sinfo -o %G` lists.",
        r"Invalid generic resource \(gres\) specification",
        r"Invalid Trackable RESource \(TRES\) specification|Invalid GRES specification",
    ),
    *_rules(
        "no-such-node",
        "no node has that much memory, that many cores and that GPU together",
        "Compare `resources.mem`, `resources.cpus` and `resources.gpu` with `sinfo -o '%P %m %c %G'`.",
        r"Requested node configuration is not available",
        r"Memory required by task is not available|More processors requested than permitted",
    ),
    *_rules(
        "array-too-large",
        "the array has more tasks, or a higher index, than the cluster allows",
        "Submit fewer seeds at a time; `scontrol show config` gives MaxArraySize.",
        r"Invalid job array specification",
    ),
    *_rules(
        "memory-options",
        "memory is asked for in two ways that exclude each other",
        "Keep only `resources.mem`: remove --mem-per-cpu and --mem-per-gpu, also from the environment.",
        r"--mem-per-gpu are mutually exclusive|SLURM_MEM_PER_NODE are mutually exclusive",
    ),
    *_rules(
        "dependency-refused",
        "Slurm no longer knows a job that this one was to wait for",
        "Run the same `hpcjobs submit` command again.",
        r"Job dependency problem",
    ),
    *_rules(
        "controller-timeout",
        "Slurm's controller did not answer in time; it may have taken the job all the same",
        "Run the same `hpcjobs submit` command later. It finds the job if it exists, and repeats nothing.",
        r"Socket timed out on send/recv operation",
    ),
    *_rules(
        "controller-down",
        "Slurm's controller cannot be reached",
        "Run the same `hpcjobs submit` command when `sinfo` answers again.",
        r"Unable to contact slurm controller",
    ),
    *_rules(
        "queue-full",
        "the cluster's queue is full",
        "Run the same `hpcjobs submit` command later.",
        r"submission failed: (Resource temporarily unavailable|Unable to create job record)",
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
        "hang",
        "it gave no output and no heartbeat for too long, so the watchdog ended it",
        "Look in `hpcjobs logs` for where it stood. If it was only quiet, raise `watchdog`. Then: {retry}",
    ),
    Cause(
        "missing-output",
        "the command exited 0 but did not write one of its outputs",
        "Make the command write it, or correct `outputs` or `result`. Then: {retry}",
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
        "the result file is not valid JSON",
        "Make the command write whole JSON to the `result` file, then: {retry}",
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
        "With a container, run `hpcjobs container build`. If the policy was trained on unlit frames, set "
        "`container.render: software-unlit`. Then: {submit}",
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
    cause.name: cause for cause in (*(rule.cause for rule in (*PROGRAM, *STEPD, *SBATCH)), *_FROM_RECORDS)
}
