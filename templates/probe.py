"""Checks made by a job's own Python, of any age. Each runs in a process of its own, since some crash."""

import ctypes
import importlib
import importlib.util
import json
import os
import ssl
import subprocess
import sys
import warnings
from pathlib import Path

folder = Path(__file__).parent
request = json.loads((folder / "probe.json").read_text())


class Skip(Exception):
    pass


def has(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


def python() -> str:
    return f"{sys.executable}, version {sys.version.split()[0]}"


def imports() -> str:
    if not request["imports"]:
        raise Skip("the job names none in `requires`")
    modules = [importlib.import_module(name) for name in request["imports"]]
    return ", ".join(f"{m.__name__} {getattr(m, '__version__', '')}".strip() for m in modules)


def device() -> str:
    if not request["gpu"]:
        cores = os.environ["HPCJOBS_CPUS"]
        return f"the CPU, with {cores} core{'s' * (cores != '1')}; no GPU is asked for"
    if not has("torch"):
        return subprocess.check_output(["nvidia-smi", "-L"]).decode().strip()
    import torch

    if not torch.cuda.is_available():
        raise RuntimeError(f"torch {torch.__version__} sees 0 CUDA devices")
    (torch.ones(8, 8, device="cuda") @ torch.ones(8, 8, device="cuda")).sum().item()
    return ", ".join(torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count()))


def rendering() -> str:
    if request["render"] == "none":
        raise Skip("`container.render` is none")
    if request["render"] == "gpu" and "device" not in request["checks"]:
        raise Skip("it needs a GPU; use --on-node")
    return draw_a_frame() if has("sapien") else list_vulkan_devices()


def draw_a_frame() -> str:
    import sapien
    from lighting import draw_test_frame

    chosen = sapien.Device("cuda" if request["render"] == "gpu" else "cpu")
    look = draw_test_frame(sapien, chosen)
    if look == "blank":
        raise RuntimeError("the frame is blank")
    if look == "unlit" and request["render"] != "software-unlit":
        raise RuntimeError(f"SAPIEN {sapien.__version__} draws unlit frames on {chosen.name}")
    return f"SAPIEN drew a frame on {chosen.name}, {look}"


def list_vulkan_devices() -> str:
    vulkan, instance, count = ctypes.CDLL("libvulkan.so.1"), ctypes.c_void_p(), ctypes.c_uint32()
    create_info = (ctypes.c_uint32 * 16)(1)  # All zeros but its type.
    status = vulkan.vkCreateInstance(create_info, None, ctypes.byref(instance))
    if status or vulkan.vkEnumeratePhysicalDevices(instance, ctypes.byref(count), None) or not count.value:
        raise RuntimeError("Vulkan finds no device")
    return "Vulkan finds a device"


def writable_output() -> str:
    data, path = os.urandom(1 << 20), Path(os.environ["HPCJOBS_OUT"], ".probe")
    with path.with_name(".draft").open("wb") as stream:
        stream.write(data)
        stream.flush()
        os.fsync(stream.fileno())
    path.with_name(".draft").replace(path)
    if path.read_bytes() != data:
        raise RuntimeError("what was written did not read back")
    path.unlink()
    return "written, renamed and read back"


def certificates() -> str:
    context = ssl.create_default_context()
    for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        if os.environ.get(name):
            try:
                context.load_verify_locations(os.environ[name])
            except OSError as error:
                raise RuntimeError(f"{name} is {os.environ[name]}, which cannot be used: {error}") from None
    count, more = context.cert_store_stats()["x509_ca"], ssl.get_default_verify_paths().capath
    if not count and not (more and os.listdir(more)):
        raise RuntimeError("no authority is trusted, so every download would fail")
    return f"{count} authorities are trusted" if count else f"those in {more} are trusted"


def assets() -> str:
    if not has("mani_skill"):
        raise Skip("there is no ManiSkill")
    from assets import missing

    absent = missing(request["tasks"], request["gpu_physics"])
    if absent:
        raise RuntimeError(f"not downloaded: {', '.join(absent)}")
    checked = ", ".join(request["tasks"] + ["PhysX on a GPU"] * request["gpu_physics"])
    if not checked:
        raise Skip("the config names no task")
    return f"nothing is missing for {checked}"


BUILD = "On the login node: hpcjobs container build"
CHECKS = {
    "python": (python, "Make the venv again, with the Python that the job has."),
    "imports": (imports, "Install it for the job's Python, or correct `requires`."),
    "device": (
        device,
        "See that the job has a GPU, and that its torch is a CUDA build that fits the driver.",
    ),
    "rendering": (
        rendering,
        f"On a slice, use `render: software` with `render_libs`. Its lighting needs SAPIEN 3.0. {BUILD}",
    ),
    "writable output": (writable_output, "Set `root` to a folder that nodes can write to, with free space."),
    "certificates": (
        certificates,
        "Set `container.ca_bundle` to the host's bundle, or correct the variable.",
    ),
    "assets": (assets, BUILD),
}


def run_one(name: str) -> None:
    warnings.simplefilter("ignore")
    try:
        passed, detail = True, CHECKS[name][0]()
    except Skip as skip:
        passed, detail = None, str(skip)
    except Exception as error:
        passed, detail = False, f"{type(error).__name__}: {error}"
    (folder / "answer.json").write_text(json.dumps({"passed": passed, "detail": detail}))


def run_all() -> None:
    answer = folder / "answer.json"
    with (folder / "probe.jsonl").open("a", buffering=1) as stream:
        for name in request["checks"]:
            status = subprocess.call([sys.executable, __file__, name])
            line = {"passed": False, "detail": f"the check crashed, with status {status}"}
            if answer.exists():
                line = json.loads(answer.read_text())
                answer.unlink()
            fix = CHECKS[name][1] if line["passed"] is False else ""
            stream.write(json.dumps(dict(line, check=name, fix=fix)) + "\n")
        stream.write('{"complete": true}\n')


sys.path.insert(1, os.getcwd())  # `requires` may name the project's own modules.
if len(sys.argv) > 1:
    run_one(sys.argv[1])
else:
    run_all()
