"""Failures that any program can have: with files, the network, checkpoints and imports."""

from hpcjobs.causes.rules import rules

RULES = (
    *rules(
        "disk-full",
        "the disk is full, or your quota of space or of files is used up",
        "Free some space (`hpcjobs clean JOB` keeps its results), then: {retry}",
        r"Disk quota exceeded",
        r"No space left on device",
    ),
    *rules(
        "read-only",
        "the program wrote to a place that is read-only, as a container's image is",
        "Point it at {{ out }} or $HPCJOBS_TMP. A package that builds itself on first import, as mujoco-py "
        "does, must be installed outside the image, or imported once while the image is built. Then: {retry}",
        r"Read-only file system",
        host_fix="Point it at {{ out }} or $HPCJOBS_TMP. Some clusters let jobs only read your home, so move "
        "caches to scratch too (XDG_CACHE_HOME in `env`). Then: {retry}",
    ),
    *rules(
        "no-file-locks",
        "the file system does not support file locks",
        "Move what the log names to one that does, such as the node's own disk (UV_CACHE_DIR for uv, HF_HOME "
        "for Hugging Face). For HDF5, set HDF5_USE_FILE_LOCKING to 'FALSE' in `env`. Then: {retry}",
        r"(Could not|[Ff]ailed to) acquire lock.{0,1000}\(os error 3[78]\)",
        r"NotImplementedError: FileSystem does not appear to support flock",
        r"unable to lock file, errno = 3[78]\b",
        r"\[Errno 37\] No locks available",
    ),
    *rules(
        "socket-path-too-long",
        "a socket's path may have 107 bytes at most, and TMPDIR is too long for that",
        "Start the command with `export TMPDIR=$HPCJOBS_TMP`, or leave TMPDIR alone. Then: {submit}",
        r"AF_UNIX path (too long|length cannot exceed)",
    ),
    *rules(
        "invalid-std",
        "the policy's standard deviation became NaN or negative",
        "Check observations and rewards for NaN, lower the learning rate, or learn the logarithm of the "
        "deviation. Then submit it again.",
        r"normal expects all elements of std >= 0",
    ),
    *rules(
        "checkpoint-not-written",
        "torch.save could not write the whole file",
        "Check the free space and your quota (`hpcjobs clean JOB` keeps its results), then: {retry}",
        r"PytorchStreamWriter failed writing",
        r"inline_container\.cc:[0-9]+\] \. unexpected pos",
    ),
    *rules(
        "ca-bundle",
        "TLS certificates could not be checked: the bundle is missing or lacks the issuer",
        "Set `container.ca_bundle` to the site's bundle; with no container, set SSL_CERT_FILE and "
        "REQUESTS_CA_BUNDLE in `env`. Then: {retry}",
        r"Could not find a suitable TLS CA certificate bundle",
        r"certificate verify failed: (unable to get local issuer|self.signed certificate)",
        r"error setting certificate file: ",
        host_fix="Set SSL_CERT_FILE and REQUESTS_CA_BUNDLE in `env` to the site's bundle. Then: {retry}",
    ),
    *rules(
        "no-internet",
        "the node could not reach a host; on many clusters compute nodes have no internet",
        "Download on the login node first, and switch libraries to offline in `env` (HF_HUB_OFFLINE=1, "
        "WANDB_MODE=offline). Then: {retry}",
        r"Temporary failure in name resolution|Name or service not known",
        r"Network is unreachable",
        r"Could not resolve host: ",
        r"Connection to \S{1,255} timed out\. \(connect timeout",
    ),
    *rules(
        "weights-only",
        "torch.load refuses a checkpoint that holds more than tensors, as it does from torch 2.6",
        "Allow the class with torch.serialization.add_safe_globals or, if you trust the file, load it with "
        "weights_only=False. Then: {retry}",
        r"UnpicklingError: Weights only load failed",
    ),
    *rules(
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
    *rules(
        "nan-loss",
        "the training diverged: its loss or its outputs became NaN or infinite",
        "Check the data for NaN, or submit it with a lower learning rate. A built-in trainer's log names the "
        "last good checkpoint.",
        r"^error: (the loss|an action) is NaN or infinite ",
        r"RuntimeError: Function '\w{1,80}' returned nan values in its",
        r"^ValueError: Expected parameter \w{1,30} .{0,300}found invalid values: .{0,1000}\bnan\b",
        r"^FloatingPointError: invalid value \(nan\) encountered in",
        r"InvalidArgumentError: .{0,500}Tensor had (NaN|Inf)",
        r"probability tensor contains either `inf`, `nan`",
    ),
    *rules(
        "version-mismatch",
        "a package was built for another version of NumPy, jaxlib, protobuf or torch than the job has",
        "On the login node, install the packages that the log names for the job's Python, all in one "
        "command so that their versions fit. Then: {retry}",
        r"ValueError: numpy\.dtype size changed|ImportError: numpy\.(_?core\.)?multiarray failed to import",
        r"RuntimeError: jaxlib (is version \S{1,30}, but|version \S{1,30} is newer than)",
        r"TypeError: Descriptors can ?not be created directly",
        r"(Import|OS)Error: .{0,500}undefined symbol: _ZNK?[0-9](c10|at|torch)",
        r"RuntimeError: operator torchvision::nms does not exist",
    ),
    *rules(
        "extension-build",
        "torch could not compile an extension, such as Isaac Gym's gymtorch",
        "It needs ninja, a C++ compiler and, for CUDA code, CUDA_HOME; `hpcjobs logs` has the compiler's "
        "words. Give the job what it lacks, then: {retry}",
        r"RuntimeError: (Error building extension '|Ninja is required to load)",
        r"OSError: CUDA_HOME environment variable is not set",
        r"^ninja: build stopped: subcommand failed",
    ),
    *rules(
        "bad-arguments",
        "the program refused its arguments",
        "Correct the job's command or its parameters. Then submit it again.",
        r"^\S{1,200}( \S{1,60})?: error: (unrecognized arguments|the following arguments|argument )",
        r"^FATAL Flags parsing error: ",
        lines_after=1,
    ),
    *rules(
        "missing-python-module",
        "the job's Python lacks a module",
        "Install it, on the login node, for the Python that the job uses (`container.python`, or the one "
        "that `setup` activates). Then: {retry}",
        r"ModuleNotFoundError: No module named",
        r"python[0-9.]{0,5}: No module named",
        r"checkout: pip install '\.\[[a-z,]{1,50}\]'",
        r"^ModuleNotFoundError\(.No module named",
        host_fix="Install it, on the login node, for the Python that the job uses (that of `venv` or "
        "`conda`, or the one that `setup` activates). Then: {retry}",
    ),
)
