"""The `notify` section: how a user learns that a submission has ended."""

from __future__ import annotations

import re
from typing import NamedTuple

from .document import SCALAR, YamlNode, described
from .resources import RESOURCES_SCHEMA, Resources, read_resources

NOTIFY_KEYS = {
    "mail": described(SCALAR, "The address that Slurm mails the counts to."),
    "command": described(SCALAR, "Shell code, which gets the counts in $HPCJOBS_SUMMARY."),
    "resources": RESOURCES_SCHEMA,
}


class Notify(NamedTuple):
    """`resources` changes the request of the small job that sends the notice."""

    mail: str | None
    command: str | None
    resources: YamlNode


def read_notify(node: YamlNode) -> Notify | None:
    if node.value in ("none", "false"):
        return None
    fields = node.fields(NOTIFY_KEYS) if isinstance(node.value, dict) else {}
    if not fields.keys() & {"mail", "command"}:
        node.fail("notify takes `mail`, `command` or both, like {mail: you@example.org}.")
    mail, command = (fields[key].text() if key in fields else None for key in ("mail", "command"))
    if mail is not None and (mail in ("true", "false") or not re.fullmatch(r"\w[\w.+@,-]*", mail)):
        fields["mail"].fail(f'"{mail}" is not a mail address. Write one like you@example.org.')
    resources = fields.get("resources", YamlNode(None, node.where, "resources"))
    read_resources(resources, Resources())
    return Notify(mail, command, resources)
