"""The parts of an `apptainer exec` or `singularity run`."""

from __future__ import annotations

import os
from dataclasses import dataclass

from ...bash import Command, Word

_APPTAINER_OPTIONS_WITH_VALUE = {
    *("-B", "--bind", "--env", "--env-file", "-H", "--home", "--mount", "-o", "--overlay", "--pwd", "--cwd"),
    *("-S", "--scratch", "-W", "--workdir", "--app", "--network", "--network-args", "--hostname", "--dns"),
    *("--no-mount", "--security", "--add-caps", "--drop-caps", "--fusemount", "--cpus", "--memory"),
}


@dataclass(frozen=True)
class Call:
    """An `apptainer exec` or `run`, or the same with `singularity`."""

    line: int
    launcher: list[Word]  # The words before `apptainer`, like `srun`.
    verb: str
    options: list[tuple[str, str | None]]
    arguments: list[Word]  # The image, and then the command.


def read_call(command: Command) -> Call | None:
    names = [os.path.basename(text) for text in command.texts]
    start = next((n for n, name in enumerate(names) if name in ("apptainer", "singularity")), len(names))
    verb = next((n for n in range(start + 1, len(names)) if not names[n].startswith("-")), None)
    if verb is None or names[verb] not in ("exec", "run") or command.name in ("echo", "printf"):
        return None
    options: list[tuple[str, str | None]] = [(text, None) for text in command.texts[start + 1 : verb]]
    rest = command.words[verb + 1 :]
    while rest and rest[0].text.startswith("-"):
        name, equals, value = rest.pop(0).text.partition("=")
        if not equals and name in _APPTAINER_OPTIONS_WITH_VALUE and rest:
            options.append((name, rest.pop(0).text))
        else:
            options.append((name, value if equals else None))
    return Call(command.words[start].line, command.words[:start], names[verb], options, rest)
