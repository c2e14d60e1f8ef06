"""Add a job to the text of hpcjobs.yaml, and leave every other byte as it is."""

from __future__ import annotations

import re

import yaml

from ..errors import InputError


def with_job(text: str, job: list[str], label: str) -> str:
    end = "\r\n" if "\r\n" in text else "\n"
    text += end * bool(text and not text.endswith("\n"))
    lines = re.split("(?<=\n)", text)[:-1]
    tree = yaml.compose(text, Loader=yaml.SafeLoader)
    pairs = tree.value if isinstance(tree, yaml.MappingNode) else []
    margin = pairs[0][0].start_mark.column if pairs else 0
    key, jobs = next(((k, v) for k, v in pairs if k.value == "jobs"), (None, None))
    if getattr(tree, "flow_style", False) or (getattr(jobs, "flow_style", False) and jobs and jobs.value):
        raise InputError(
            f"{label}:{key.start_mark.line + 1 if key else 1}: a job cannot be added inside {{ }}. "
            "Write each on its own lines, or copy it from --dry-run."
        )
    # A new job goes before the next key at the top, or the document's end, and before the comments on that.
    later = [k.start_mark.index for k, _ in pairs if key and k.start_mark.index > key.start_mark.index]
    place = text.count("\n", 0, min(later)) if later else len(lines)
    place = next((n for n, line in enumerate(lines[:place]) if line.rstrip() == "..."), place)
    indent = margin + 2
    if key is None or jobs is None:
        lines[place:place], place = [f"{' ' * margin}jobs:{end}"], place + 1
    elif isinstance(jobs, yaml.MappingNode) and jobs.value:
        indent = jobs.value[0][0].start_mark.column
        while lines[place - 1].startswith(" " * margin + "#") or not lines[place - 1].strip():
            place -= 1
    else:
        place = text.count("\n", 0, key.start_mark.index) + 1
        lines[place - 1] = re.sub(r":[ \t]*(\{\s*\}|null|~)", ":", lines[place - 1], count=1)
    lines[place:place] = [(line and " " * indent + line) + end for line in job]
    return "".join(lines)
