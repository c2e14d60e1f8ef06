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

SERVER_LINE = "[server] "

_COLOUR = re.compile(r"\x1b\[[0-9;?]{0,40}[A-Za-z]")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
# Ranks, as `srun --label` and torch give them, and the indent of two kinds of message.
_PREFIX = re.compile(r"^( {0,4}[0-9]{1,5}: )?(\[rank[0-9]+\]: ?| +(?=what\(\):|\([0-9]\) [A-Z]))?")
_NEW_ATTEMPT = re.compile(r"\[hpcjobs [0-9: -]{19}\] attempt [0-9]+ on ")
_HEADER = "Traceback (most recent call last):"
_EXCEPTION = re.compile(r"(?!srun:|wandb:|slurmstepd|INFO:|WARNING:)[A-Za-z_][\w.<>]*(:|$)")
_RAISED_FROM = "The above exception was the direct cause"
_PROGRESS_BAR = re.compile(r"[0-9]%\||(it/s|s/it)[\],]")

# These tracebacks are printed, but do not end the program.
_NOT_FATAL = re.compile(
    r"Exception ignored |Exception in thread |--- Logging error ---|.{0,100}Jax plugin configuration error"
)
# These only report that a child failed. The child's own error is further up.
_CHILD_FAILED = re.compile(
    r"[\w.]*\b(ChildFailedError|CalledProcessError|ProcessExitedException|BrokenProcessPool)\b"
    r"|RuntimeError: .{0,200}gloo.{0,200}Connection (closed|reset) by peer"
)
# So do these, where they come from a pipe between processes.
_PIPE_CLOSED = re.compile(r"(EOFError|BrokenPipeError|ConnectionResetError)\b")
_PIPE_FRAME = "multiprocessing/connection.py"
_CRASH = "Segmentation fault"
# A crash near one of these came while Python or Isaac Sim was shutting down.
_EXITING = re.compile(r"^Exception ignored |<no Python frame>|App Shutting Down|Recursive unloadAllPlugins")
# Slurm and SAPIEN print much that is harmless, but not these.
_NEVER_NOISE = re.compile(
    r"^srun: error: CPU binding outside|error: execve\(\): |\] Failed to create renderer with error"
)
# torch prints the tensor below this message, and only the tensor tells NaN from other bad values.
_VALUES_FOLLOW = "but found invalid values:"
_KERNEL_SOURCE = "nvrtc compilation failed:"
_OWN_STATUS = re.compile(r"^\[hpcjobs .{0,500}(?:exited|failed) with status ([0-9]{1,3})\b")
_CHILD_STATUS = re.compile(r"\bexit ?(?:status|code) {0,2}:? ([0-9]{1,3})\b")
# What the shell, Slurm, the supervisor and common libraries print when any program ends.
_BOILERPLATE = re.compile(
    r"^(\[hpcjobs |srun: |wandb: |\++ |frame #|Exception raised from |terminate called |[│╭╰])"
    r"|^(CUDA kernel errors might|For debugging consider|Compile with `TORCH_USE|Search for `cuda)"
    r"|^(Fatal Python error: Aborted|(Current thread|Thread) 0x|Extension modules: |NVML library version)"
    r"|^(For simplicity, JAX has removed|Set the environment variable HYDRA_FULL_ERROR|full_key: |-{20}$)"
    r"|^Hint: If you want to see a list of allocated tensors|^Process [\w:-]{1,60}:$"
    r"|Unable to register cu\w{1,6} factory|failed call to cuInit|computation placer already registered"
    r"|' thrown while requesting "
    r"|^[0-9]+ (successful operations|derived errors ignored)\.|^ERROR conda\.cli\.main_run:"
    r"|\[Warning\] \[|\[carb\.crashreporter|^\[[0-9.]{1,12}s\] |^There was an error running python"
    r"|^INFO: {4}|Aborted +\(core dumped\)|torch[./]distributed[./]elastic|\[svulkan2\]|" + STEPD
)
# TensorFlow and XLA give the level as one letter, before or after the time.
_WARNING = re.compile(r"Warning[:\]] |\bWARN(ING)?\b|\bwarning[:\]]|^\[?W[0-9]{0,4} |^[0-9 :.-]{19,30}: W ")
_INFO = re.compile(r"\b(INFO|DEBUG)\b|\b(info|debug)[:\]]|\[Info\]|^I[0-9]{4} |^[0-9 :.-]{19,30}: I ")
_PROGRESS = re.compile(r"\b(step|epoch|iter|iteration|episode)[ :=]{1,3}[0-9]", re.IGNORECASE)
_CARRIED_ON = re.compile(
    r"\b(retrying|will retry|trying again|falling back|continuing|ignoring|skipping|using (the )?cpu)\b"
    r"|" + _PROGRESS.pattern,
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
    """The lines of the last attempt only. A requeued job appends to the same log.

    Those of the job's server are left out, since they come in between and after the command's own.
    """
    lines = [line for line in split(text) if not line.startswith(SERVER_LINE.rstrip())]
    starts = [number for number, line in enumerate(lines) if _NEW_ATTEMPT.search(line)]
    return lines[starts[-1] + 1 :] if starts else lines


def final_errors(lines: list[str]) -> Iterator[Error]:
    """Lines that may be the final error, last first. Stops at a clear error, or if the program went on."""
    lines = _without_kernel_source(lines)
    tracebacks = {traceback.exception: traceback for traceback in _tracebacks(lines)}
    end = _end_before_launcher(lines, tracebacks)
    yield from _errors_before(lines, tracebacks, end)
    # With no error before it, the echo is all that tells of a child that was killed.
    has_own_error = any(number < end and _is_fatal(lines, own) for number, own in tracebacks.items())
    echo = next((own for own in tracebacks.values() if own.header == end), None)
    if echo and not has_own_error:
        yield from _exceptions(lines, tracebacks, echo, 0)


def _errors_before(lines: Sequence[str], tracebacks: dict[int, _Traceback], number: int) -> Iterator[Error]:
    distance = 0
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
        elif _CRASH in line:
            yield Error(line, "", _before_crash(lines, tracebacks, number), distance)
            if not _crashed_while_exiting(lines, tracebacks, number):
                return
        elif not _WARNING.search(line):
            context = _context(lines, tracebacks, number, number)
            yield Error(line, _line(lines, number + 1), context, distance)
            if _ERROR.search(line):
                return
            distance += 1


def since_progress(lines: Sequence[str]) -> Sequence[str]:
    """The lines after the last sign that the program was at work. It survived whatever came before."""
    working = [number for number, line in enumerate(lines) if _PROGRESS.search(line) and not _is_noise(line)]
    return lines[working[-1] + 1 :] if working else lines


def rules_out_status(lines: Sequence[str], status: int) -> bool:
    """Whether the command is known to have ended with another status, and no child with this one."""
    own = [int(match[1]) for line in lines if (match := _OWN_STATUS.search(line))]
    children = [int(match[1]) for line in lines if (match := _CHILD_STATUS.search(line))]
    return bool(own) and status not in (own[-1], *children)


def went_on_after(lines: Sequence[str], number: int) -> bool:
    """Whether the program worked on after this line, or raised an exception that is no echo."""
    later = lines[number + 1 :]
    last = _last_traceback(later)
    return len(since_progress(later)) < len(later) or bool(last and not _is_echo(later, last))


def last_error(log_tail: str) -> tuple[str, ...]:
    """The last exception and the frame that raised it, or else the last line that is not noise."""
    lines = last_attempt(log_tail)
    if last := _last_traceback(lines):
        frames = [line for line in lines[last.header : last.exception] if line.startswith('  File "')]
        return (*frames[-1:], lines[last.exception])
    return tuple(line for line in lines if not _is_noise(line) and not _PROGRESS_BAR.search(line))[-1:]


def stated_error(log_tail: str) -> str | None:
    """The message of a program whose last line is `error: ...`, as it is when one of ours refuses."""
    line = next((line for line in reversed(last_attempt(log_tail)) if not _is_noise(line)), "")
    return line.removeprefix("error: ") if line.startswith("error: ") else None


def log_excerpt(log_tail: str) -> tuple[str, ...]:
    """The last traceback and what follows it, or else the last lines."""
    lines = _without_redraws(last_attempt(log_tail) or split(log_tail))
    last = _last_traceback(lines)
    return tuple(map(shorten, _with_later_lines(lines, last) if last else lines[-_LINES_SHOWN // 2 :]))


def _last_traceback(lines: Sequence[str]) -> _Traceback | None:
    """An echo only if there is no other."""
    fatal = [traceback for traceback in _tracebacks(lines) if _is_fatal(lines, traceback)]
    own = [traceback for traceback in fatal if not _is_echo(lines, traceback)] or fatal
    return own[-1] if own else None


def _with_later_lines(lines: list[str], traceback: _Traceback) -> list[str]:
    # The program may have caught this one and died later of something else, so the log's end is shown too.
    frames, rest = lines[traceback.header : traceback.exception], lines[traceback.exception :]
    rest = _elide(rest, 5, 7)
    return _elide(frames, 3, _LINES_SHOWN - len(rest) - 4) + rest


def _elide(lines: list[str], first: int, last: int) -> list[str]:
    return lines if len(lines) <= first + last + 1 else [*lines[:first], "...", *lines[-last:]]


def _without_kernel_source(lines: list[str]) -> list[str]:
    """When nvrtc fails, torch ends its message with the whole source of the kernel."""
    if _KERNEL_SOURCE not in lines:
        return lines
    start = lines.index(_KERNEL_SOURCE)
    end = max((number for number in range(start, len(lines)) if lines[number] == "}"), default=start)
    return lines[:start] + lines[end + 1 :]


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
    return line[0].isspace() or bool(_BOILERPLATE.search(line) and not _NEVER_NOISE.search(line))


def _is_echo(lines: Sequence[str], traceback: _Traceback) -> bool:
    """Whether it only says that another process failed."""
    exception, frames = lines[traceback.exception], lines[traceback.header : traceback.exception]
    if _PIPE_CLOSED.match(exception):
        return any(_PIPE_FRAME in frame for frame in frames)
    return bool(_CHILD_FAILED.match(exception))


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
        if went_on or not _is_echo(lines, traceback):
            break
        end = traceback.header
    return end


def _exceptions(
    lines: Sequence[str], tracebacks: dict[int, _Traceback], traceback: _Traceback, distance: int
) -> Iterator[Error]:
    """The exception, then those it was raised `from`. One that was merely being handled does not count."""
    while True:
        context = _context(lines, tracebacks, traceback.header, traceback.exception)
        yield Error(_message(lines, traceback.exception), "", context, distance, _MESSAGE_LINES)
        earlier = [number for number in tracebacks if number < traceback.header]
        if not earlier or not _line(lines, traceback.header - 1).startswith(_RAISED_FROM):
            return
        traceback = tracebacks[earlier[-1]]


def _message(lines: Sequence[str], number: int) -> str:
    if not lines[number].endswith(_VALUES_FOLLOW):
        return lines[number]
    return " ".join(line.strip() for line in lines[number : number + _MESSAGE_LINES])[:_WIDTH_READ]


def _before_crash(lines: Sequence[str], tracebacks: dict[int, _Traceback], number: int) -> Sequence[str]:
    """Leaves out Python's dump of its stacks, which can be of any length."""
    after_last = max((end + 1 for end in tracebacks if end < number), default=0)
    return since_progress([line for line in lines[after_last:number] if not _is_noise(line)][-_CONTEXT:])


def _crashed_while_exiting(lines: Sequence[str], tracebacks: dict[int, _Traceback], number: int) -> bool:
    """Whether the crash at this line only followed an exception that had already ended the program."""
    fatal = [end for end, traceback in tracebacks.items() if end < number and _is_fatal(lines, traceback)]
    return bool(fatal) and any(map(_EXITING.search, lines[fatal[-1] :]))


def _context(lines: Sequence[str], tracebacks: dict[int, _Traceback], start: int, end: int) -> Sequence[str]:
    after_last = max((number + 1 for number in tracebacks if number < start), default=0)
    return lines[max(after_last, start - _CONTEXT) : end]


def _line(lines: Sequence[str], number: int) -> str:
    return lines[number] if 0 <= number < len(lines) else ""
