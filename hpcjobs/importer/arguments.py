"""Find the arguments that a script reads, and make them parameters of its imported job."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ..bash import Kind, scan
from ..config.params import RESERVED
from .job_yaml import JobBuilder, escape
from .script import Script

ALL_ARGUMENTS = "arguments"  # The parameter for arguments that have no name of their own.
_READ = re.compile(
    r"\$(?P<bare>[1-9@*#])|\$\{(?P<braced>[1-9][0-9]?(?![0-9])|[@*]|#(?=\}))(?P<rest>[^}]*)"
    r"|\bgetopts\b|\bfor +\w+\s*[;\n]\s*do\b"
)
_READ_BY_OTHER_LANGUAGES = re.compile(r"(?i)\b(argv|argparse|args|commandArgs|click|fire|hydra|typer|tyro)\b")
_NOT_EXPANDED = {Kind.SINGLE_QUOTES, Kind.ANSI_QUOTES, Kind.COMMENT, Kind.ESCAPE}


def _reads(script: Script) -> Iterator[tuple[int, re.Match[str]]]:
    """Each place where the shell reads the script's own arguments, with its statement's line."""
    for statement in script.shell.statements if script.shell else ():
        text = "\n".join(script.lines[statement.line - 1 : statement.last_line])
        if re.match(r"\s*(function\b|[\w:.-]+ *\(\s*\))", text) or not _READ.search(text):
            continue
        skipped = _NOT_EXPANDED | ({Kind.HEREDOC_BODY} if re.search(r"""<<-? *['"\\]""", text) else set())
        found = scan(text)
        for match in _READ.finditer(text):
            is_escaped = text[: match.start()].endswith(("\\", "$"))
            if not is_escaped and skipped.isdisjoint(found.kinds_at(match.start())):
                yield statement.line, match


def may_read_arguments(script: Script) -> bool:
    """False only if it certainly reads none. A file that it sources sees its arguments too."""
    hides_reads = any(command.name in ("source", ".", "eval") for command in script.commands)
    return not script.shell or hides_reads or bool(_READ.search(script.code) or "BASH_ARG" in script.code)


def put_arguments(script: Script, builder: JobBuilder) -> list[str]:
    """Add a parameter for each argument. Returns the shell that sets $1, $2 and so on from them."""
    reads = list(_reads(script))
    if not reads and (script.shell or not _READ_BY_OTHER_LANGUAGES.search(script.code)):
        return []
    places = [match["bare"] or match["braced"] or "@" for _, match in reads]
    count = max((int(place) for place in places if place.isdecimal()), default=0)
    defaults = [_default([match for _, match in reads], number) for number in range(1, count + 1)]
    shifts = [command for command in script.commands if command.name == "shift"]
    takes_more = not count or bool(shifts) or "@" in places or "*" in places
    # Filling in a default would change $# and "$@". After several shifts or a `set --`, $1 is another word.
    is_renumbered = len(shifts) > 1 or any(command.is_in_loop for command in shifts)
    is_renumbered |= any(command.texts[:2] == ["set", "--"] for command in script.commands)
    if is_renumbered or ((takes_more or "#" in places) and any(text is not None for text in defaults)):
        defaults, takes_more = [], True
    names: list[str] = []
    for number, default in enumerate(defaults, 1):
        names.append(_name(script, number, names))
        given = {} if default is None else {"default": escape(default)}
        builder.put(("params", names[-1]), {"type": "str", **given})
    words = [f"{{{{ {name} }}}}" for name in names]
    told = [f"${number} is the parameter `{name}`" for number, name in enumerate(names, 1)]
    lines = [" ".join(["set --", *words])]
    if takes_more:
        builder.put(("params", ALL_ARGUMENTS), "")
        told.append(f"`{ALL_ARGUMENTS}` holds {'the rest' if names else 'the arguments'}, split at spaces")
        lines = [f"words={{{{ {ALL_ARGUMENTS} }}}}; set -f; {lines[0]} $words; set +f; unset words"]
    builder.notes.append((reads[0][0] if reads else 1, f"{'; '.join(told)}."))
    return lines


def _default(reads: list[re.Match[str]], number: int) -> str | None:
    """None if the argument is required. An empty one leaves the script to compute its own default."""
    rests = {match["rest"] or "" for match in reads if str(number) in (match["bare"], match["braced"])}
    fallbacks = {rest.removeprefix(":")[1:] for rest in rests if rest.startswith((":-", "-"))}
    if rests and not fallbacks:
        return None
    is_plain = len(rests) == 1 and re.fullmatch(r"[\w./:,+=@-]*", min(fallbacks), re.ASCII)
    return min(fallbacks) if is_plain else ""


def _name(script: Script, number: int, taken: list[str]) -> str:
    """The variable to which the script assigns the argument, in lower case, or else argN."""
    assignment = re.compile(rf"""([A-Za-z]\w*)="?\$(?:{number}|\{{{number}(?::?[-?].*)?\}})"?""", re.ASCII)
    lines = {line for line, _ in _reads(script)}
    words = (word for command in script.commands for word in command.all_words if word.line in lines)
    match = next(filter(None, (assignment.fullmatch(word.text) for word in words)), None)
    name = match[1].lower() if match else f"arg{number}"
    while name in (*RESERVED, *taken, ALL_ARGUMENTS):
        name = f"script_{name}"
    return name


def required_parameters(builder: JobBuilder) -> list[str]:
    params = builder.fields.get("params", {})
    return [name for name, param in params.items() if isinstance(param, dict) and "default" not in param]
