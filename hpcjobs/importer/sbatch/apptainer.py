"""The parts of an `apptainer exec` or `singularity run`."""

from __future__ import annotations

import os
from dataclasses import dataclass

from ...bash import Command, Word

_WITH_VALUE = {
    *("-B", "--bind", "--env", "--env-file", "-H", "--home", "--mount", "-o", "--overlay", "--pwd", "--cwd"),
    *("-S", "--scratch", "-W", "--workdir", "--app", "--network", "--network-args", "--hostname", "--dns"),
    *("--no-mount", "--security", "--add-caps", "--drop-caps", "--fusemount", "--cpus", "--memory"),
}


@dataclass(frozen=True)
class Call:
    """`launcher` is what comes first, like `srun`. `arguments` start with the image."""

    line: int
    launcher: list[Word]
    verb: str
    options: list[tuple[str, str | None]]
    arguments: list[Word]


def read_call(command: Command) -> Call | None:
    names = [os.path.basename(text) for text in command.texts]
    place = next((n for n, name in enumerate(names) if name in ("apptainer", "singularity")), len(names))
    verb = next((n for n in range(place + 1, len(names)) if not names[n].startswith("-")), None)
    if verb is None or names[verb] not in ("exec", "run") or command.name in ("echo", "printf"):
        return None
    options: list[tuple[str, str | None]] = [(text, None) for text in command.texts[place + 1 : verb]]
    rest = command.words[:verb:-1]
    while rest and rest[-1].text.startswith("-"):
        name, equals, value = rest.pop().text.partition("=")
        if not equals and name in _WITH_VALUE and rest:
            options.append((name, rest.pop().text))
        else:
            options.append((name, value if equals else None))
    return Call(command.words[place].line, command.words[:place], names[verb], options, rest[::-1])
