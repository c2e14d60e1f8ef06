"""What an entry in the table of causes is made of."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Cause:
    """`name` is stored and must not change. In a fix, `{retry}`, `{submit}` and `{accept}` are commands."""

    name: str
    summary: str
    fix: str
    host_fix: str = ""  # Replaces `fix` for a run that is known to have had no container.

    @property
    def fix_without_run(self) -> str:
        """For a refusal by sbatch, and for `doctor` and `preflight`, which leave no run to retry."""
        return self.fix.replace("{retry}", "the same command").replace("{submit}", "the same command")


@dataclass(frozen=True)
class Rule:
    cause: Cause
    pattern: str
    preceded_by: str = ""  # For an ambiguous message: a pattern that a line shortly before it must match.
    lines_after: int = 0  # How many lines of ordinary output may follow the error.
    is_vague: bool = False  # It yields to any known error that this one was raised from.


def rules(
    name: str,
    summary: str,
    fix: str,
    *patterns: str | tuple[str, str],
    host_fix: str = "",
    lines_after: int = 0,
    is_vague: bool = False,
) -> list[Rule]:
    """One rule for each pattern. A pair holds the pattern of an earlier line, then that of the error."""
    cause = Cause(name, summary, fix, host_fix)
    pairs = [("", pattern) if isinstance(pattern, str) else pattern for pattern in patterns]
    return [Rule(cause, pattern, earlier, lines_after, is_vague) for earlier, pattern in pairs]
