"""Copies of code and settings files, by their hash, so that a change can be judged and shown later."""

import contextlib
import os
import re
from pathlib import Path
from typing import Iterable, Optional, Sequence, Set, Tuple

from .atomic import temporary_name
from .fingerprints import digest
from .layout import Layout, names_in
from .secrets import is_secret, secret_spans

MOST_BYTES_PER_FILE = 512 << 10
MOST_BYTES_AT_ONCE = 8 << 20  # For one attempt, or one submission.
MOST_FILES_AT_ONCE = 2000
_PRIVATE_NAME = r"secret|credential|passw|\.env$|(^|api.?|access.?|hf.?|wandb.?)(token|key|auth)s?(\.|$)"
# NAME = VALUE in any language. A bare `key` or `token` is most often a dictionary's, or a model's.
_SETTING = (
    r"""(?<![\w-])([A-Za-z_][\w-]{0,80})["']?\]?(?: *: *\w+ *=| *[:=])[ \t]*["']?"""
    r"""([^\s"',;()\[\]{}]{4,4096})"""
)
_LOOKS_RANDOM = r"(?=.*\d)(?=.*[A-Za-z])[A-Za-z0-9+/=_-]{20,}"


def is_private_name(name: str) -> bool:
    """Such a file may hold a secret in a form that `masked` cannot know, so only its hash is kept."""
    return bool(re.search(_PRIVATE_NAME, os.path.basename(name).lower()))


def masked(data: bytes, secrets: Sequence[str] = ()) -> bytes:
    """Each secret becomes a word that still parses, and that tells almost any two values apart."""
    text, values = data.decode(errors="surrogateescape"), list(secrets)
    for name, value in re.findall(_SETTING, text):
        is_key = re.search("(?i)key|token|auth|secret", name) and re.fullmatch(_LOOKS_RANDOM, value)
        if is_key or is_secret(name, value):
            values.append(value)
    values += [text[start:end] for start, end in secret_spans(text)]
    for value in sorted(set(values), key=len, reverse=True):
        text = text.replace(value, f"MASKED_{digest(value)[:3]}")
    return text.encode(errors="surrogateescape")


class TextStore:
    def __init__(self, layout: Layout, secrets: Sequence[str] = ()) -> None:
        self.layout = layout
        self.secrets = secrets
        self.bytes_left = MOST_BYTES_AT_ONCE
        self.files_left = MOST_FILES_AT_ONCE
        self.stored: Optional[Set[str]] = None

    def keep(self, files: Iterable[Tuple[Path, str]]) -> None:
        """Copy each file, with its secrets masked, if it still has that hash."""
        if self.stored is None:
            self.stored = set(names_in(self.layout.texts))
        for path, version in files:
            if version not in self.stored and self.files_left and not is_private_name(path.name):
                self.stored.add(version)
                with contextlib.suppress(OSError):
                    self._copy(path, version)

    def _copy(self, path: Path, version: str) -> None:
        if path.stat().st_size > min(MOST_BYTES_PER_FILE, self.bytes_left):
            return
        data = path.read_bytes()
        if digest(data) != version or b"\0" in data:
            return
        self.bytes_left -= len(data)
        self.files_left -= 1
        self.layout.texts.mkdir(parents=True, exist_ok=True)
        # No fsync, of which thousands would be slow: a copy that is cut short only counts as a change.
        draft = temporary_name(self.layout.texts / version)
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT, path.stat().st_mode & 0o666)
        with open(descriptor, "wb") as stream:
            stream.write(masked(data, self.secrets))
        draft.replace(self.layout.texts / version)

    def read(self, version: str) -> Optional[bytes]:
        try:
            return (self.layout.texts / version).read_bytes() if version.isalnum() else None
        except OSError:
            return None
