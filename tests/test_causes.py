"""Each rule against a message of the program that prints it, and logs that must not be given a cause."""

import random
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest

from hpcjobs.causes import (
    Diagnosis,
    diagnose,
    diagnose_hang,
    diagnose_sbatch,
    diagnose_slurmstepd,
    find_cause,
    last_error,
    log_excerpt,
    table,
)
from hpcjobs.causes.rules import Rule

HEADER = "Traceback (most recent call last):"
SITE = "/env/lib/python3.11/site-packages"


def raised(exception: str, *frames: str) -> str:
    first = '  File "/project/train.py", line 9, in <module>\n    main()'
    return "\n".join([HEADER, first, *frames, exception, ""])


def name(finding: Diagnosis | None) -> str | None:
    return finding.cause.name if finding else None


GPU_FULL = (
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity"
)
CUDA_ADVICE = """
CUDA kernel errors might be asynchronously reported at some other API call, so the stacktrace below might be
For debugging consider passing CUDA_LAUNCH_BLOCKING=1
Compile with `TORCH_USE_CUDA_DSA` to enable device-side assertions.
"""
PHYSX = "[2025-03-06 18:26:36.049] [SAPIEN] [critical] "
OVERFLOW = (
    PHYSX + "Contact buffer overflow detected, please increase its size to at least 8649690 in the scene\n"
)
NO_NAME = "[Errno -3] Temporary failure in name resolution"
SAPIEN_WARNINGS = f"""\
{SITE}/sapien/_vulkan_tricks.py:21: UserWarning: Failed to find system libvulkan. Fallback to SAPIEN builtin
  warn("Failed to find system libvulkan. Fallback to SAPIEN builtin libvulkan.")
{SITE}/sapien/_vulkan_tricks.py:37: UserWarning: Failed to find Vulkan ICD file. This is probably due to an
  warn(
[2026-12-25 06:05:10.584] [svulkan2] [error] Your GPU driver does not support Vulkan. You may not use the
"""
TORCHRUN = """\
W0101 10:00:00.000000 7 torch/distributed/elastic/multiprocessing/api.py:897] Sending process 9 closing signal
E0101 10:00:01.000000 7 torch/distributed/elastic/multiprocessing/api.py:869] failed (exitcode: 1) local_rank
""" + raised("""\
torch.distributed.elastic.multiprocessing.errors.ChildFailedError:
============================================================
train.py FAILED
------------------------------------------------------------
Failures:
  <NO_OTHER_FAILURES>
------------------------------------------------------------
Root Cause (first observed failure):
[0]:
  exitcode  : 1 (pid: 8)
  error_file: <N/A>
============================================================""")

XLA, TF = "jax.errors.JaxRuntimeError: ", "tensorflow.python.framework.errors_impl."
TF_GPU_FULL = "OOM when allocating tensor with shape[8,8] and type float on /task:0/device:GPU:0 by allocator"
JAX_FOOTER = "-" * 20 + "\nFor simplicity, JAX has removed its internal frames from the traceback of the\n"
HYDRA_FOOTER = "\n\nSet the environment variable HYDRA_FULL_ERROR=1 for a complete stack trace.\n"
RAISED_FROM = "\nThe above exception was the direct cause of the following exception:\n\n"
PIPE_FRAME = '  File "/usr/lib/python3.11/multiprocessing/connection.py", line 399, in _recv'
BAD_LOC = "ValueError: Expected parameter loc (Tensor of shape (2, 2)) of Normal, but found invalid values:"
CRASH = "job.sh: line 3: 99 Segmentation fault      (core dumped) python train.py\n"
KIT = "2025-05-02 12:08:46 [37,647ms] "
KIT_EXIT = (
    f"[11.896s] Simulation App Shutting Down\n{KIT}[Warning] [carb] Recursive unloadAllPlugins() detected!\n"
)
PHYSX_GPU_FULL = "PxgCudaDeviceMemoryAllocator fail to allocate memory 71303168 bytes!! Result = 2\n"
NO_ISAAC_DEVICE = (
    f"{KIT}[Error] [gpu.foundation.plugin] No device could be created. Some known system issues:\n"
)
NO_RENDERER = (
    "[2026-01-02 03:04:05.006] [svulkan2] [error] Failed to create renderer with error: vk::createIn\n"
)

# What these libraries print as they start, in runs that then go well.
HARMLESS = {
    "sapien": SAPIEN_WARNINGS,
    "sapien without a renderer": NO_RENDERER,
    "tensorflow": """\
2025-01-02 03:04:05.100000: I tensorflow/core/util/port.cc:153] oneDNN custom operations are on.
E0000 00:00:1735787045.100000 7 cuda_dnn.cc:8310] Unable to register cuDNN factory: Attempting to register
2025-01-02 03:04:05.100000: E tensorflow/stream_executor/cuda/cuda_driver.cc:271] failed call to cuInit: \
CUDA_ERROR_NO_DEVICE: no CUDA-capable device is detected
2025-01-02 03:04:05.100000: W tensorflow/stream_executor/platform/default/dso_loader.cc:64] Could not load \
dynamic library 'libcuda.so'; dlerror: libcuda.so: cannot open shared object file: No such file or directory
""",
    "tensorflow without a bucket": """\
2025-01-02 03:04:05.100000: W tsl/platform/cloud/google_auth_provider.cc:184] All attempts \
to get a Google authentication bearer token failed, error details: Could not resolve host: metadata
""",
    "xla's allocator": """\
W0102 03:04:05.100000 7 bfc_allocator.cc:501] Allocator (GPU_0_bfc) ran out of memory trying to allocate 2GiB
E0102 03:04:05.100000 7 cuda_executor.cc:1] failed to allocate 9GiB from device: CUDA_ERROR_OUT_OF_MEMORY: out
""",
    "jax": "INFO:jax._src.xla_bridge:Unable to initialize backend 'tpu': INTERNAL: Failed to open libtpu.so: "
    "libtpu.so: cannot open shared object file: No such file or directory\n",
    "jax with a bare log format": "Unable to initialize backend 'cuda': module has no attribute 'Gpu'\n"
    "Unable to initialize backend 'tpu': libtpu.so: cannot open shared object file: No such file\n",
    "jax's plugin": "ERROR:2025-01-02 03:04:05,100:jax._src.xla_bridge:487: Jax plugin configuration error: "
    "Exception when calling jax_plugins.xla_cuda12.initialize()\n"
    + raised("OSError: libcudnn.so.9: cannot open shared object file: No such file or directory"),
    "wandb": "wandb: Network error (ConnectionError), entering retry loop.\n"
    "\x1b[34mwandb\x1b[0m: ERROR Error while calling W&B API: Temporary failure in name resolution\n",
    "glfw": "glfw/__init__.py:921: GLFWError: (65550) b'X11: The DISPLAY environment variable is missing'"
    "\n  warnings.warn(message, GLFWError)\n",
    "d4rl": "Warning: Mujoco-based envs failed to import. Set the environment variable"
    " to suppress this message.\nlibglew.so: cannot open shared object file: No such file or directory\n",
    "isaac sim": NO_ISAAC_DEVICE + "[10.709s] app ready\n",
    "isaac gym": "Error: FBX library failed to load - importing FBX data will not succeed."
    " Message: No module named 'fbx'\n",
    "the hub's retry": f"'(MaxRetryError({NO_NAME}))' thrown while requesting HEAD https://a.org/config.json\n",
    "torchvision": f"{SITE}/torchvision/io/image.py:13: UserWarning: Failed to load image Python extension: "
    "'libjpeg.so.9: cannot open shared object file: No such file or directory'\n  warn(\n",
    "ld.so": "ERROR: ld.so: 'a.so' from LD_PRELOAD cannot be preloaded (cannot open shared object file)\n",
}

# Long messages are cut short, and paths and numbers are made up.
PROGRAM = {
    "server-hang": ["error: the policy server openpi://127.0.0.1:8000 gave no answer in 300 s\n"],
    "server-lost": [
        "error: lost the policy server vla-eval://gpu3:8000: no close frame received or sent\n"
        "[server] ConnectionResetError: [Errno 104] Connection reset by peer\n"
    ],
    "server-error": ["error: the policy server openpi://gpu3:8000 reported an error: KeyError: 'prompt'\n"],
    "physx-buffers": [
        OVERFLOW,
        PHYSX
        + "the application need to increase the PxgDynamicsMemoryConfig::foundLostPairsCapacity parameter",
        PHYSX
        + "PxgPinnedHostLinearMemoryAllocator: overflowing initial allocation size, increase capacity to",
        OVERFLOW + raised("RuntimeError: CUDA error: an illegal memory access was encountered" + CUDA_ADVICE),
    ],
    "physx-download": [
        raised(
            "requests.exceptions.ConnectionError: HTTPSConnectionPool(host='github.com', port=443): Max "
            f"retries exceeded (Failed to resolve 'github.com' ({NO_NAME}))",
            f'  File "{SITE}/sapien/physx/__init__.py", line 53, in enable_gpu\n    res = requests.get(url)',
        ),
        "error: --sim-backend physx_cuda needs /home/a/.sapien/physx/105/libPhysXGpu_64.so. Fetch it on the "
        "login node: python",
    ],
    "physx-library-damaged": [raised("OSError: /home/a/.sapien/physx/105/libPhysXGpu_64.so: file too short")],
    "missing-assets": [
        "(y|n): "
        + raised(
            "EOFError: EOF when reading a line",
            f'  File "{SITE}/mani_skill/utils/download_asset.py", line 28, in prompt_yes_no',
        ),
        "(y|n): Exiting as assets are not found or downloaded",
        raised(
            "RuntimeError: Partnet Mobility dataset not found. Download it by running "
            "python -m mani_skill.utils.download_asset partnet_mobility_cabinet"
        ),
    ],
    "gpu-out-of-memory": [
        raised(GPU_FULL),
        raised("RuntimeError: CUDA error: out of memory" + CUDA_ADVICE),
        raised("RuntimeError: CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        raised(f"{XLA}RESOURCE_EXHAUSTED: Out of memory while trying to allocate 8 bytes.") + JAX_FOOTER,
        raised(f"{XLA}RESOURCE_EXHAUSTED: Failed to allocate request for 1.00MiB on device ordinal 0"),
        raised(
            f"{TF}ResourceExhaustedError: Graph execution error:\n\nDetected at node a defined at (most "
            f'recent call last):\n  File "a.py", line 1\n\n{TF_GPU_FULL}\n\t [[{{node a}}]]'
        ),
        raised(
            f"{TF}ResourceExhaustedError: 2 root error(s) found.\n  (0) RESOURCE_EXHAUSTED: {TF_GPU_FULL}"
            "\n0 successful operations.\n0 derived errors ignored. [Op:__inference_train_function_1]"
        ),
        raised(
            f"{TF}InternalError: Failed copying input tensor from /device:CPU:0 to /device:GPU:0 in order "
            "to run _EagerConst: Dst tensor is not initialized."
        ),
        PHYSX_GPU_FULL + raised("Exception: Failed to create simulation view backend") + KIT_EXIT,
        "[Error] [carb.gym.plugin] Gym cuda error: out of memory: GymPhysX.cpp: 1718\n" + CRASH,
        raised(GPU_FULL) + KIT_EXIT + CRASH + "There was an error running python\n",
    ],
    "gpu-allocator": [
        raised(
            "RuntimeError: NVML_SUCCESS == r INTERNAL ASSERT FAILED at "
            '"/pytorch/c10/cuda/CUDACachingAllocator.cpp":1016, please report a bug to PyTorch.'
        )
    ],
    "cpu-only-torch": [
        raised("AssertionError: Torch not compiled with CUDA enabled"),
        "error: --device cuda: torch 2.13.0+cpu sees 0 CUDA devices. Ask for a GPU",
    ],
    "gpu-unusable": [
        "error: Slurm gave this job a GPU, but torch 2.13.0+cu130 sees 0 CUDA devices (The NVIDIA driver on "
        "your system is too old (found version 12040)). Mend that, or set device=cpu."
    ],
    "frames-differ": ["error: the frames of base_camera on PushCube-v1 differ from those in demos/a.h5. See"],
    "no-gpu": [
        raised("RuntimeError: No CUDA GPUs are available"),
        raised(
            "RuntimeError: Found no NVIDIA driver on your system. Please check that you have an NVIDIA GPU"
        ),
        raised(
            "RuntimeError: Attempting to deserialize object on a CUDA device but torch.cuda.is_available() "
            "is False."
        ),
        raised('RuntimeError: failed to find device "cuda:0"'),
        raised(
            "RuntimeError: Unable to initialize backend 'cuda': FAILED_PRECONDITION: No visible GPU devices"
        ),
        raised("RuntimeError: failed to find a CUDA device for PhysX GPU"),
        raised("OSError: libcuda.so: cannot open shared object file: No such file or directory"),
        "error: --device cuda: torch 2.13.0 sees 0 CUDA devices. Ask for a GPU",
    ],
    "old-gpu-driver": [
        raised("RuntimeError: The NVIDIA driver on your system is too old (found version 11040)."),
        raised("RuntimeError: CUDA error: CUDA driver version is insufficient for CUDA runtime version"),
    ],
    "nvml-mismatch": [
        "Failed to initialize NVML: Driver/library version mismatch\nNVML library version: 610.43\n",
        raised("pynvml.NVMLError_LibRmVersionMismatch: RM has detected an NVML/RM version mismatch."),
    ],
    "gpu-ecc": [raised("RuntimeError: CUDA error: uncorrectable ECC error encountered" + CUDA_ADVICE)],
    "gpu-architecture": [
        raised(
            "torch.AcceleratorError: CUDA error: no kernel image is available for execution on the device"
        ),
        raised("RuntimeError: nvrtc: error: invalid value for --gpu-architecture (-arch)")
        + "\nnvrtc compilation failed: \n\n"
        + "float f(float a) {\n  return a;\n}\n" * 30,
    ],
    "nccl-timeout": [
        "terminate called after throwing an instance of 'c10::DistBackendError'\n"
        "  what():  [Rank 1] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=1)\n"
        "frame #0: c10::Error::Error(c10::SourceLocation, std::string) + 0x96\n" + TORCHRUN
    ],
    "port-in-use": [
        raised(
            "torch.distributed.DistNetworkError: The server socket has failed to listen on any local network "
            "address. port: 29500, code: -98, name: EADDRINUSE, message: address already in use"
        )
    ],
    "shared-memory": [
        raised(
            "RuntimeError: DataLoader worker (pid 7) is killed by signal: Bus error. It is possible that "
            "dataloader's workers are out of shared memory. Please try to raise your shared memory limit."
        )
        + "\nThe above exception was the direct cause of the following exception:\n\n"
        + raised("RuntimeError: DataLoader worker (pid(s) 7) exited unexpectedly"),
        "ERROR: Unexpected bus error encountered in worker. This might be caused by insufficient shared "
        "memory (shm).\n\0",
        "ERROR: Unexpected bus error encountered in worker. This might be caused by insufficient shared "
        "memory (shm).\n" + raised("RuntimeError: DataLoader worker (pid(s) 7) exited unexpectedly"),
        raised("RuntimeError: unable to write to file </torch_7_1_0>: No space left on device (28)"),
    ],
    "allocation-refused": [
        raised("MemoryError"),
        raised(
            "RuntimeError: [enforce fail at alloc_cpu.cpp:127] err == 0. DefaultCPUAllocator: can't allocate "
            "memory: you tried to allocate 1125899906842624 bytes."
        ),
        raised(f"{XLA}RESOURCE_EXHAUSTED: Out of memory allocating 140737488355328 bytes.") + JAX_FOOTER,
        raised(f"{TF}ResourceExhaustedError: {TF_GPU_FULL.replace('GPU', 'CPU')}"),
        raised("numpy._core._exceptions._ArrayMemoryError: Unable to allocate 2.00 PiB for an array"),
    ],
    "vulkan-device-rejected": [raised('RuntimeError: Failed to find a supported physical device "cpu"')],
    "no-vulkan": [
        SAPIEN_WARNINGS + raised("RuntimeError: vk::createInstanceUnique: ErrorIncompatibleDriver"),
        raised("RuntimeError: failed to find a rendering device"),
        NO_RENDERER + CRASH,
        'error: a video needs a renderer, but Vulkan has no usable "cpu" device',
    ],
    "container-bind": [
        "WARNING: skipping mount of /no: stat /no: no such file or directory\n"
        "FATAL:   container creation failed: mount hook function failure: mount /no->/no error: while "
        "mounting /no: mount source /no doesn't exist\nINFO:    Cleaning up image...\n"
    ],
    "container-overlay": [
        "FATAL:   while loading overlay images: failed to open overlay image a: image format not recognized"
    ],
    "container-architecture": [
        "FATAL:   While checking container encryption: could not open image /a.sif: the image's architecture "
        "(arm64) could not run on the host's (amd64)"
    ],
    "container-image": [
        "FATAL:   While checking container encryption: could not open image /a.sif: failed to retrieve path "
        "for /a.sif: lstat /a.sif: no such file or directory"
    ],
    "glibc-too-old": [
        raised("ImportError: /lib64/libc.so.6: version `GLIBC_2.34' not found (required by a.so)")
    ],
    "missing-library": [
        raised("ImportError: libGL.so.1: cannot open shared object file: No such file or directory")
    ],
    "unknown-module": [
        'Lmod has detected the following error: The following module(s) are unknown:\n"nosuch/1.0"\n\n'
        'Please check the spelling or version number. Also try "module spider ..."\n'
        "It is also possible your cache file is out-of-date; it may help to try:\n"
        '  $ module --ignore_cache load "nosuch/1.0"\n\n'
        "Also make sure that all modulefiles written in TCL start with the string\n#%Module\n\n",
        "Lmod has detected the following error: These module(s) or extension(s) exist\n"
        'but cannot be loaded as requested: "mpi/1"\n   Try: "module spider mpi/1" to see how to load\n',
        "ERROR: Unable to locate a modulefile for 'gcc'",
    ],
    "conda-not-initialized": [
        "\nCondaError: Run 'conda init' before 'conda activate'\n\n",
        "CommandNotFoundError: Your shell has not been properly configured to use 'conda activate'.\n"
        "To initialize your shell, run\n\n    $ conda init <SHELL_NAME>\n\nCurrently supported shells are:\n"
        "  - bash\n\nSee 'conda init --help' for more information and options.\n",
        "critical libmamba Shell not initialized\n"
        "'micromamba' is running as a subprocess and can't modify the parent shell.\n",
    ],
    "command-not-found": [
        "bash: line 1: pyhton: command not found",
        "slurmstepd: error: execve(): python: No such file or directory\nsrun: error: n1: task 0: Exited",
        'FATAL:   "python": executable file not found in $PATH',
    ],
    "disk-full": [
        raised("OSError: [Errno 122] Disk quota exceeded"),
        "bash: line 1: echo: write error: No space left on device",
    ],
    "checkpoint-not-written": [
        raised("RuntimeError: PytorchStreamWriter failed writing file data/0: file write failed"),
        raised("RuntimeError: basic_ios::clear: iostream error")
        + "\nDuring handling of the above exception, another exception occurred:\n\n"
        + raised("RuntimeError: [enforce fail at inline_container.cc:672] . unexpected pos 704 vs 598"),
    ],
    "ca-bundle": [
        raised("OSError: Could not find a suitable TLS CA certificate bundle, invalid path: /etc/pki/ca.crt"),
        raised(
            "ssl.SSLCertVerificationError: [SSL: CERTIFICATE_VERIFY_FAILED] certificate verify failed: "
            "unable to get local issuer certificate (_ssl.c:992)"
        ),
        "curl: (77) error setting certificate file: /etc/pki/tls/certs/ca-bundle.crt",
    ],
    "no-internet": [
        raised(f"urllib.error.URLError: <urlopen error {NO_NAME}>"),
        raised("OSError: [Errno 101] Network is unreachable"),
        "curl: (6) Could not resolve host: example.org",
        raised("urllib3.exceptions.ConnectTimeoutError: Connection to a.org timed out. (connect timeout=10)"),
    ],
    "weights-only": [
        raised(
            "_pickle.UnpicklingError: Weights only load failed. This file can still be loaded, to do so you "
            "have two options, \x1b[1mdo those steps only if you trust the source\x1b[0m. \n"
            "\tWeightsUnpickler error: Unsupported global: GLOBAL argparse.Namespace was not an\n"
            "\nCheck the documentation of torch.load to learn more about types accepted by default"
        )
    ],
    "truncated-checkpoint": [
        raised(
            "RuntimeError: PytorchStreamReader failed reading zip archive: failed finding central directory."
        ),
        raised("EOFError", f'  File "{SITE}/torch/serialization.py", line 1860, in _legacy_load'),
        raised(
            "OSError: [Errno 22] Invalid argument",
            "    super().__init__(torch._C.PyTorchFileReader(name_or_buffer))",
        ),
        raised("_pickle.UnpicklingError: pickle data was truncated"),
        raised("OSError: Unable to synchronously open file (truncated file: eof = 5000, stored_eof = 82040)"),
        "error: best.pt: truncated, or not a checkpoint of hpcjobs.robot.train. Copy or train it again",
    ],
    "nan-loss": [
        "error: the loss is NaN or infinite in update 3. Lower --lr. The last good checkpoint is out/step_0.",
        "error: the loss is NaN or infinite after 50 steps. Lower --lr.",
        raised("RuntimeError: Function 'SqrtBackward0' returned nan values in its 0th output."),
        raised(f"{BAD_LOC}\ntensor([[0.5, nan],\n        [nan, nan]])"),
        raised("FloatingPointError: invalid value (nan) encountered in log") + JAX_FOOTER,
        raised(f"{TF}InvalidArgumentError: loss : Tensor had NaN values [Op:CheckNumerics]"),
        raised("RuntimeError: probability tensor contains either `inf`, `nan` or element < 0"),
    ],
    "missing-python-module": [
        raised("ModuleNotFoundError: No module named 'torch'"),
        "/env/bin/python: No module named nosuch",
        "error: /env/bin/python has no torch. In hpcjobs' checkout: pip install '.[robot]'",
        "Error in call to target 'a.B':\nModuleNotFoundError(\"No module named 'zarr'\")" + HYDRA_FOOTER,
        raised("ModuleNotFoundError: No module named 'zarr'")
        + RAISED_FROM
        + raised("hydra.errors.InstantiationException: Error locating target 'a.B', set env var"),
    ],
    "jax-no-gpu": [
        raised(
            "RuntimeError: Unable to initialize backend 'cuda': Backend 'cuda' is not in the list of known"
        ),
        raised("RuntimeError: Unknown backend: 'gpu' requested, but no platforms that are instances of gpu"),
        raised("AssertionError", "    assert _default_backend is not None"),
    ],
    "cuda-library-failed": [
        raised(f"{XLA}FAILED_PRECONDITION: DNN library initialization failed. Look at the errors above"),
        raised(
            f"{TF}UnknownError: Failed to get convolution algorithm. This is probably because cuDNN failed"
        ),
        raised("RuntimeError: cuDNN error: CUDNN_STATUS_NOT_INITIALIZED"),
        raised(f"{XLA}INTERNAL: cuSolver internal error"),
        raised(f"{XLA}UNKNOWN: CUDNN_STATUS_EXECUTION_FAILED"),
    ],
    "old-cuda-tools": [raised(f"{XLA}UNIMPLEMENTED: ptxas too old. Falling back to the driver to compile.")],
    "cuda-assert": [raised("RuntimeError: CUDA error: device-side assert triggered" + CUDA_ADVICE)],
    "extension-build": [
        raised("RuntimeError: Ninja is required to load C++ extensions"),
        raised("OSError: CUDA_HOME environment variable is not set. Please set it to your CUDA install"),
        raised("RuntimeError: Error building extension 'gymtorch': [1/2] c++ -MMD")
        + "a.cpp:1: error: no\n" * 30
        + "ninja: build stopped: subcommand failed.",
    ],
    "isaac-python": [raised("RuntimeError: No gym module found for the active version of Python (3.11)")],
    "missing-libdevice": [
        raised(f"{XLA}INTERNAL: libdevice not found at ./libdevice.10.bc"),
        "error: libdevice not found at ./libdevice.10.bc\n"
        + raised(f"{TF}UnknownError: JIT compilation failed."),
    ],
    "worker-killed": [
        raised("RuntimeError: DataLoader worker (pid 7) is killed by signal: Killed. ")
        + RAISED_FROM
        + raised("RuntimeError: DataLoader worker (pid(s) 7) exited unexpectedly")
    ],
    "worker-died": [
        raised("RuntimeError: DataLoader worker (pid(s) 7, 8) exited unexpectedly"),
        raised(
            "ConnectionResetError: [Errno 104] Connection reset by peer",
            '  File "/usr/lib/python3.11/multiprocessing/resource_sharer.py", line 86, in get_connection',
            '  File "/usr/lib/python3.11/multiprocessing/connection.py", line 378, in _recv',
        ),
    ],
    "cpu-binding": [
        "srun: error: CPU binding outside of job step allocation, allocated CPUs are: 0x0F.\n"
        "srun: error: Application launch failed: Unable to satisfy cpu bind request\nsrun: Job step aborted"
    ],
    "no-egl": [
        raised("ImportError: Cannot initialize a headless EGL display."),
        raised("ImportError: Cannot initialize a EGL device display. This likely means that your EGL driver"),
    ],
    "missing-gl-library": [
        raised("AttributeError: 'NoneType' object has no attribute 'eglQueryString'"),
        raised(
            "OpenGL.error.NullFunctionError: Attempt to call an undefined function OSMesaCreateContextExt"
        ),
        raised(
            "ImportError: ('Unable to load EGL library', 'EGL: cannot open shared object file: No such file"
        ),
    ],
    "gl-mismatch": [
        raised("ImportError: Cannot use EGL rendering platform. The PYOPENGL_PLATFORM environment")
    ],
    "no-display": [
        raised("mujoco.FatalError: an OpenGL platform library has not been loaded into this process, this"),
        raised("mujoco.FatalError: gladLoadGL error"),
        raised("mujoco_py.cymj.GlfwError: Failed to initialize GLFW"),
    ],
    "missing-mujoco": [raised("Exception: \nYou appear to be missing MuJoCo.  We expected to find the file")],
    "mujoco-py-path": [
        raised(
            "Exception: \nMissing path to your environment variable. \nCurrent values LD_LIBRARY_PATH=\n"
            "Please add following line to .bashrc:\nexport LD_LIBRARY_PATH=$LD_LIBRARY_PATH:/usr/lib/nvidia"
        )
    ],
    "unstable-simulation": [
        raised(
            "dm_control.rl.control.PhysicsError: Physics state is invalid. Warning(s) raised: mjWARN_BADQACC"
        ),
        raised(
            "mujoco_py.builder.MujocoException: Got MuJoCo Warning: Nan, Inf or huge value in QACC at DOF 0."
        ),
    ],
    "isaac-eula": [
        "Do you accept the EULA? (Yes/No): Unable to bootstrap inner kit kernel: EOF when reading a line"
    ],
    "isaac-import-order": [
        raised("ImportError: PyTorch was imported before isaacgym modules.  Please import")
    ],
    "isaac-not-started": [raised("ModuleNotFoundError: No module named 'omni.kit.usd'")],
    "isaac-assets": [
        raised("RuntimeError: Could not find assets root folder: https://a.org/Assets") + KIT_EXIT,
        raised("FileNotFoundError: USD file not found at path: 'None/Isaac/a.usd'."),
    ],
    "isaac-cameras": [
        raised("RuntimeError: A camera was spawned without the --enable_cameras flag.") + KIT_EXIT
    ],
    "isaac-window": [
        "*** Failed to create viewer",
        "[Error] [carb.gym.plugin] Failed to create Window in CreateGymViewerInternal\n" + CRASH,
    ],
    "isaac-no-device": [NO_ISAAC_DEVICE + CRASH],
    "hub-not-cached": [
        raised("huggingface_hub.errors.LocalEntryNotFoundError: An error happened while trying to locate"),
        raised("huggingface_hub.errors.OfflineModeIsEnabled: Cannot reach https://a.org: offline mode is"),
        raised(
            "OSError: We couldn't connect to 'https://huggingface.co' to load the files, and couldn't find"
        ),
        raised("ConnectionError: Couldn't reach 'lab/demos' on the Hub (ConnectionError)"),
    ],
    "hub-no-access": [
        raised("huggingface_hub.errors.GatedRepoError: 401 Client Error. (Request ID: Root=1)"),
        raised("OSError: You are trying to access a gated repo."),
        raised("OSError: lab/a is not a local folder and is not a valid model identifier listed on"),
        raised(
            "datasets.exceptions.DatasetNotFoundError: Dataset 'lab/a' doesn't exist on the Hub or cannot"
        ),
    ],
    "hub-rate-limit": [raised("huggingface_hub.errors.HfHubHTTPError: 429 Client Error: Too Many Requests")],
    "wandb-unreachable": [
        "wandb: Network error (ConnectTimeout), entering retry loop.\n"
        + raised("wandb.errors.CommError: Run initialization has timed out after 90.0 sec."),
        raised("wandb.errors.UsageError: Error communicating with wandb process"),
    ],
    "wandb-no-key": [
        raised("wandb.errors.errors.UsageError: api_key not configured (no-tty). call wandb.login(key=["),
        raised("wandb.errors.errors.UsageError: No API key configured. Use `wandb login` to log in."),
    ],
    "wandb-service": [
        raised("wandb.sdk.lib.service.service_port_file.ServicePollForTokenError: Failed to read port info"),
        raised("wandb.sdk.service.service.ServiceStartTimeoutError: Timed out waiting for wandb service to"),
    ],
    "hydra-import": ["Error locating target 'a.B', set env var HYDRA_FULL_ERROR=1 to see" + HYDRA_FOOTER],
    "hydra-override": [
        "db appears more than once in the final defaults list" + HYDRA_FOOTER,
        "Could not override 'lr'.\nTo append to your config use +lr=1\nKey 'lr' is not in struct"
        + HYDRA_FOOTER,
        raised("omegaconf.errors.ConfigAttributeError: Key 'lr' is not in struct")
        + RAISED_FROM
        + raised("hydra.errors.ConfigCompositionException: Could not override 'lr'."),
        "Could not append to config. An item is already at 'lr'.\nEither remove + prefix: 'lr=1'"
        + HYDRA_FOOTER,
    ],
    "hydra-syntax": [
        "See https://hydra.cc/docs/1.2/advanced/override_grammar/basic for details" + HYDRA_FOOTER
    ],
    "config-key": [
        raised("omegaconf.errors.ConfigAttributeError: Key 'lr' is not in struct") + HYDRA_FOOTER,
        raised("omegaconf.errors.InterpolationKeyError: Interpolation key 'lr' not found") + HYDRA_FOOTER,
    ],
    "hydra-config": [
        "Cannot find primary config 'a'. Check that it's in your config search path.\n\nConfig search path:",
        "In 'config': Could not find 'db/b'\n\nAvailable options in 'db':\n\ta\nConfig search path:",
    ],
    "hydra-missing-value": [
        raised("omegaconf.errors.MissingMandatoryValue: Missing mandatory value: lr") + HYDRA_FOOTER,
        "You must specify 'db', e.g, db=<OPTION>\nAvailable options:\n\ta" + HYDRA_FOOTER,
    ],
    "missing-ffmpeg": [
        raised("RuntimeError: Could not load libtorchcodec. Likely causes:")
        + "FFmpeg version 7: libavutil.so.59: cannot open shared object file: No such file or directory\n"
        "[end of libtorchcodec loading traceback].",
    ],
    "output-folder-exists": [
        raised("FileExistsError: Output directory /out/train already exists and resume is False."),
        raised("FileExistsError: [Errno 17] File exists: '/out/runs/fit/79d106a6e039/seed_0'"),
    ],
    "missing-libpython": [
        raised("ImportError: libpython3.8.so.1.0: cannot open shared object file: No such file")
    ],
    "no-module-command": ["job.sh: line 4: module: command not found"],
    "no-conda-command": ["job.sh: line 4: conda: command not found"],
    "missing-environment": [
        "EnvironmentNameNotFound: Could not find conda environment: rl\nYou can list all discoverable",
        "EnvironmentLocationNotFound: Not a conda environment: /envs/rl",
        "critical libmamba Cannot activate, prefix does not exist at: '/envs/rl'",
        "job.sh: line 4: .venv/bin/activate: No such file or directory",
    ],
    "conda-terms": ["CondaToSNonInteractiveError: Terms of Service have not been accepted for the following"],
    "conda-offline": [
        "CondaHTTPError: HTTP 000 CONNECTION FAILED for url <https://a.org/repodata.json>\nElapsed: -\n\n"
        "An HTTP error occurred when trying to retrieve this URL.\n"
        "HTTP errors are often intermittent, and a simple retry will get you on your way.\n",
    ],
    "mkl-threading": [
        "Error: mkl-service + Intel(R) MKL: MKL_THREADING_LAYER=INTEL is incompatible with libgomp.so.1"
    ],
    "unset-variable": ["/env/etc/conda/activate.d/mkl.sh: line 1: MKL_INTERFACE_LAYER: unbound variable"],
    "read-only": [raised("OSError: [Errno 30] Read-only file system: b'/usr/lib/mujocopy-buildlock'")],
    "no-file-locks": [
        "error: Could not acquire lock for `uv` at `uv/.lock`: Function not implemented (os error 38)",
        raised("NotImplementedError: FileSystem does not appear to support flock; use SoftFileLock instead"),
        raised("OSError: Unable to open file (unable to lock file, errno = 38, error message = 'Function"),
        raised("OSError: [Errno 37] No locks available"),
    ],
    "socket-path-too-long": [
        "Process SyncManager-1:\n" + raised("OSError: AF_UNIX path too long") + raised("EOFError", PIPE_FRAME)
    ],
    "invalid-std": [raised("RuntimeError: normal expects all elements of std >= 0.0")],
    "version-mismatch": [
        raised("ValueError: numpy.dtype size changed, may indicate binary incompatibility. Expected 96"),
        raised("RuntimeError: jaxlib is version 0.4.1, but this version of jax requires version >= 0.4.30."),
        raised("TypeError: Descriptors cannot be created directly.\nIf this call came from a _pb2.py file"),
        raised("ImportError: /env/flash_attn_2_cuda.so: undefined symbol: _ZN3c104cuda9SetDeviceEi"),
        raised("RuntimeError: operator torchvision::nms does not exist"),
    ],
    "bad-arguments": [
        "usage: a.py [-h]\na.py: error: unrecognized arguments: --lr 1",
        "FATAL Flags parsing error: Unknown command line flag 'lr'\nPass --helpshort or --helpfull",
    ],
}

HANG = {
    "extension-lock": [f'  File "{SITE}/torch/utils/file_baton.py", line 51 in wait'],
    "download-lock": [f'  File "{SITE}/filelock/_api.py", line 344 in acquire'],
    "wandb-waiting": [f'  File "{SITE}/wandb/sdk/wandb_init.py", line 1000 in init'],
}

OLD, NEW = "slurmstepd-n1: error: ", "[2026-06-22T17:02:09.050] error: "
ENDED = "*** JOB 12 ON n1 CANCELLED AT 2026-06-22T17:02:09"
OOM_KILL = "Detected 1 oom_kill event in StepId=12.batch. Some of the step tasks have been OOM Killed."
OLD_OOM_KILL = (
    "Detected 1 oom-kill event(s) in StepId=12.batch. Some of your processes may have been killed by the "
    "cgroup out-of-memory handler."
)
SRUN_OOM = "srun: error: n1: task 0: Out Of Memory"
OVER_LIMIT = "StepId=12.batch exceeded memory limit (220340224 > 104857600), being killed"
STEPD = {
    "cancelled": [f"{ENDED} ***", f"{ENDED} DUE to SIGNAL Terminated ***"],
    "time-limit": [f"{ENDED} DUE TO TIME LIMIT ***"],
    "preempted": [f"{ENDED} DUE TO PREEMPTION ***"],
    "requeued": [f"{ENDED} DUE TO JOB REQUEUE ***"],
    "node-failure": [f"{ENDED} DUE TO NODE FAILURE, SEE SLURMCTLD LOG FOR DETAILS ***"],
    "out-of-memory": [OLD_OOM_KILL, OOM_KILL, OVER_LIMIT, SRUN_OOM],
}

FAILED = "sbatch: error: Batch job submission failed: "
POLICY = "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"
SUBMIT_LIMITS = [
    "AssocMaxSubmitJobLimit",
    "AssocGrpSubmitJobsLimit",
    "QOSMaxSubmitJobPerUserLimit",
    "QOSGrpSubmitJobsLimit",
    "MaxSubmitJobsPerAccount",
]
SBATCH = {
    "submit-limit": [
        *(f"sbatch: error: {limit}\n{FAILED}{POLICY}" for limit in SUBMIT_LIMITS),
        f"sbatch: error: AssocMaxSubmitJobLimit\nallocation failure: {POLICY}",
    ],
    "time-refused": [
        FAILED + "Requested time limit is invalid (missing or exceeds some limit)",
        f"sbatch: error: QOSMaxWallDurationPerJobLimit\n{FAILED}{POLICY}",
    ],
    "bad-account": [
        FAILED + "Invalid account or account/partition combination specified",
        "sbatch: error: You are associated with multiple _cpu allocations...\n"
        f"sbatch: error: Please specify one of the following accounts to submit this job:\n{FAILED}",
    ],
    "bad-qos": [FAILED + "Invalid qos specification"],
    "policy-limit": [f"sbatch: error: QOSMinGRES\n{FAILED}{POLICY}", FAILED + POLICY],
    "bad-partition": [
        FAILED + "Invalid partition name specified",
        FAILED + "User's group not permitted to use this partition",
    ],
    "bad-gpu": [
        FAILED + "Invalid generic resource (gres) specification",
        FAILED + "Invalid Trackable RESource (TRES) specification",
    ],
    "no-such-node": [
        FAILED + "Requested node configuration is not available",
        FAILED + "More processors requested than permitted",
    ],
    "array-too-large": [FAILED + "Invalid job array specification"],
    "memory-options": ["sbatch: fatal: --mem, --mem-per-cpu, and --mem-per-gpu are mutually exclusive."],
    "dependency-refused": [FAILED + "Job dependency problem"],
    "controller-timeout": [FAILED + "Socket timed out on send/recv operation"],
    "controller-down": [FAILED + "Unable to contact slurm controller (connect failure)"],
    "queue-full": [FAILED + "Resource temporarily unavailable"],
}

SUPERVISOR = "[hpcjobs 2026-06-22 17:02:09] "


def cases(samples: dict[str, list[str]]) -> list[object]:
    return [pytest.param(cause, text, id=cause) for cause, texts in samples.items() for text in texts]


@pytest.mark.parametrize(("cause", "log"), cases(PROGRAM))
def test_a_programs_failure_is_named_and_shown(cause: str, log: str) -> None:
    finding = diagnose(f"{SAPIEN_WARNINGS}step 10 loss 0.5\n{log}\n{SUPERVISOR}train seed 0: exited with 1\n")
    assert finding is not None
    assert finding.cause == find_cause(cause)
    assert all(line[:40] in log for line in finding.lines)


@pytest.mark.parametrize("noise", HARMLESS.values(), ids=HARMLESS)
def test_harmless_lines_are_never_blamed_and_hide_nothing(noise: str) -> None:
    assert diagnose(noise) is None
    assert diagnose(noise + raised("KeyError: 'lr'")) is None
    assert name(diagnose(noise + raised(GPU_FULL))) == "gpu-out-of-memory"


@pytest.mark.parametrize(("cause", "frame"), cases(HANG))
def test_what_a_hung_program_waited_for(cause: str, frame: str) -> None:
    dump = "Fatal Python error: Aborted\n\nCurrent thread 0x7f (most recent call first):\n"
    assert name(diagnose_hang(f"{dump}{frame}\n")) == cause
    assert diagnose_hang(dump + '  File "a.py", line 3 in wait\n') is None


@pytest.mark.parametrize(
    "setup", ["unknown-module", "no-module-command", "conda-not-initialized", "missing-environment"]
)
def test_a_failed_setup_is_blamed_for_what_it_was_to_provide(setup: str) -> None:
    missing = raised("ModuleNotFoundError: No module named 'torch'")
    first = PROGRAM[setup][0] + "\n"
    assert name(diagnose(first + missing)) == setup
    assert name(diagnose(first + "bash: line 9: python: command not found")) == setup
    assert name(diagnose(f"{first}step 1\n{missing}")) == "missing-python-module"
    assert name(diagnose(first + raised(GPU_FULL))) == "gpu-out-of-memory"


@pytest.mark.parametrize(("status", "cause"), [(127, "command-not-found"), (1, None)])
def test_a_command_that_is_not_found_counts_only_with_its_status(status: int, cause: str | None) -> None:
    log = f"a.sh: line 4: helper: command not found\n{SUPERVISOR}the command exited with status {status}\n"
    assert name(diagnose(log)) == cause


@pytest.mark.parametrize(
    "report",
    [
        SRUN_OOM,
        "srun: error: gpu[01-02]: tasks 0-3,6: Out Of Memory",
        f"{OLD}{OLD_OOM_KILL}\n{SRUN_OOM}",
        f"{OLD}{OOM_KILL}\n{SRUN_OOM}\nsrun: Terminating StepId=12.0",
        f"0: {NEW}{OOM_KILL}",
        f"{OLD}{OVER_LIMIT}\nsrun: error: n1: task 0: Killed",
    ],
)
def test_a_step_that_is_killed_for_memory(report: str) -> None:
    report += "\n"
    assert name(diagnose_slurmstepd(report)) == "out-of-memory"
    for echo in ("", PROGRAM["worker-killed"][0], TORCHRUN):
        assert name(diagnose(f"step 1\n{echo}{report}")) == "out-of-memory"
    assert name(diagnose(report + TORCHRUN)) == "out-of-memory"
    assert name(diagnose(raised(GPU_FULL) + report)) == "gpu-out-of-memory"
    assert diagnose(report + "step 2\n") is None
    assert diagnose(report + raised("KeyError: 'lr'")) is None


def test_the_last_error_leaves_out_what_differs_between_seeds() -> None:
    frame = '  File "/project/train.py", line 9, in <module>'
    assert last_error(raised("KeyError: 'lr'") + "wandb: View run calm-sea\n") == (frame, "KeyError: 'lr'")
    assert last_error("step 1\ngiving up\nsrun: error: n1: task 0: Exited") == ("giving up",)


@pytest.mark.parametrize("prefix", [OLD, NEW, "slurmstepd: error: ", " 45%|##  | 45/100 [2it/s]" + OLD])
@pytest.mark.parametrize(("cause", "line"), cases(STEPD))
def test_slurmstepds_last_word_in_every_version(cause: str, line: str, prefix: str) -> None:
    assert name(diagnose_slurmstepd(f"step 1\n{prefix}{line}\nsaving\n")) == cause


@pytest.mark.parametrize(("cause", "stderr"), cases(SBATCH))
def test_sbatchs_refusals(cause: str, stderr: str) -> None:
    assert name(diagnose_sbatch(f"Welcome to the cluster\n{stderr}\n")) == cause


@pytest.mark.parametrize(
    ("rules", "samples"),
    [(table.PROGRAM, PROGRAM), (table.HANG, HANG), (table.STEPD, STEPD), (table.SBATCH, SBATCH)],
)
def test_every_rule_has_a_sample(rules: tuple[Rule, ...], samples: dict[str, list[str]]) -> None:
    for rule in rules:
        # `log` joins torch's message to the values below it.
        texts = [text.replace("values:\n", "values: ") for text in samples.get(rule.cause.name, [])]
        assert any(
            re.search(rule.pattern, t, re.M) and re.search(rule.preceded_by, t, re.M) for t in texts
        ), rule


@pytest.mark.parametrize(
    "log",
    [
        "",
        SAPIEN_WARNINGS,
        "a.py:3: FutureWarning: You are using `torch.load` with `weights_only=False` (the current default\n",
        "a.py:3: UserWarning: CUDA initialization: The NVIDIA driver on your system is too old\n",
        f"WARNING: Retrying (Retry(total=4)) after connection broken by 'NewConnectionError({NO_NAME})'\n",
        "ERROR: Network is unreachable, retrying in 5 s\n",
        "No CUDA GPUs are available, using the CPU\n",
        "bash: line 1: nvidia-smi: command not found\nstarting\n",
        "+ grep 'No space left on device' old.log\n",
        raised("KeyError: 'lr'", '    raise RuntimeError("No CUDA GPUs are available")'),
        '│ 12 │ raise RuntimeError("No CUDA GPUs are available") │\n╰────╯\nKeyError: 3\n',
        raised(GPU_FULL) + raised("ValueError: bad shape"),
        raised(GPU_FULL) + "\nDuring handling of the above exception, another exception occurred:\n\n"
        + raised("NameError: name 'half' is not defined"),
        raised(GPU_FULL) + "step 11 loss 0.4\n",
        raised(GPU_FULL) + "fine\n" * 30,
        raised(GPU_FULL) + "2026-01-01 INFO all is well\n" * 30,
        raised(GPU_FULL) + " 45%|##  | 45/100 [2it/s]\r" * 30,
        raised(GPU_FULL) + "error: the config has no key lr\n",
        raised(GPU_FULL) + "job.sh: line 3: 99 Segmentation fault      python train.py\n",
        raised(GPU_FULL) + f"{SUPERVISOR}attempt 2 on n1, resuming\n",
        "Exception in thread Thread-1:\n" + raised("OSError: [Errno 101] Network is unreachable"),
        raised("subprocess.CalledProcessError: Command '['ls']' returned non-zero exit status 2."),
        raised("EOFError: EOF when reading a line"),
        raised("OSError: [Errno 22] Invalid argument"),
        raised("RuntimeError: CUDA error: an illegal memory access was encountered"),
        OVERFLOW + raised("KeyError: 'lr'"),
        raised(f"{BAD_LOC}\ntensor([[-1., -1.]])"),
        raised("FileExistsError: [Errno 17] File exists: '/out/seed_0/videos'"),
        NO_ISAAC_DEVICE + "iteration 5\n" + CRASH,
    ],
)  # fmt: skip
def test_what_did_not_end_the_program_is_no_cause(log: str) -> None:
    assert diagnose(log) is None


@pytest.mark.parametrize(
    "log",
    [
        raised("ModuleNotFoundError: No module named 'apex'") + raised(GPU_FULL),
        raised(GPU_FULL) + "Exception ignored in: <function Env.__del__>\n" + raised("AttributeError: scene"),
        raised(GPU_FULL)
        + "wandb: Synced 5 files\n" * 30
        + "srun: error: n1: task 0: Exited with exit code 1",
        " 45%|##  | 45/100 [2it/s]" + raised(GPU_FULL) + "\r 45%|##  | 45/100 [2it/s]\n",
        "".join(f"[rank0]: {line}\n" for line in raised(GPU_FULL).splitlines()) + TORCHRUN,
        raised(GPU_FULL)
        + raised("subprocess.CalledProcessError: Command 'x' returned non-zero exit status 1."),
        raised("RuntimeError: Caught OutOfMemoryError in replica 0.") + "Original " + raised(GPU_FULL),
        raised(GPU_FULL).replace("\n", "\r\n"),
        raised(GPU_FULL)[50:],
        "".join(f" 3: {line}\n" for line in raised(GPU_FULL).splitlines()),
        "Process ForkProcess-1:\n" + raised(GPU_FULL) + raised("EOFError", PIPE_FRAME),
        raised(GPU_FULL)
        + "ERROR conda.cli.main_run:execute(124): `conda run python a.py` failed. (See above",
        raised(GPU_FULL)
        + "Fatal Python error: Segmentation fault\n\nThread 0x7f:\n  <no Python frame>\n"
        + CRASH,
    ],
)
def test_the_final_error_is_found_among_what_surrounds_it(log: str) -> None:
    finding = diagnose(log)
    assert finding is not None
    assert (finding.cause.name, finding.lines) == ("gpu-out-of-memory", (GPU_FULL,))


def test_a_wrapped_message_shows_the_modules_name() -> None:
    first, second = (diagnose(log) for log in PROGRAM["unknown-module"][:2])
    assert first and "nosuch/1.0" in first.lines[-1]
    assert second and "mpi/1" in second.lines[-1]


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("import no_such_module", "missing-python-module"),
        ("open('/dev/full', 'wb', 0).write(b'x')", "disk-full"),
        ("from socket import create_server as s; a = s(('127.0.0.1', 0)); s(a.getsockname())", "port-in-use"),
        ("import ctypes; ctypes.CDLL('libnosuch.so')", "missing-library"),
        ("try: import no_such_module\nexcept ImportError: 1 / 0", None),
    ],
)  # fmt: skip
def test_this_pythons_own_tracebacks(tmp_path: Path, code: str, cause: str | None) -> None:
    (tmp_path / "fit.py").write_text(code)
    run = subprocess.run([sys.executable, tmp_path / "fit.py"], capture_output=True, text=True, check=False)
    assert name(diagnose(run.stderr)) == cause
    assert log_excerpt(run.stderr)[0] == HEADER


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        (f"{OLD}{ENDED} DUE TO JOB REQUEUE ***\nstep 5\n{OLD}{ENDED} DUE TO TIME LIMIT ***", "time-limit"),
        (f"{OLD}{ENDED} DUE TO JOB REQUEUE ***\n{SUPERVISOR}attempt 2 on n2, resuming\n", None),
        (f"{OLD}{OVER_LIMIT}\n{OLD}Exceeded job memory limit\n{OLD}{ENDED} ***", "out-of-memory"),
        (f"{NEW}{ENDED} DUE to SIGNAL Terminated ***\n{NEW}{OOM_KILL}", "cancelled"),
        (f"{OLD}*** STEP 12.0 ON n1 CANCELLED AT 2026-06-22T17:02:09 ***", None),
        (f"{NEW}{ENDED} DUE TO TASK FAILURE ***", None),
        (f"last time it said {ENDED} DUE TO TIME LIMIT ***", None),
        (raised(GPU_FULL), None),
    ],
)
def test_which_of_slurmstepds_words_decides(log: str, cause: str | None) -> None:
    assert name(diagnose_slurmstepd(log)) == cause


def test_an_unknown_refusal_has_no_cause() -> None:
    assert (
        diagnose_sbatch(f"sbatch: warning: near your AssocMaxSubmitJobLimit\n{FAILED}Unspecified error")
        is None
    )


def test_ending_is_the_last_traceback_that_was_the_programs_own() -> None:
    log = "noise\n" + raised(GPU_FULL) + raised("KeyError: 'lr'")
    assert log_excerpt(log) == tuple(raised("KeyError: 'lr'").splitlines())
    assert "KeyError: 'lr'" in log_excerpt(log + TORCHRUN)


def test_ending_of_a_deep_traceback_keeps_its_error_and_the_logs_end() -> None:
    frames = [f'  File "a.py", line {n}, in f' for n in range(500)]
    shown = log_excerpt(raised("KeyError: 'lr'", *frames) + "more\n" * 99 + "last words")
    assert (shown[0], shown[-1]) == (HEADER, "last words")
    assert {"KeyError: 'lr'", frames[-1]} <= set(shown)


def test_ending_without_a_traceback_is_the_last_lines_made_safe_to_print() -> None:
    bar = "".join(f"\r{n}%|## | [2it/s]" for n in range(100))
    assert log_excerpt(f"first\n{bar}\n\x1b[31mlast\x07\x1b[0m\n\n") == ("first", "99%|## | [2it/s]", "last")
    assert log_excerpt("") == ()


def test_any_mix_of_lines_gives_a_bounded_answer() -> None:
    chance = random.Random(0)
    pieces = [line for logs in PROGRAM.values() for log in logs for line in log.splitlines()]
    pieces += ["\ufffd\udcff", "\r", "\x1b[", "x" * 5000, "Exception ignored in: x", OLD + OOM_KILL]
    for _ in range(300):
        log = "".join(
            chance.choice(pieces) + chance.choice(["\n", "\n", ""]) for _ in range(chance.randrange(90))
        )
        for finding in (diagnose(log), diagnose_slurmstepd(log), diagnose_sbatch(log)):
            assert finding is None or 0 < len(finding.lines) <= 3
        assert len(log_excerpt(log)) <= 30
        assert all(len(line) <= 400 for line in log_excerpt(log))


@pytest.mark.parametrize("width", [65536, 1999])
@pytest.mark.parametrize(
    "unit",
    [
        "a",
        " ",
        "[0",
        "\x1b[1",
        "a.",
        "FATAL: mount source ",
        "slurmstepd",
        OLD + ENDED,
        raised("E: x"),
        TORCHRUN,
    ],
    ids=lambda unit: repr(unit[:20]),
)
def test_long_repetitive_logs_are_read_quickly(unit: str, width: int) -> None:
    log = ((unit * width)[:width] + "\n") * (65536 // width)
    start = time.process_time()
    for read in (diagnose, diagnose_slurmstepd, diagnose_sbatch, log_excerpt):
        read(log)
    assert time.process_time() - start < 0.5


ASSIGNED = """error killed hang missing-output bad-result missing-input missing-secret disk-full
upstream-missing upstream-failed upstream-redone input-changed outputs-gone lost not-submitted
unlit-frames launch-failure damaged-record cancelled requeued preempted node-failure
time-limit out-of-memory no-progress failed-at-exit project-moved"""


def test_causes_that_records_assign_are_described() -> None:
    assert [cause for cause in ASSIGNED.split() if find_cause(cause) is None] == []
    assert find_cause("no-such-cause") is None


def test_causes_are_well_formed() -> None:
    commands = {"submit", "status", "logs", "cancel", "retry", "explain", "clean", "collect", "container"}
    for rule in (*table.PROGRAM, *table.HANG, *table.STEPD, *table.SBATCH):
        assert find_cause(rule.cause.name) == rule.cause, "two causes share a name"
        assert not re.search(r"(?<!\\)\.[*+]", rule.pattern + rule.preceded_by)
    for cause in table.CAUSES.values():
        assert re.fullmatch(r"[a-z]+(-[a-z]+)*", cause.name)
        assert cause.summary and cause.fix and "\n" not in cause.summary
        assert set(re.findall(r"\{[^}]*\}", cause.fix + cause.host_fix)) <= {
            "{retry}",
            "{submit}",
            "{accept}",
            "{{ seed }",
            "{{ out }",
            "{{ port }",
        }
        assert set(re.findall(r"hpcjobs (\w+)", cause.fix)) <= commands


def test_no_fix_sends_a_job_without_a_container_to_one() -> None:
    for cause in table.CAUSES.values():
        assert not re.search(r"container build|`container\.", cause.host_fix or cause.fix), cause.name
