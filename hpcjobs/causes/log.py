"""Read the end of a log: separate tracebacks from noise, and find the error that came last."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

_MAX_CHARACTERS = 256 * 1024
_MAX_LINES = 2000
_WIDTH_READ = 2000
_WIDTH_SHOWN = 400
_LINES_SHOWN = 30
_CONTEXT = 20
# An exception's message may run over several lines, and those look like any later output.
_MESSAGE_LINES = 8
_MAX_DISTANCE = 20  # An error that is followed by more ordinary lines than this did not end the program.

# From Slurm 25.05 a timestamp replaces slurmstepd's name. A progress bar may come first on the same line.
STEPD = r"(slurmstepd[\w.-]{0,64}:|\[[0-9][0-9T:.+ -]{8,40}\]) error: "

_COLOUR = re.compile(r"\x1b\[[0-9;?]{0,40}[A-Za-z]")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_PREFIX = re.compile(r"^\[rank[0-9]+\]: ?|^ +(?=what\(\):)")
_NEW_ATTEMPT = re.compile(r"\[hpcjobs [0-9: -]{19}\] attempt [0-9]+ on ")
_HEADER = "Traceback (most recent call last):"
_EXCEPTION = re.compile(r"(?!srun:|wandb:|slurmstepd|INFO:|WARNING:)[A-Za-z_][\w.<>]*(:|$)")
_RAISED_FROM = "The above exception was the direct cause"
_PROGRESS_BAR = re.compile(r"[0-9]%\||(it/s|s/it)[\],]")

# These tracebacks are printed, but do not end the program.
_NOT_FATAL = re.compile(r"Exception ignored |Exception in thread |--- Logging error ---")
# These only report that a child failed. The child's own error is further up.
_CHILD_FAILED = re.compile(r"[\w.]*\b(ChildFailedError|CalledProcessError|ProcessExitedException)\b")
# What the shell, Slurm, the supervisor and common libraries print when any program ends.
_BOILERPLATE = re.compile(
    r"^(\[hpcjobs |srun: |wandb: |\++ |frame #|Exception raised from |terminate called |[│╭╰])"
    r"|^(CUDA kernel errors might|For debugging consider|Compile with `TORCH_USE|Search for `cuda)"
    r"|^(Fatal Python error: Aborted|(Current thread|Thread) 0x|Extension modules: |NVML library version)"
    r"|^INFO: {4}|Aborted +\(core dumped\)|torch[./]distributed[./]elastic|\[svulkan2\]|" + STEPD
)
_WARNING = re.compile(r"Warning: |\bWARN(ING)?\b|\bwarning[:\]]|^\[?W[0-9]{0,4} ")
_INFO = re.compile(r"\b(INFO|DEBUG)\b|\b(info|debug)[:\]]")
_CARRIED_ON = re.compile(
    r"\b(retrying|will retry|trying again|falling back|continuing|ignoring|skipping|using (the )?cpu)\b"
    r"|\b(step|epoch|iter|iteration|episode)[ :=]{1,3}[0-9]",
    re.IGNORECASE,
)
_ERROR = re.compile(
    r"(Error|Exception|\berror|\bERROR|\bFATAL|\bfatal)[:\]]|^(ERROR|FATAL|KeyboardInterrupt)\b"
    r"|Segmentation fault|Bus error|Illegal instruction|\bKilled\b|No such file or directory"
)


@dataclass(frozen=True)
class Error:
    """A line that may say why the program ended."""

    line: str
    next_line: str
    context: Sequence[str]  # What led up to it, its traceback included.
    distance: int  # How many lines of ordinary output follow it.
    message_lines: int = 0  # How many of those may be the rest of its own message.


@dataclass(frozen=True)
class _Traceback:
    header: int
    exception: int


def shorten(line: str, width: int = _WIDTH_SHOWN) -> str:
    half = (width - 5) // 2
    return line if len(line) <= width else f"{line[:half]} ... {line[-half:]}"


def split(text: str) -> list[str]:
    """The last lines with text, without colours or ranks. Each redraw of a progress bar is a line."""
    raw = re.split(r"[\r\n]+", _COLOUR.sub("", text[-_MAX_CHARACTERS:]))[-_MAX_LINES:]
    lines = (_PREFIX.sub("", shorten(_CONTROL.sub("", line), _WIDTH_READ)).rstrip() for line in raw)
    return [line for line in lines if line]


def last_attempt(text: str) -> list[str]:
    """The lines of the last attempt only. A requeued job appends to the same log."""
    lines = split(text)
    starts = [number for number, line in enumerate(lines) if _NEW_ATTEMPT.search(line)]
    return lines[starts[-1] + 1 :] if starts else lines


def final_errors(text: str) -> Iterator[Error]:
    """Lines that may be the final error, last first. Stops at a clear error, or if the program went on."""
    lines = last_attempt(text)
    tracebacks = {traceback.exception: traceback for traceback in _tracebacks(lines)}
    number, distance = _end_before_launcher(lines, tracebacks), 0
    while (number := number - 1) >= 0 and distance <= _MAX_DISTANCE:
        line = lines[number]
        if traceback := tracebacks.get(number):
            if _is_fatal(lines, traceback):
                yield from _exceptions(lines, tracebacks, traceback, distance)
                return
            number = traceback.header - 1
        elif _PROGRESS_BAR.search(line):
            distance += 1
        elif _is_noise(line):
            continue
        elif _CARRIED_ON.search(line):
            return
        elif _INFO.search(line):
            distance += 1
        elif not _WARNING.search(line):
            yield Error(line, _line(lines, number + 1), _context(lines, tracebacks, number, number), distance)
            if _ERROR.search(line):
                return
            distance += 1


def log_excerpt(log_tail: str) -> tuple[str, ...]:
    """The last traceback and what follows it, or else the last lines."""
    lines = _without_redraws(last_attempt(log_tail) or split(log_tail))
    tracebacks = {traceback.exception: traceback for traceback in _tracebacks(lines)}
    fatal = [traceback for traceback in tracebacks.values() if _is_fatal(lines, traceback)]
    own = [traceback for traceback in fatal if not _CHILD_FAILED.match(lines[traceback.exception])] or fatal
    shown = _with_later_lines(lines, own[-1]) if own else lines[-_LINES_SHOWN // 2 :]
    return tuple(map(shorten, shown))


def _with_later_lines(lines: list[str], traceback: _Traceback) -> list[str]:
    # The program may have caught this one and died later of something else, so the log's end is shown too.
    frames, rest = lines[traceback.header : traceback.exception], lines[traceback.exception :]
    rest = _elide(rest, 5, 7)
    return _elide(frames, 3, _LINES_SHOWN - len(rest) - 4) + rest


def _elide(lines: list[str], first: int, last: int) -> list[str]:
    return lines if len(lines) <= first + last + 1 else [*lines[:first], "...", *lines[-last:]]


def _without_redraws(lines: list[str]) -> list[str]:
    return [
        line
        for n, line in enumerate(lines)
        if not (_PROGRESS_BAR.search(line) and _PROGRESS_BAR.search(_line(lines, n + 1)))
    ]


def _tracebacks(lines: Sequence[str]) -> Iterator[_Traceback]:
    header = None
    for number, line in enumerate(lines):
        if line.endswith(_HEADER) and (not line[0].isspace() or _PROGRESS_BAR.search(line)):
            header = number
        elif header is not None and _EXCEPTION.match(line):
            yield _Traceback(header, number)
            header = None


def _is_noise(line: str) -> bool:
    # Tracebacks and warnings indent the source that they quote.
    return line[0].isspace() or bool(_BOILERPLATE.search(line))


def _is_fatal(lines: Sequence[str], traceback: _Traceback) -> bool:
    return not _NOT_FATAL.match(_line(lines, traceback.header - 1))


def _end_before_launcher(lines: Sequence[str], tracebacks: dict[int, _Traceback]) -> int:
    """The line at which the log would end without a launcher's final report that its child failed."""
    end = len(lines)
    for traceback in reversed(tracebacks.values()):
        if not _is_fatal(lines, traceback):
            continue
        later = [line for line in lines[traceback.exception + 1 : end] if not _is_noise(line)]
        went_on = any(_CARRIED_ON.search(line) or _ERROR.search(line) for line in later)
        if went_on or not _CHILD_FAILED.match(lines[traceback.exception]):
            break
        end = traceback.header
    return end


def _exceptions(
    lines: Sequence[str], tracebacks: dict[int, _Traceback], traceback: _Traceback, distance: int
) -> Iterator[Error]:
    """The exception, then those it was raised `from`. One that was merely being handled does not count."""
    while True:
        context = _context(lines, tracebacks, traceback.header, traceback.exception)
        yield Error(lines[traceback.exception], "", context, distance, _MESSAGE_LINES)
        earlier = [number for number in tracebacks if number < traceback.header]
        if not earlier or not _line(lines, traceback.header - 1).startswith(_RAISED_FROM):
            return
        traceback = tracebacks[earlier[-1]]


def _context(lines: Sequence[str], tracebacks: dict[int, _Traceback], start: int, end: int) -> Sequence[str]:
    after_last = max((number + 1 for number in tracebacks if number < start), default=0)
    return lines[max(after_last, start - _CONTEXT) : end]


def _line(lines: Sequence[str], number: int) -> str:
    return lines[number] if 0 <= number < len(lines) else ""
