"""Record what an attempt uses: what its script names, and what its Pythons report that they read."""

import contextlib
import os
import re
import string
import time
from pathlib import Path
from typing import Dict, Iterator, List, Optional, Tuple

from ..records.code import (
    CODE_SUFFIXES,
    MORE_CODE_SUFFIXES,
    OUR_FILES,
    SETTINGS_SUFFIXES,
    USED_SUFFIXES,
    project_files,
)
from ..records.contents import HASH, Contents, Ignored, hash_file
from ..records.fingerprints import ITSELF, LITTER, FileInfo, file_info, matcher
from ..records.formats import CodeList, Failure, Submission, Usage, load, save
from ..records.packages import SitePackages
from ..records.run_files import RunFiles
from ..records.shell_names import IMAGE_SUFFIXES, named_files, named_modules, named_variables, written_names
from ..records.texts import MOST_BYTES_PER_FILE, TextStore
from ..records.usage import (
    DATA,
    FILE,
    IMAGE,
    PACKAGE,
    SCRIPT_PARAM,
    SETTING,
    VARIABLE,
    image_path,
    key_of,
    split_key,
    usage_before,
    variable_version,
)
from .hook import ENTERS_CONTAINER, HIDES_HOOK, PYTHONPATH_DEFAULT, Hook, path_prefixes
from .monitor import MonitorPlugin, ProcessMonitor, log
from .table import SupervisorConfig

SHELL_SUFFIXES = (".sh", ".bash", ".sbatch", "Makefile")
# Outside the project, code in these is generated or unpacked, and is not the user's own.
_GENERATED = re.compile(r"/\.|/torchinductor|/lib/python[\d.]+/|^/(usr|etc|proc|cvmfs)/|^/tmp/tmp")


def earlier_usage(files: RunFiles, attempt: int) -> Usage:
    """What the attempts that this one resumes from have used."""
    built_on = files.input_snapshot()
    found = usage_before(files.layout, files.run, attempt, built_on.first) if built_on else None
    return found or Usage({}, {}, {}, {}, [], {})


class UsageRecorder(MonitorPlugin):
    """It keeps used.json current, so that an attempt that is killed has recorded what it used until then."""

    def __init__(
        self, files: RunFiles, attempt: int, env: Dict[str, str], secrets: List[str], contents: Contents
    ) -> None:
        self.files = files
        self.layout = files.layout
        self.folder = self.layout.attempt(files.run, attempt)
        self.hook = Hook(self.folder / "hook")
        self.env = env
        self.secrets = secrets
        self.contents = contents
        self.texts = TextStore(self.layout, secrets)
        self.working = Path(env["HPCJOBS_CODE"])
        self.working_prefixes = path_prefixes([self.working])
        self.project_prefixes = path_prefixes([self.layout.project])
        self.snapshot: Optional[Path] = None
        self.image: Optional[Path] = None
        self.before = earlier_usage(files, attempt)
        self.versions: Dict[str, List[str]] = {}  # Every version that this attempt has seen, the latest last.
        self.places = dict(self.before.places)
        self.written = set(self.before.written)
        self.submitted = CodeList({}, None)
        self.all_code: Dict[str, str] = {}
        self.named: Dict[str, Optional[FileInfo]] = {}  # Those that no Python has reported, as they were.
        self.shell = ""  # The text of the job's script, and of the shell scripts that it names.
        self.has_silent_python = self.has_inherited = False
        self.data: Dict[Path, str] = {}  # What the `path` parameters name, with its stamp at the start.
        self.sites: Dict[Tuple[str, str], Optional[SitePackages]] = {}
        self.has_pythonpath_default = False
        self.began = self.next_poll = time.monotonic()
        self.saved: Optional[Usage] = None
        paths = [self.layout.root, self.layout.records, *files.inputs().values()]
        self.left_out = path_prefixes([*paths, *files.outside_outputs().values()])

    def inherit(self, usage: Usage) -> None:
        """For a run that merges shards. They have read the files that the command names, and it will not."""
        self.before, self.places, self.has_inherited = usage, dict(usage.places), True

    def begin(self, script: Path, config: SupervisorConfig, submission: Submission) -> None:
        """Note what is known before the command starts, and set HPCJOBS_HOOK in the job's variables."""
        layout, spec = self.layout, self.files.spec
        if SCRIPT_PARAM in spec.values:
            self.left_out += path_prefixes([layout.project / spec.values[SCRIPT_PARAM]])
        if config.secrets_file:
            self.left_out += path_prefixes([self.files.resolve(config.secrets_file)])
        self.snapshot = layout.snapshots / submission.snapshot if submission.snapshot else None
        if config.works_in_out and not self.snapshot:  # The code was copied from the project itself.
            self.snapshot = layout.project
        listed = load(CodeList, layout.manifest(submission.code)) if submission.code else None
        self.submitted = listed or self.submitted
        names = listed.hashes if listed else project_files(layout)
        self.all_code = listed.hashes if listed and self.snapshot else self.contents.code_hashes(names)
        for name, version in (config.settings or {}).items():
            self.note(key_of(SETTING, name), version)
        if config.container:
            self.note_image(self.env.get("HPCJOBS_IMAGE", ""))
        self.shell = script.read_text("utf-8", "replace")
        self.note_variables(spec.named_variables)
        for word in () if self.has_inherited else spec.named_files:
            self.note_word(word, self.working)
        for path in self.path_parameters():
            self.data[path] = self.contents.stamp(path, self.files.ignored)
        has_pythonpath = self.snapshot or self.env.get("PYTHONPATH")
        if has_pythonpath or not (self.has_pythonpath_default or PYTHONPATH_DEFAULT.search(self.shell)):
            working = self.working_prefixes if self.snapshot else ()
            self.hook.install(working, self.project_prefixes, self.left_out)
            self.hook.describe_to_wandb(self.files)
            self.env["HPCJOBS_HOOK"] = str(self.hook.folder)
        self.save()

    def note(self, key: str, version: str) -> None:
        seen = self.versions.setdefault(key, [])
        if version not in seen:
            seen.append(version)

    def note_variables(self, names: List[str]) -> None:
        for name in names:
            if self.env.get(name) not in self.secrets:
                self.note(key_of(VARIABLE, name), variable_version(self.env.get(name)))

    def note_image(self, text: str) -> None:
        self.image = self.layout.project / text
        manifest = self.contents.manifest(image_path(self.image), Ignored())
        if manifest:
            self.note(key_of(IMAGE, ""), self.contents.store(manifest))
            self.places[key_of(IMAGE, "")] = self.layout.name_of(self.image)

    def path_parameters(self) -> Iterator[Path]:
        """Those that are no input, no output, and in no run's folder that this run is tied to."""
        declared = [*self.files.inputs().values(), *self.files.outputs().values()]
        for text in (text for text in self.files.spec.paths if "${HPCJOBS_OUT" not in text):
            with contextlib.suppress(Failure):
                path = self.files.resolve(text)
                is_whole = path in (self.layout.project, *self.layout.project.parents, self.layout.root)
                is_declared = any(other == path or other in path.parents for other in declared)
                if path.exists() and not (
                    is_whole or is_declared or self.is_ignored(self.layout.name_of(path))
                ):
                    yield path

    def is_ignored(self, name: str) -> bool:
        return bool(matcher(self.files.ignore_patterns)(name))

    def name_of(self, path: str) -> Optional[str]:
        """The file's name in the project, or its whole path if it lies elsewhere. None if it never counts."""
        tops = self.working_prefixes + self.project_prefixes
        top = next((top for top in tops if path.startswith(top)), "")
        name = path[len(top) :]
        if self.snapshot and top in self.working_prefixes and not (self.snapshot / name).exists():
            return None  # The run, or one upstream, has made it.
        is_ours = f"{os.path.join(self.layout.project, name)}/".startswith(self.left_out)
        is_foreign = matcher(LITTER)(name) if top else _GENERATED.search(path) or self.is_temporary(path)
        if is_ours or is_foreign or self.is_ignored(name) or os.path.basename(name) in OUR_FILES:
            return None
        return name

    def is_temporary(self, path: str) -> bool:
        folders = (self.env.get(name) for name in ("HPCJOBS_TMP", "HPCJOBS_RAY_TMP", "SLURM_TMPDIR"))
        return path.startswith(path_prefixes([Path(folder) for folder in folders if folder]))

    def note_word(self, word: str, beside: Path) -> None:
        """A word of shell may name a file. A variable that only the script knows is taken for its folder."""
        text = string.Template(word).safe_substitute(self.env)
        text = os.path.expanduser(re.sub(r".*\$[\w{}]+/", "", text))
        candidates = (
            os.path.join(top, form) for form in (text, text.lstrip("/")) for top in (self.working, beside)
        )
        path = next(filter(os.path.isfile, candidates), None)
        if path:
            self.note_named(os.path.normpath(path))

    def note_named(self, path: str) -> None:
        name = self.name_of(path)
        if not name or key_of(FILE, name) in self.versions:
            return
        if name.endswith(IMAGE_SUFFIXES):
            image = self.layout.project / name
            self.data.setdefault(image, self.contents.stamp(image, self.files.ignored))
            return
        is_program = (
            not os.path.isabs(name) and "." not in os.path.basename(name) and os.access(path, os.X_OK)
        )
        # Outside the project, scripts such as conda.sh belong to the site.
        is_sites = os.path.isabs(name) and name.endswith(SHELL_SUFFIXES) and "/profile.d/" in name
        if is_sites or not (is_program or name.endswith(USED_SUFFIXES)):
            return
        self.named[name] = file_info(path)
        self.note_file(name, path, "")
        with contextlib.suppress(OSError), open(path, "rb") as stream:
            text = stream.read(MOST_BYTES_PER_FILE).decode(errors="replace")
            self.has_pythonpath_default |= bool(PYTHONPATH_DEFAULT.search(text))
            if name.endswith(SHELL_SUFFIXES) or re.match(r"#!.*\b(ba|z)?sh\b", text):
                self.shell += "\n" + text
                self.note_variables(named_variables(text, self.configured_variables()))
                for word in named_files(text):
                    self.note_word(word, Path(path).parent)

    def configured_variables(self) -> List[str]:
        """Those that `env` sets. They count as settings, whatever the submitter's shell has."""
        names = (split_key(key)[1] for key in self.versions if split_key(key)[0] == SETTING)
        return [name[len("env.") :] for name in names if name.startswith("env.")]

    def note_file(self, name: str, path: str, version: str) -> None:
        info = file_info(path)
        if not version and info and info.size > MOST_BYTES_PER_FILE:
            version = self.contents.manifest(Path(os.path.realpath(path)), Ignored())[ITSELF][HASH]
        version = version or hash_file(path)
        if version:
            self.note(key_of(FILE, name), version)
            self.texts.keep([(Path(path), version)])

    def note_package(self, inode: str, entry: str) -> None:
        folder, name = os.path.split(entry)
        if (folder, inode) not in self.sites:
            self.sites[folder, inode] = self.site_packages(folder, inode)
        site = self.sites[folder, inode]
        for package in site.packages_of(name) if site else ():
            key = key_of(PACKAGE, package)
            if site and package != "hpcjobs" and key not in self.versions and not self.is_ignored(package):
                version = site.version(package)
                if version:
                    self.note(key, version)
                    self.places[key] = self.layout.name_of(site.folder)

    def site_packages(self, folder: str, inode: str) -> Optional[SitePackages]:
        """None for a folder inside an image file, which counts as a whole."""
        if os.path.isdir(folder) and str(os.stat(folder).st_ino) == inode:
            name = self.name_of(folder) if self.snapshot and folder.startswith(f"{self.working}/") else folder
            return SitePackages(self.layout.project / (name or folder))
        in_sandbox = Path(f"{self.image}{folder}")
        return SitePackages(in_sandbox) if self.image and in_sandbox.is_dir() else None

    def read_reports(self) -> bool:
        """Returns whether there was any."""
        reports = self.hook.new_reports()
        for kind, version, path in reports:
            name = self.name_of(path) if kind in ("read", "written") else None
            if kind == "package":
                self.note_package(version, path)
            elif kind == "named":
                self.note_named(path)
            elif kind == "silent":
                self.has_silent_python = True
            elif kind == "many":
                log(f"over 1,000 settings files were read, so {path} and later ones count only as `inputs`")
            elif name and kind == "written":
                self.written.add(name)
            elif name:
                if name in self.named:  # What Python read replaces what was there at the start.
                    del self.named[name]
                    self.versions.pop(key_of(FILE, name), None)
                self.note_file(name, path, version)
        return bool(reports)

    def poll(self, monitor: ProcessMonitor) -> Optional[str]:
        now = time.monotonic()
        if now >= self.next_poll:
            self.next_poll = now + min(0.4 + (now - self.began) / 20, 10)
            with contextlib.suppress(OSError):  # A full disk is the program's to report.
                if self.read_reports():
                    self.save()
        return None

    def end(self, is_done: bool) -> Usage:
        """Call it before the working folder is emptied."""
        self.read_reports()
        for name, info in self.named.items():
            if (
                not name.endswith(CODE_SUFFIXES + MORE_CODE_SUFFIXES)
                and file_info(self.working / name) != info
            ):
                self.written.add(name)  # By a program that does not report, as in `tee log.txt`.
        now = Contents(self.layout, self.contents.budget if is_done else 0, self.contents.should_stop)
        for path, stamp in self.data.items():
            name = self.layout.name_of(path)
            if now.stamp(path, self.files.ignored) != stamp:
                self.written.add(name)
            elif key_of(FILE, name) not in self.versions and now.listing(path, self.files.ignored).files:
                self.note(key_of(DATA, name), now.store(now.manifest(path, self.files.ignored)))
        usage = self.save(is_done)
        self.texts.keep((self.working / split_key(key)[1], version) for key, version in usage.assumed.items())
        return usage

    def has_run_silent_code(self) -> bool:
        """Whether a language other than Python was named, or a Python program that may have run unseen."""
        unread = [name for name in self.named if not name.endswith(SHELL_SUFFIXES)]
        if any(name.endswith(CODE_SUFFIXES + MORE_CODE_SUFFIXES) and name[-3:] != ".py" for name in unread):
            return True
        modules = tuple(f"/{name}" for name in named_modules(self.shell))
        unread += [
            n for n in self.all_code if f"/{n}".endswith(modules) and key_of(FILE, n) not in self.versions
        ]
        may_hide = HIDES_HOOK.search(self.shell) or (not self.image and ENTERS_CONTAINER.search(self.shell))
        return bool(may_hide) and any(name.endswith(".py") for name in unread)

    def assumed(self, is_done: bool) -> Dict[str, str]:
        """All of the project's code, if Python has not reported, or if code ran that cannot report."""
        is_silent = self.has_silent_python or (
            is_done and not self.has_inherited and self.has_run_silent_code()
        )
        if self.hook.has_reported() and not is_silent:
            return {}
        names = (name for name in self.all_code if not name.endswith(".json"))
        return {
            key_of(FILE, name): self.all_code[name]
            for name in names
            if not f"{self.layout.project}/{name}/".startswith(self.left_out) and not self.is_ignored(name)
            if self.snapshot or not (name.endswith(SETTINGS_SUFFIXES) and self.is_new(name))
        }

    def is_new(self, name: str) -> bool:
        info, start = file_info(self.working / name), file_info(self.folder / "start.json")
        return bool(info and start and info.mtime >= start.mtime)

    def note_shell_writes(self) -> None:
        """Shell does not report. A file counts as written if it is new, and shell writes to such a name."""
        targets = set(written_names(self.shell))
        names = (name for kind, name in map(split_key, self.versions) if kind == FILE)
        self.written.update(name for name in names if os.path.basename(name) in targets and self.is_new(name))

    def save(self, is_done: bool = False) -> Usage:
        self.note_shell_writes()
        before, own = self.before, {key: seen[-1] for key, seen in self.versions.items()}

        def counts(key: str) -> bool:
            kind, name = split_key(key)
            return kind not in (FILE, DATA) or name not in self.written

        versions = {key: version for key, version in {**before.versions, **own}.items() if counts(key)}
        assumed = {key: v for key, v in self.assumed(is_done).items() if key not in own and counts(key)}
        earlier = {}
        submitted = {key: version for key, version in before.submitted.items() if key in versions}
        for key, latest in {**versions, **assumed}.items():
            others = [*before.earlier.get(key, []), before.versions.get(key), *self.versions.get(key, [])]
            others.append(before.assumed.get(key) if key in assumed else None)
            if any(other not in (None, latest) for other in others):
                earlier[key] = sorted({other for other in others if other and other != latest})
            kind, name = split_key(key)
            is_now = kind == FILE and (key in own or key in assumed)
            if is_now and self.submitted.hashes.get(name, latest) != latest:
                submitted[key] = self.submitted.hashes[name]
        environment = self.env.get("HPCJOBS_VENV") or self.env.get("HPCJOBS_CONDA")
        usage = Usage(
            versions=versions,
            earlier=earlier,
            submitted=submitted,
            assumed=assumed,
            written=sorted(self.written),
            places=dict(self.places),
            environment=environment or self.env.get("HPCJOBS_CONTAINER_PYTHON"),
            commit=self.submitted.commit if submitted else None,
        )
        if usage != self.saved:
            save(self.folder / "used.json", usage)
            self.saved = usage
        return usage
