"""Failures of simulators and of their rendering: SAPIEN, MuJoCo and Isaac."""

from hpcjobs.causes.rules import rules

# SAPIEN's own enable_gpu() goes on to load the GPU's driver, which a login node lacks.
_FETCH_PHYSX = (
    "v=$(python -c 'import sapien; print(sapien.physx.version())') && "
    "curl -fLO https://github.com/sapien-sim/physx-precompiled/releases/download/$v/linux-so.zip && "
    "python -m zipfile -e linux-so.zip ~/.sapien/physx/$v"
)
_FETCH_AND_RETRY = f"On the login node, with the job's Python: `{_FETCH_PHYSX}`. Then: {{retry}}"

RULES = (
    *rules(
        "physx-buffers",
        "a PhysX buffer on the GPU is too small for the scene",
        "Step fewer environments at once, or raise the size that the log names in ManiSkill's "
        "sim_config.gpu_memory_config, or in Isaac's `physx` settings. Then: {retry}",
        r"(buffer|stack) overflow detected, please increase its size",
        r"increase the Px\w{1,30}MemoryConfig::",
        r"PxgPinnedHostLinearMemoryAllocator: overflowing",
        (r"buffer overflow detected, please increase", r"illegal memory access|Segmentation fault"),
    ),
    *rules(
        "physx-download",
        "PhysX's GPU library is not in ~/.sapien, and the node could not fetch it",
        _FETCH_AND_RETRY,
        (r'physx/__init__\.py", line [0-9]+, in enable_gpu', r"^requests\.exceptions\.|BadZipFile"),
        r"libPhysXGpu_64\.so\. Fetch it on the login node",
    ),
    *rules(
        "physx-library-damaged",
        "PhysX's GPU library is incomplete, as when several seeds download it at once",
        f"Remove ~/.sapien/physx. {_FETCH_AND_RETRY}",
        r"libPhysXGpu_64\.so: (file too short|invalid ELF header)",
    ),
    *rules(
        "missing-assets",
        "the ManiSkill task needs assets that have not been downloaded",
        "On the login node: python -m mani_skill.utils.download_asset TASK. If they are elsewhere, set "
        "MS_ASSET_DIR in `env`. Then: {retry}",
        (r"requires asset\(s\) |download_asset\.py\", line [0-9]+, in prompt_yes_no", r"^EOFError"),
        r"Exiting as assets are not found or downloaded",
        r"python -m mani_skill\.utils\.download_asset",
    ),
    *rules(
        "vulkan-device-rejected",
        "SAPIEN rejects the Vulkan device, as it does Debian 12's lavapipe",
        "Point `container.render_libs` at a newer lavapipe (the recipe is in docs/containers.md), with "
        "`container.render: software`. Then: {retry}",
        r"Failed to find a supported physical device",
        host_fix="Make a newer lavapipe (the recipe is in docs/containers.md), and set VK_ICD_FILENAMES in "
        "`env` to its lvp_icd file. Then: {retry}",
    ),
    *rules(
        "no-vulkan",
        "SAPIEN found no Vulkan device; a CPU node or a MIG slice has none of its own",
        "Set `container.render: software` and `container.render_libs` (the recipe is in docs/containers.md), "
        "or use a whole GPU with `container.render: gpu`. Then: {retry}",
        r"vk::createInstanceUnique: ErrorIncompatibleDriver",
        r"failed to find a rendering device",
        r"needs a renderer, but Vulkan has no usable",
        (r"Failed to create renderer with error: vk::", r"Segmentation fault"),
        host_fix="Use a whole GPU: {retry} --gpu NAME. To draw on the CPU, make lavapipe (the recipe is in "
        "docs/containers.md), and set VK_ICD_FILENAMES in `env` to its lvp_icd file.",
    ),
    *rules(
        "frames-differ",
        "the frames that the policy would see differ from those in the dataset",
        "Look at frames_*.png in the run's folder: the dataset's are on the left. If they are darker, set "
        "`container.render`, or without a container HPCJOBS_RENDER in `env`, to software-unlit; if brighter, "
        "to software. If the view differs, put the recording's cameras in the env_kwargs of its .json. Then: "
        "{retry}. To test a change of looks, submit with check_frames=false.",
        r"^error: the frames of \S{1,100} on \S{1,100} differ from those in ",
        host_fix="Look at frames_*.png in the run's folder: the dataset's are on the left. If they are "
        "darker, set HPCJOBS_RENDER in `env` to software-unlit; if brighter, to software. If the view "
        "differs, put the recording's cameras in the env_kwargs of its .json. Then: {retry}. To test a "
        "change of looks, submit with check_frames=false.",
    ),
    *rules(
        "no-egl",
        "MuJoCo found no EGL device to draw with; a CPU node or a MIG slice has none",
        "To draw in software, set MUJOCO_GL and PYOPENGL_PLATFORM to osmesa in `env`; the job needs the "
        "library libOSMesa. Then: {retry}. Or use a whole GPU: {retry} --gpu NAME",
        r"Cannot initialize a headless EGL display",
        r"Cannot initialize a EGL device display",
    ),
    *rules(
        "missing-gl-library",
        "the OpenGL library that MUJOCO_GL names, libEGL or libOSMesa, is missing",
        "Add it to the image or to `container.native_libs` (Debian's libegl1 or libosmesa6). Then: {retry}",
        r"'NoneType' object has no attribute '(eglQueryString|glGetError)'",
        r"NullFunctionError: Attempt to call an undefined function OSMesa",
        r"ImportError: \('Unable to load (EGL|OpenGL) library'",
        host_fix="Add a module that has Mesa to `modules`, or mesalib from conda-forge to the conda "
        "environment. Then: {retry}",
    ),
    *rules(
        "gl-mismatch",
        "MUJOCO_GL and PYOPENGL_PLATFORM name different ways to draw",
        "Give both the same value in `env`. Then: {retry}",
        r"Cannot use (EGL|OSMesa) rendering platform\. The PYOPENGL_PLATFORM",
    ),
    *rules(
        "no-display",
        "MuJoCo tried to draw through a window, and the node has no display",
        "Set MUJOCO_GL in `env`: to egl on a whole GPU, or to osmesa to draw in software. Then: {retry}",
        r"an OpenGL platform library has not been loaded into this process",
        r"FatalError: gladLoadGL error|^ERROR: could not (create window|initialize GLFW)",
        r"GlfwError: Failed to (initialize GLFW|create GLFW window)",
    ),
    *rules(
        "missing-mujoco",
        "mujoco-py cannot find MuJoCo itself",
        "On the login node, unpack MuJoCo where the log says, or name its folder in MUJOCO_PY_MUJOCO_PATH "
        "in `env`. Then: {retry}",
        r"^You appear to be missing MuJoCo\.",
        lines_after=8,
    ),
    *rules(
        "mujoco-py-path",
        "mujoco-py wants a folder in LD_LIBRARY_PATH; a job does not read ~/.bashrc",
        "Put the `export` line that the log gives in `setup`. Then: {retry}",
        r"^Missing path to your environment variable\.",
        lines_after=3,
    ),
    *rules(
        "unstable-simulation",
        "MuJoCo's state became NaN or huge",
        "Check the actions for NaN and clip them, or use a smaller timestep. Then: {submit}",
        r"PhysicsError: Physics state is invalid",
        r"MujocoException: Got MuJoCo Warning: Nan, Inf or huge value",
    ),
    *rules(
        "isaac-eula",
        "Isaac Sim asks whether you accept its licence, and a job cannot answer",
        "If you accept it, set OMNI_KIT_ACCEPT_EULA to 'YES' in `env`. Then: {retry}",
        r"Unable to bootstrap inner kit kernel: EOF when reading a line",
    ),
    *rules(
        "isaac-import-order",
        "torch was imported before Isaac Gym",
        "Make `import isaacgym` the program's first import. Then: {retry}",
        r"PyTorch was imported before isaacgym modules",
    ),
    *rules(
        "isaac-python",
        "Isaac Gym has no build for the job's Python",
        "Give the job Python 3.8, the newest that Isaac Gym supports, on x86-64 Linux. Then: {retry}",
        r"RuntimeError: No gym module found for the active version of Python",
    ),
    *rules(
        "isaac-not-started",
        "a module of Isaac Sim was imported before its app had started, or this version does not load it",
        "Create AppLauncher or SimulationApp before that import, and use the Isaac Sim that the program was "
        "written for. Then: {retry}",
        r"ModuleNotFoundError: No module named '(omni|isaacsim)\.(?!isaac\.(lab|orbit))",
    ),
    *rules(
        "isaac-assets",
        "Isaac Sim could not reach its assets, which are on the internet by default",
        "On the login node, download Isaac Sim's asset pack, and make its folder the setting "
        "/persistent/isaac/asset_root/default (for Isaac Lab, also .../cloud). Then: {retry}",
        r"RuntimeError: (Could not find assets root folder|Unable to perform Nucleus login)",
        r"FileNotFoundError: (USD file not found|Unable to open the usd file) at [^']{0,30}'?(https?:|None/)",
    ),
    *rules(
        "isaac-cameras",
        "the Isaac Lab task has a camera, and rendering is off",
        "Add --enable_cameras to the command, or ENABLE_CAMERAS=1 to `env`. Then submit it again.",
        r"RuntimeError: A camera was spawned without the --enable_cameras flag",
    ),
    *rules(
        "isaac-window",
        "Isaac Gym tried to open a window, and the node has no display",
        "Add --headless to the command (for IsaacGymEnvs, headless=True). Then submit it again.",
        r"\*\*\* Failed to create viewer",
        (r"\[carb\.gym\.plugin\] Failed to create Window", r"Segmentation fault"),
    ),
    *rules(
        "isaac-no-device",
        "Isaac Sim crashed after it found no GPU to draw with",
        "Use a whole GPU with RT cores, which A100 and H100 lack, and set `container.render: gpu`. Then: "
        "{retry} --gpu NAME",
        # Training without cameras prints this line too, and goes on.
        (r"\[gpu\.foundation\.plugin\] No device could be created", r"Segmentation fault"),
        host_fix="Use a whole GPU with RT cores, which A100 and H100 lack: {retry} --gpu NAME",
    ),
)
