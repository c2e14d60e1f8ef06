"""Add a job to the text of hpcjobs.yaml, and leave every other byte as it is."""

from __future__ import annotations

import re

import yaml

from ..errors import InputError
from .draft import _indented


def with_job(text: str, job: list[str], label: str) -> str:
    """Add a job's lines to the text of hpcjobs.yaml, and leave the rest of the text as it is."""
    end = "\r\n" if "\r\n" in text else "\n"
    if text and not text.endswith("\n"):
        text += end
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
    # The job goes at the end of `jobs`: before the next top-level key and its comments, if there is one.
    later = [k.start_mark.index for k, _ in pairs if key and k.start_mark.index > key.start_mark.index]
    row = text.count("\n", 0, min(later)) if later else len(lines)
    row = next((n for n, line in enumerate(lines[:row]) if line.rstrip() == "..."), row)
    indent = margin + 2
    if key is None or jobs is None:
        lines.insert(row, f"{' ' * margin}jobs:{end}")
        row += 1
    elif isinstance(jobs, yaml.MappingNode) and jobs.value:
        indent = jobs.value[0][0].start_mark.column
        while lines[row - 1].startswith(" " * margin + "#") or not lines[row - 1].strip():
            row -= 1
    else:
        row = text.count("\n", 0, key.start_mark.index) + 1
        lines[row - 1] = re.sub(r":[ \t]*(\{\s*\}|null|~)", ":", lines[row - 1], count=1)
    lines[row:row] = [line + end for line in _indented(job, indent)]
    return "".join(lines)
