"""One HTML page that opens offline, and its plots as files."""

from .writing import write_report

__all__ = ["write_report"]
