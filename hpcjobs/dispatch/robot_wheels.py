"""Whether pip can install ManiSkill into this Python. The Makefile runs this file before any install."""

from __future__ import annotations

import importlib
import platform
import sys


def why_not_installable() -> str | None:
    """The reason and the fix. ManiSkill 3.0.1 needs wheels of SAPIEN and of mplib 0.1.1."""
    if platform.system() != "Linux":
        return None
    if platform.machine() != "x86_64":
        return (
            f"ManiSkill cannot be installed on {platform.machine()}: PyPI has SAPIEN for x86-64 only. "
            "The built-in robot jobs need such a machine. Jobs of your own run here."
        )
    if _refuses_manylinux():
        return (
            "ManiSkill cannot be installed into this Python, which refuses PyPI's manylinux wheels, as the "
            "Alliance's does. Give hpcjobs.yaml a `container`, and type: hpcjobs container build"
        )
    if sys.version_info >= (3, 13):
        return (
            f"ManiSkill cannot be installed into Python {platform.python_version()}: it needs mplib 0.1.1, "
            "which has no wheel after Python 3.12. Get that with `uv python install 3.12` or conda."
        )
    return None


def _refuses_manylinux() -> bool:
    """A distribution says so in a module named _manylinux (PEP 600)."""
    try:
        policy = importlib.import_module("_manylinux")
    except ImportError:
        return False
    if hasattr(policy, "manylinux_compatible"):
        return policy.manylinux_compatible(2, 17, "x86_64") is False
    return not getattr(policy, "manylinux2014_compatible", True)


if __name__ == "__main__":
    sys.exit(why_not_installable())
