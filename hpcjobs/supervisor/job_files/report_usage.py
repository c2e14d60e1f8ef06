"""The `sitecustomize` of every Python that a job starts. It reports which code and settings are read.

It runs inside other people's programs. So it imports next to nothing, keeps no file open, and swallows its
own errors. `supervisor.hook` writes the file `settings` beside it, and reads the reports.
"""

import os
import sys

FOLDER = os.path.dirname(os.path.abspath(__file__))
MOST_HASHED_BYTES = 1 << 20  # The supervisor hashes a larger file, and remembers it.
MOST_SETTINGS_FILES = 1000  # A process that reads more is reading a dataset.
INSTALLERS = ("pip", "pip3", "conda", "mamba", "virtualenv")
EVENTS = frozenset(("open", "import", "os.rename", "ctypes.dlopen", "subprocess.Popen", "os.system"))
# Bound now, because programs and their tests replace such functions.
os_open, os_read, os_write, os_close, os_stat = os.open, os.read, os.write, os.close, os.stat


def read_file(path: str, most: int) -> bytes:
    descriptor = os_open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        return os_read(descriptor, most)
    finally:
        os_close(descriptor)


def append(path: str, data: bytes) -> None:
    descriptor = os_open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    try:
        os_write(descriptor, data)
    finally:
        os_close(descriptor)


def sha256(data: bytes) -> str:
    """hashlib would load OpenSSL before the program has loaded its own."""
    try:
        module = __import__("_sha2" if sys.version_info >= (3, 12) else "_sha256")
    except ImportError:
        module = __import__("hashlib")
    return str(module.sha256(data).hexdigest())


class Reporter:
    def __init__(self) -> None:
        text = os.fsdecode(read_file(FOLDER + "/settings", 1 << 20))
        self.suffixes, self.working, self.project, self.left_out = (
            tuple(filter(None, part.split("\0"))) for part in text.split("\0\0\0")
        )
        self.suffixes += (".pyc",)
        self.library = (os.path.dirname(os.__file__) + "/", FOLDER + "/")
        self.report_file = FOLDER + "/report." + os.uname().nodename
        self.seen = {("", "")}
        self.settings_files = 0

    def report(self, kind: str, version: str, path: str) -> None:
        try:
            append(self.report_file, os.fsencode(kind + " " + version + " " + path + "\0"))
        except OSError:  # As on a full disk. Without this file, the supervisor counts all the project's code.
            os.unlink(FOLDER + "/settings")

    def is_new(self, kind: str, path: str) -> bool:
        if (kind, path) in self.seen:
            return False
        self.seen.add((kind, path))
        return True

    def handle(self, event: str, arguments: tuple) -> None:  # type: ignore[type-arg]
        if event == "open":
            self.opened(arguments[0], arguments[2] & (os.O_WRONLY | os.O_RDWR))
        elif event == "os.rename":
            self.opened(arguments[1], True)
        elif event in ("import", "ctypes.dlopen"):  # Only for a compiled module does `import` give a file.
            self.opened(arguments[1 if event == "import" else 0], False)
        else:
            command, folder, env = arguments[1:4] if event == "subprocess.Popen" else (arguments[0], "", None)
            parts = command if isinstance(command, (list, tuple)) else [command]
            words = [word for part in parts for word in os.fsdecode(part).replace("=", " ").split()]
            self.started(words, os.fsdecode(folder or ""), os.environ if env is None else env)

    def started(self, words: "list[str]", folder: str, env: "os._Environ[str]") -> None:
        """Another program reads its own files, so those that its command names count."""
        named = [
            os.path.abspath(os.path.join(folder, w)) for w in words if "/" in w or w.endswith(self.suffixes)
        ]
        named = [path for path in named if self.is_projects(path) and os.path.isfile(path)]
        for path in named:
            if self.is_new("named", path):
                self.report("named", "", path)
        is_python = any(os.path.basename(word).startswith("python") for word in words)
        may_run_projects = "-m" in words or any(path.endswith(".py") for path in named)
        if is_python and may_run_projects and FOLDER not in env.get("PYTHONPATH", ""):
            self.report("silent", "", "")

    def is_projects(self, path: str) -> bool:
        if path.startswith(self.working):
            top = next(top for top in self.working if path.startswith(top))
            path = self.project[0] + path[len(top) :]
        return path.startswith(self.project) and not path.startswith(self.left_out)

    def opened(self, name: "str | bytes | int | None", is_write: object) -> None:
        if name is None or isinstance(name, int):
            return
        path = os.fsdecode(name)
        if not path.endswith(self.suffixes):
            return
        path = os.path.abspath(path)
        site, packages, inside = path.partition(
            "/dist-packages/" if "/dist-packages/" in path else "/site-packages/"
        )
        if packages:
            if path.endswith((".py", ".pyc", ".so")) and not is_write:
                self.imported(site + packages[:-1], inside)
        elif path.startswith(self.library):
            return
        elif path.endswith(".pyc"):
            if not is_write:
                self.compiled(path)
        elif is_write:
            if (path.endswith(".py") or self.is_projects(path)) and self.is_new("written", path):
                self.report("written", "", path)
        elif self.is_new("read", path):
            self.read(path)

    def imported(self, site: str, inside: str) -> None:
        entry = site + "/" + inside.replace("__pycache__/", "").partition("/")[0].partition(".")[0]
        if self.is_new("package", entry):
            # In a container, the supervisor may find another folder under this name.
            self.report("package", str(os_stat(site).st_ino), entry)

    def compiled(self, path: str) -> None:
        """Python opens the cached bytecode, and then often not the source."""
        folder, name = os.path.split(path)
        prefix = getattr(sys, "pycache_prefix", None)
        if prefix and folder.startswith(os.path.abspath(prefix)):
            folder = folder[len(os.path.abspath(prefix)) :]
        elif folder.endswith("/__pycache__"):
            folder = os.path.dirname(folder)
        source = folder + "/" + name.partition(".")[0] + ".py"
        self.opened(source, False)
        # Python compares whole seconds and sizes. After a quick edit it would run the old code.
        if self.is_projects(source) and os_stat(path).st_mtime_ns < os_stat(source).st_mtime_ns:
            os.unlink(path)

    def read(self, path: str) -> None:
        is_code = path.endswith((".py", ".so"))
        ours = getattr(sys.modules.get("hpcjobs"), "__path__", ())
        if any(path.startswith(folder + "/") for folder in ours):
            return
        if not (self.is_projects(path) or (path.endswith(".py") and not path.startswith(self.left_out))):
            return
        self.settings_files += not is_code
        if not is_code and self.settings_files > MOST_SETTINGS_FILES:
            if self.is_new("many", ""):
                self.report("many", "", path)
        elif not os.path.isfile(path):
            self.seen.discard(("read", path))  # It may be there when the program looks again.
        elif os_stat(path).st_size > MOST_HASHED_BYTES:
            self.report("read", "", path)
        else:
            self.report("read", sha256(read_file(path, MOST_HASHED_BYTES))[:16], path)


def install() -> None:
    words = getattr(sys, "orig_argv", getattr(sys, "argv", []))[:3]
    if any(os.path.basename(word) in INSTALLERS for word in words):
        return
    reporter, events = Reporter(), EVENTS
    if not hasattr(sys, "addaudithook"):
        reporter.report("silent", "", "")
        return

    def hook(event: str, arguments: tuple) -> None:  # type: ignore[type-arg]
        if event in events:
            # Most often it is data that is opened, so that is told as cheaply as can be.
            if event == "open" and type(arguments[0]) is str and not arguments[0].endswith(reporter.suffixes):
                return
            try:  # noqa: SIM105
                reporter.handle(event, arguments)
            except (OSError, ValueError, TypeError, AttributeError, LookupError, RuntimeError, ImportError):
                pass

    reporter.report("started", "", "")
    sys.addaudithook(hook)


class WandbFinder:
    """Loads the import hooks only in a program that imports wandb."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> object:
        if name != "wandb" or not os.path.exists(FOLDER + "/import_hooks.py"):
            return None
        return __import__("runpy").run_path(FOLDER + "/import_hooks.py")["Hooks"]().find_spec(name, path)


def step_aside() -> None:
    """Leave `sys.path` as it would be without this folder, and run any `sitecustomize` that it hides."""
    sys.path[:] = [entry for entry in sys.path if entry != FOLDER]
    # `PYTHONPATH=$PYTHONPATH:x` with none set makes an empty entry, which stands for the working folder.
    if os.environ.get("HPCJOBS_HAD_NO_PYTHONPATH") and os.environ.get("PYTHONPATH") != FOLDER:
        sys.path.append(os.getcwd())
    myself = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", myself)


if __name__ == "sitecustomize":
    try:  # noqa: SIM105
        install()
    except OSError:  # With no report, all of the project's code counts.
        pass
    sys.meta_path.insert(0, WandbFinder())  # type: ignore[arg-type]
    step_aside()
