"""Failures of what a job runs in: its container, modules, conda environment and shell."""

from hpcjobs.causes.rules import rules

COMMAND_NOT_FOUND = r": command not found$"

RULES = (
    *rules(
        "container-bind",
        "a folder to be shown in the container could not be mounted",
        "Create it, or take it out of `container.binds`; it must exist on the compute node. Then: {retry}",
        r"^FATAL: .{0,1000}mount source .{1,500} doesn't exist",
        host_fix="Create it, or take it out of the command's --bind; it must exist on the compute node. "
        "Then: {retry}",
    ),
    *rules(
        "container-overlay",
        "the container's overlay is missing, damaged or in use by another job",
        "Check its path. Seeds can share an overlay only when it is read-only (FILE:ro). Then: {retry}",
        r"^FATAL: .{0,200}while loading overlay images",
    ),
    *rules(
        "container-architecture",
        "the image was built for another kind of processor",
        "Build it on the cluster, or for its architecture, and set `container.image`. Then: {retry}",
        r"the image's architecture \(\w{1,20}\) could not run on the host's",
        host_fix="Build the image that the command names on the cluster. Then: {retry}",
    ),
    *rules(
        "container-image",
        "the container's image is missing or unreadable",
        "Check `container.image`. If scratch was purged, build it again (docs/containers.md). Then: {retry}",
        r"^FATAL: .{0,200}could not open image",
        host_fix="Check the path of the image that the command names. Then: {retry}",
    ),
    *rules(
        "glibc-too-old",
        "a library needs a newer C or C++ runtime than the one that the job has",
        "Use a newer `container.image`, or install the packages from inside it; libraries of the host in "
        "`container.native_libs` may be the cause too. Then: {retry}",
        r"version `(GLIBC|GLIBCXX|CXXABI)_[0-9.]{1,12}' not found",
        host_fix="Install the package again on this cluster. For GLIBCXX or CXXABI, add a newer gcc to "
        "`modules`, or put the conda environment's lib first in LD_LIBRARY_PATH. Then: {retry}",
    ),
    *rules(
        "missing-libpython",
        "a package, such as Isaac Gym, needs Python's own shared library and cannot find it",
        "Put the lib folder of the job's Python in LD_LIBRARY_PATH; with conda, that is $CONDA_PREFIX/lib. "
        "Then: {retry}",
        r"libpython3[.0-9m]{1,5}\.so[.0-9]{0,4}: cannot open shared object file",
    ),
    *rules(
        "missing-library",
        "a shared library is missing",
        "Add it to the image or to `container.native_libs`; with no container, to `modules`. Then: {retry}",
        r"(Error[:(]|error while loading).{0,1000}cannot open shared object file: No such file",
        host_fix="Add the module that has it to `modules`, or its folder to LD_LIBRARY_PATH in `env`. "
        "Then: {retry}",
    ),
    *rules(
        "unknown-module",
        "a module does not exist here, or needs another loaded first",
        "`module spider NAME` shows its versions and what they need. Correct `modules`, then: {retry}",
        r"The following module\(s\) are unknown",
        r"Lmod has detected the following error: +These module\(s\)",
        r"Unable to locate a modulefile for",
        lines_after=10,
    ),
    *rules(
        "no-module-command",
        "a module did not load, because the job's shell has no `module` command",
        "Submit from a login shell on the cluster, or put `source /etc/profile` before the first `module`. "
        "Then: {retry}",
        ": (module|ml)" + COMMAND_NOT_FOUND,
    ),
    *rules(
        "no-conda-command",
        "the job's shell cannot find conda; a job does not read ~/.bashrc",
        "Load conda's module first, or `source BASE/etc/profile.d/conda.sh`, where BASE is what "
        "`conda info --base` prints. Then: {retry}",
        ": (conda|mamba|micromamba)" + COMMAND_NOT_FOUND,
    ),
    *rules(
        "conda-not-initialized",
        "`conda activate` ran in a shell that has not loaded conda; a job does not read ~/.bashrc",
        'In `setup`, put first: eval "$(conda shell.bash hook)" (for micromamba: shell hook -s bash). '
        "Then: {retry}",
        r"Run 'conda init' before 'conda activate'",
        r"shell has not been properly configured to use 'conda activate'",
        r"critical libmamba Shell not initialized",
        lines_after=18,
    ),
    *rules(
        "missing-environment",
        "the conda environment or venv to activate does not exist where the job runs",
        "Correct its name or path (`conda env list` shows conda's), or make it on the login node. "
        "Then: {retry}",
        r"Could not find conda environment: ",
        r"EnvironmentLocationNotFound: Not a conda environment",
        r"critical libmamba Cannot activate, prefix does not exist at",
        r"/bin/activate: No such file or directory$",
        lines_after=1,
    ),
    *rules(
        "conda-terms",
        "conda asks whether you accept a channel's terms, and a job cannot answer",
        "Make the environment on the login node, and only activate it in the job. Then: {retry}",
        r"^CondaToSNonInteractiveError: ",
        lines_after=6,
    ),
    *rules(
        "conda-offline",
        "conda could not reach a channel; on many clusters compute nodes have no internet",
        "Make the environment on the login node, and only activate it in the job. Then: {retry}",
        r"^CondaHTTPError: HTTP 000 CONNECTION FAILED",
        lines_after=8,
    ),
    *rules(
        "mkl-threading",
        "conda's MKL and the OpenMP library of another package exclude each other",
        "Set MKL_THREADING_LAYER=GNU in `env`. Then: {retry}",
        r"^Error: mkl-service .{0,40}MKL_THREADING_LAYER=INTEL is incompatible with",
    ),
    *rules(
        "unset-variable",
        "the shell met a variable that is not set, which `set -u` makes an error",
        "If the line is in an activation script, activate with `venv` or `conda`, or in `setup` between "
        "`set +u` and `set -u`. Otherwise set the variable in `env`. Then: {submit}",
        r": line [0-9]+: \S{1,200}: unbound variable$",
    ),
    *rules(
        "command-not-found",
        "the command does not exist where the job runs",
        "Check its spelling, and `modules`, `setup` or `container.python`. Then: {retry}",
        COMMAND_NOT_FOUND,
        r"^FATAL: .{0,500}executable file not found in \$PATH",
        r"error: execve\(\): .{1,500}: No such file or directory$",
        host_fix="Check its spelling, and `modules`, `venv`, `conda` or `setup`. Then: {retry}",
    ),
)

# A script without `set -e` goes on after these, and fails later for lack of what they were to provide.
SETUP_FAILURES = (
    "unknown-module",
    "no-module-command",
    "no-conda-command",
    "conda-not-initialized",
    "missing-environment",
)
AFTER_FAILED_SETUP = ("missing-python-module", "missing-library", "command-not-found", "glibc-too-old")
