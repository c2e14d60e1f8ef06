"""The supervisor that every script carries to the compute node.

These modules use the standard library alone and run on Python 3.6. `render` copies them into the script,
in the order below and without their relative imports, so their top-level names must not collide.
"""

VERSION = 3
MODULES = (
    "layout",
    "records",
    "policy",
    "advice",
    "permissions",
    "secrets",
    "fingerprints",
    "sources",
    "processes",
    "scheduler",
    "outputs",
    "claim",
    "readiness",
    "values",
    "totals",
    "rows",
    "metrics",
    "gates",
    "environment",
    "watch",
    "beginning",
    "log_scan",
    "crew",
    "attempt",
    "visit",
    "task",
    "pack",
    "supervisor",
)
