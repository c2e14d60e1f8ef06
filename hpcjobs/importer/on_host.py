"""A script's body as a job's command. Only what cannot change its meaning is taken out of the shell."""

from __future__ import annotations

from ..records.layout import format_seeds
from .draft import Draft, escape
from .parameters import Parameters
from .steps import SPECIAL, Step

THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def lift_start(steps: list[Step], draft: Draft, flags: set[str]) -> list[Step]:
    """Move the leading `set -e`, `cd` and `module load` into `flags` and the job. Returns the other steps."""
    rest: list[Step] = []
    is_early = True  # No step so far can affect what these do.
    for step in steps:
        if is_early and step.kind == "options":
            flags.update(step.words)
            draft.remark(("command",), step.comments)
        elif is_early and step.kind == "stay" and "PROJECT_DIR" not in {n for s in rest for n in s.assigned}:
            draft.remark(("command",), step.comments)
        elif is_early and step.kind == "modules":
            draft.put(("modules",), [*draft.fields.get("modules", []), *step.words])
            draft.remark(("modules",), step.comments)
        else:
            is_private = not step.is_export and not any(
                map(SPECIAL.fullmatch, set(step.assigned) - {"PROJECT_DIR"})
            )
            is_quiet = step.kind in ("echo", "stay") or only_makes_folders(step)
            is_early &= is_quiet or (step.kind == "assign" and is_private)
            rest.append(step)
    return rest


def loosening(flags: set[str]) -> list[str]:
    """Shell that turns off those of a job's options, `set -euo pipefail`, that the script does not have."""
    letters = "".join(letter for letter in "eu" if letter not in flags)
    words = [f"+{letters}"] if letters else []
    if "pipefail" not in flags:
        words.append("+o pipefail")
    return [f"set {' '.join(words)}"] if words else []


def unwanted_threads(draft: Draft, setup: str = "") -> list[str]:
    """The thread limits that every job gets, and that the script does not set itself."""
    return [name for name in THREADS if name not in draft.fields.get("env", {}) and name not in setup]


def unsetting(names: list[str]) -> list[str]:
    if not names:
        return []
    return [f"unset {' '.join(names)}  # hpcjobs would set {'these' if len(names) > 1 else 'it'}"]


def as_shell(steps: list[Step], params: Parameters, draft: Draft) -> list[str]:
    """The lines of the command. Plain assignments become parameters or `env`, and the rest stays as written."""
    lines: list[str] = []
    kept: list[Step] = []
    is_early = True  # No program has run yet, so an export can move to `env`.
    read: set[str] = set()
    has_hidden_readers = any(step.sees_everything for step in steps)
    for index, step in enumerate(steps):
        is_plain = step.kind == "assign" and not any(map(SPECIAL.fullmatch, step.assigned))
        is_plain = is_plain and all(_uses_only_parameters(params, step, name) for name in step.assigned)
        later = {name for other in steps[index + 1 :] for name in other.mentions} if is_plain else set()
        # A variable that nothing reads would be a parameter with no effect.
        is_plain &= step.is_export or has_hidden_readers or not (later | read).isdisjoint(step.assigned)
        if is_plain and step.is_export and is_early and read.isdisjoint(step.assigned):
            for name, value in step.assigned.items():
                draft.put(("env", name), params.in_env(name, value, name in later or step.had_default))
            draft.remark(params.key(step), step.comments)
            note_default(step, params, draft)
        elif is_plain:
            words = [f"{name}={params.add(name, value)}" for name, value in step.assigned.items()]
            line = " ".join(["export", *words] if step.is_export else words)
            lines += [*map(escape, step.lead), "  ".join([line, *map(escape, step.remarks)])]
            note_default(step, params, draft)
        else:
            lines += map(escape, [*step.lead, step.text])
            kept.append(step)
            is_early &= step.kind in ("assign", "echo", "stay") or only_makes_folders(step)
            read |= step.mentions
    note_shell(kept, "command", draft)
    return lines


def only_makes_folders(step: Step) -> bool:
    is_simple = step.statement.is_simple and "$(" not in step.text and "`" not in step.text
    return is_simple and step.names <= {"mkdir", "chmod"}


def _uses_only_parameters(params: Parameters, step: Step, name: str) -> bool:
    """Whether the value refers only to parameters. Otherwise it would duplicate another variable."""
    value, values = step.assigned[name], params.variables.values
    others = {getattr(part, "name", "") for part in value} & values.keys()
    return params.is_portable(value) and all(n in params.names or params.is_seed(values[n]) for n in others)


def note_default(step: Step, params: Parameters, draft: Draft) -> None:
    for name in step.assigned:
        if step.had_default and name in params.names:
            note = f"${name} no longer comes from your environment. To change it: {params.names[name]}=VALUE"
            draft.notes.append((step.statement.line, note))


def note_shell(steps: list[Step], key: str, draft: Draft) -> None:
    """Tell the user which lines were kept as shell."""
    numbers = [n for step in steps for n in range(step.statement.line, step.statement.last_line + 1)]
    if numbers:
        lines = f"{'lines' if len(numbers) > 1 else 'line'} {format_seeds(numbers).replace(',', ', ')}"
        draft.notes.append((numbers[0], f"kept as shell, in `{key}`: {lines}."))
