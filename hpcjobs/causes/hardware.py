"""Failures of GPUs, of memory, and of what processes on a node share."""

from hpcjobs.causes.rules import rules

_BAD_NODE = "{retry} may get another node. Tell the cluster's support which node it was."
# Isaac's PhysX reports that it is out of memory and carries on, until something else breaks.
_SIMULATOR_GPU_FULL = (
    r"PxgCudaDeviceMemoryAllocator fail(ed)? to allocate memory|Gym cuda error: out of memory"
    r"|\[Error\] .{0,200}(cudaErrorMemoryAllocation|ERROR_OUT_OF_DEVICE_MEMORY)"
)
_SIMULATOR_ENDED = r"Segmentation fault|illegal memory access|Failed to create simulation view backend"

# What the other processes say when one is killed for memory.
AFTER_KILL = ("worker-killed", "worker-died", "nccl-timeout")

RULES = (
    *rules(
        "gpu-out-of-memory",
        "the GPU ran out of memory",
        "Use a smaller batch, fewer environments or a larger GPU: {retry} --gpu NAME (--mem is no help). "
        "JAX and TensorFlow take most of a GPU at once; where they share one, set "
        "XLA_PYTHON_CLIENT_PREALLOCATE=false or TF_FORCE_GPU_ALLOW_GROWTH=true in `env`.",
        r"CUDA out of memory\. Tried to allocate",
        r"CUDA error: out of memory",
        r"(RESOURCE_EXHAUSTED|Resource exhausted): Out of memory while trying to allocate",
        r"Error: RESOURCE_EXHAUSTED: .{0,300}(CUDA_ERROR_OUT_OF_MEMORY|Failed to allocate request for)",
        r"device:GPU:[0-9]+ in order to run \w{1,60}: Dst tensor is not initialized",
        r"CUBLAS_STATUS_ALLOC_FAILED when calling",
        (_SIMULATOR_GPU_FULL, _SIMULATOR_ENDED),
        r"OOM when allocating tensor with shape.{0,300}device:GPU",
    ),
    *rules(
        "gpu-allocator",
        "torch's GPU allocator failed while asking NVML; on a MIG slice, that is how full memory shows",
        "Use a smaller batch, or a larger slice: {retry} --gpu NAME",
        r"NVML_SUCCESS == r INTERNAL ASSERT FAILED.{0,200}CUDACachingAllocator",
    ),
    *rules(
        "cpu-only-torch",
        "this build of torch has no CUDA",
        "Install a CUDA build of torch for the job's Python. Then: {retry}. Or submit it again for the CPU, "
        "which for a built-in job is device=cpu.",
        r"Torch not compiled with CUDA enabled",
        r"torch \S{1,30}\+cpu sees 0 CUDA devices",
    ),
    *rules(
        "gpu-unusable",
        "Slurm gave the job a GPU, but torch cannot use it",
        "The log has torch's reason. Install a torch that fits the node's driver (nvidia-smi in a job shows "
        "its CUDA version), and see that nothing changes CUDA_VISIBLE_DEVICES. Then: {retry}. To run on the "
        "CPU, submit with device=cpu.",
        r"^error: Slurm gave this job a GPU, but torch ",
    ),
    *rules(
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
        r"Error: Unable to initialize backend 'cuda': FAILED_PRECONDITION: No visible GPU devices",
    ),
    *rules(
        "old-gpu-driver",
        "the node's NVIDIA driver is older than this CUDA build needs",
        "Install a torch built for an older CUDA (nvidia-smi on a node shows the newest that works), or name "
        "an older `container.image`. Then: {retry}",
        r"The NVIDIA driver on your system is too old",
        r"CUDA driver version is insufficient for CUDA runtime version",
        host_fix="Install a torch or JAX built for an older CUDA (nvidia-smi in a job shows the newest that "
        "works). Then: {retry}",
    ),
    *rules(
        "nvml-mismatch",
        "the NVIDIA libraries do not match the node's driver",
        "Take any copy of the driver's libraries out of `container.native_libs` and LD_LIBRARY_PATH. If "
        f"there is none, the node is at fault: {_BAD_NODE}",
        r"Driver/library version mismatch",
        r"RM has detected an NVML/RM version mismatch",
        host_fix="Take any copy of the driver's libraries out of `modules` and LD_LIBRARY_PATH. If there is "
        f"none, the node is at fault: {_BAD_NODE}",
    ),
    *rules(
        "gpu-ecc", "the GPU's memory has a hardware fault", _BAD_NODE, r"uncorrectable ECC error encountered"
    ),
    *rules(
        "gpu-architecture",
        "the CUDA code was not built for this kind of GPU",
        "Install a torch, and extensions, built for this GPU, or take another kind: {retry} --gpu NAME",
        r"no kernel image is available for execution",
        r"nvrtc: error: invalid value for --gpu-architecture",
    ),
    *rules(
        "nccl-timeout",
        "one rank waited too long for the others in an NCCL operation",
        "Look in the log for a rank that failed or fell behind; NCCL_DEBUG=INFO in `env` says more. "
        "Then: {retry}",
        r"Watchdog caught collective operation timeout",
        lines_after=4,
    ),
    *rules(
        "port-in-use",
        "another process on the node holds the port",
        "Seeds may share a node, so let each pick a free port (torchrun --standalone). Then: {retry}",
        r"[Aa]ddress already in use",
    ),
    *rules(
        "shared-memory",
        "the data loader's workers ran out of shared memory",
        "Use fewer workers or a smaller batch. /dev/shm counts as the job's memory: {retry} --mem SIZE",
        r"workers are out of shared memory",
        r"insufficient shared memory \(shm\)",
        r"unable to (write to file|allocate shared memory\(shm\) for file) </torch_",
        (r"insufficient shared memory \(shm\)", r"DataLoader worker .{1,200} exited unexpectedly"),
    ),
    *rules(
        "allocation-refused",
        "the program asked for more memory than the system would give",
        "If the size in the log is what you meant: {retry} --mem SIZE",
        r"^MemoryError\b",
        r"DefaultCPUAllocator: can't allocate memory",
        r"ArrayMemoryError: Unable to allocate",
        r"OOM when allocating tensor with shape.{0,300}device:CPU",
        r"RESOURCE_EXHAUSTED: Out of memory allocating [0-9]+ bytes",
    ),
    *rules(
        "jax-no-gpu",
        "JAX cannot use a GPU: the job has none, or JAX lacks CUDA support that fits it",
        'Set `resources.gpu`. On the login node, for the job\'s Python: pip install "jax[cuda12]". '
        "Then: {retry}",
        # Without "Error:", JAX is only listing the backends that it tried.
        r"Error: (Unable to initialize backend 'cuda'|Backend 'cuda' failed to initialize)",
        r"Unknown backend: 'gpu' requested, but no platforms",
        (r"^ +assert _default_backend is not None", r"^AssertionError$"),
    ),
    *rules(
        "cuda-library-failed",
        "cuDNN or cuSolver failed: the job may have the wrong version of it, or the GPU is full",
        "Take other copies of CUDA and cuDNN out of `modules` and LD_LIBRARY_PATH. If processes share the "
        "GPU, set XLA_PYTHON_CLIENT_PREALLOCATE=false or TF_FORCE_GPU_ALLOW_GROWTH=true in `env`. "
        "Then: {retry}",
        r"DNN library initialization failed|DNN library is not found",
        r"Failed to get convolution algorithm\. This is probably because cuDNN",
        r"cuDNN error: CUDNN_STATUS_NOT_INITIALIZED|cuDNN version incompatibility",
        r"RuntimeError: UNKNOWN: CUDNN_STATUS_EXECUTION_FAILED",
        r"solverDnCreate\(&handle\) failed|INTERNAL: cuSolver internal error",
    ),
    *rules(
        "old-cuda-tools",
        "XLA found a ptxas or nvlink that is older than it needs",
        "Take the older CUDA out of `modules` and PATH, or load a newer one. Then: {retry}",
        r"RuntimeError: .{0,300}(ptxas too old|nvlink fatal .{0,500}newer than toolkit)",
    ),
    *rules(
        "cuda-assert",
        "a check in a CUDA kernel failed, most often for an index that is out of range",
        "Set CUDA_LAUNCH_BLOCKING=1 in `env`, so that the traceback shows the right line. Then: {retry}",
        r"CUDA error: device-side assert triggered",
    ),
    *rules(
        "missing-libdevice",
        "XLA cannot find CUDA's libdevice, which it needs to compile for the GPU",
        "In `env`, set XLA_FLAGS to --xla_gpu_cuda_data_dir=FOLDER, the CUDA folder that holds "
        "nvvm/libdevice. Then: {retry}",
        r"libdevice not found at ",
        (r"libdevice not found at ", r"JIT compilation failed"),
    ),
    *rules(
        "worker-killed",
        "a worker of the data loader was killed, most often for lack of memory",
        "Use fewer workers, or: {retry} --mem MORE",
        r"DataLoader worker \(pid [0-9]+\) is killed by signal: Killed",
    ),
    *rules(
        "worker-died",
        "a worker process ended without an error of its own, as when it is killed for lack of memory",
        "`hpcjobs logs` may show a crash. If not, use fewer workers, or: {retry} --mem MORE",
        r"DataLoader worker \(pid\(s\) [0-9, ]{1,200}\) exited unexpectedly",
        (r"resource_sharer\.py.{0,30} in get_connection", r"^(Connection\w{1,10}|FileNotFound|EOF)Error"),
        is_vague=True,
    ),
    *rules(
        "cpu-binding",
        "srun was given a CPU binding that does not fit, often that of the job from which this one was sent",
        "Put `unset SLURM_CPU_BIND SLURM_CPU_BIND_LIST SLURM_CPU_BIND_TYPE` in `setup`, or give srun "
        "--cpu-bind=none. Then: {retry}",
        r"^srun: error: CPU binding outside of job step allocation",
    ),
)
