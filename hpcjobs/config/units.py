"""Parse and format seeds, sizes and times. A parser raises a ValueError that says what to write instead."""

import math
import re
from collections.abc import Collection

from ..records.layout import format_seeds

MAX_SEEDS = 100_000
_MEGABYTES = {"K": 1 / 1024, "M": 1, "G": 1024, "T": 1024**2}
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_TIME_PART = r"([0-9]+(?:\.[0-9]+)?) ?(d(?:ays?)?|h(?:rs?|ours?)?|m(?:ins?|inutes?)?|s(?:ecs?|econds?)?) ?"


def parse_seeds(text: str) -> tuple[int, ...]:
    seeds: set[int] = set()
    for part in text.split(","):
        match = re.fullmatch(r"([0-9]{1,20})(?:-([0-9]{1,20})(?::([0-9]{1,20}))?)?", part.strip())
        if not match:
            raise ValueError(f'"{part}" is not a seed or a range. Write seeds like 0-2, 1,5,9351 or 0-8:2.')
        first, last, step = int(match[1]), int(match[2] or match[1]), int(match[3] or 1)
        if last < first:
            raise ValueError(f'the range "{part}" runs backwards. Write {last}-{first}.')
        if step == 0:
            raise ValueError(f'the step in "{part}" is 0. Write 1 or more.')
        if len(seeds) + (last - first) // step >= MAX_SEEDS:
            raise ValueError(f"more than {MAX_SEEDS:,} seeds. Ask for fewer at once.")
        seeds.update(range(first, last + 1, step))
    return tuple(sorted(seeds))


def describe_seeds(seeds: Collection[int | None]) -> str:
    return f"{'seeds' if len(seeds) > 1 else 'seed'} {format_seeds(seeds)}"


def parse_megabytes(text: str) -> int:
    match = re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]+)?) ?(?:([KMGT])(?:i?B)?)?", text.strip(), re.IGNORECASE)
    if not match or float(match[1]) == 0:
        raise ValueError(f'"{text}" is not an amount of memory. Write it like 32G or 500M.')
    if not match[2]:
        raise ValueError(f'"{text}" has no unit, and Slurm would read megabytes. Write {text}G or {text}M.')
    return math.ceil(float(match[1]) * _MEGABYTES[match[2].upper()])


def format_megabytes(megabytes: int) -> str:
    return f"{megabytes // 1024}G" if megabytes % 1024 == 0 else f"{megabytes}M"


def parse_seconds(text: str) -> int:
    """Accept units, as in `1h30m`, and Slurm's forms: `90` and `90:00` are minutes, and `1-0` is a day."""
    text = text.strip().lower()
    match = re.fullmatch(r"(?:([0-9]{1,5})-)?([0-9]{1,9}(?::[0-9]{1,2}){0,2})", text)
    if match:
        fields = [int(field) for field in match[2].split(":")]
        units = (3600, 60, 1) if match[1] or len(fields) == 3 else (60, 1)
        seconds = int(match[1] or 0) * 86400 + sum(n * unit for n, unit in zip(fields, units, strict=False))
    elif len(text) < 60 and re.fullmatch(f"(?:{_TIME_PART})+", text):
        seconds = round(sum(float(n) * _SECONDS[unit[0]] for n, unit in re.findall(_TIME_PART, text)))
    else:
        seconds = 0
    if seconds <= 0:
        raise ValueError(f'"{text}" is not a length of time. Write it like 2h, 30m, 02:00:00 or 1-00:00:00.')
    return seconds


def format_seconds(seconds: float) -> str:
    days, rest = divmod(round(seconds), 86400)
    return (f"{days}-" if days else "") + f"{rest // 3600:02}:{rest // 60 % 60:02}:{rest % 60:02}"


def parse_count(text: str, least: int = 0) -> int:
    if re.fullmatch(r"[1-9][0-9]{9,}", text):
        raise ValueError(f"{text} is too large. Write a number below a billion.")
    if not re.fullmatch(r"[0-9]{1,9}", text) or int(text) < least:
        raise ValueError(f'"{text}" is not a whole number of {least} or more.')
    return int(text)


def parse_positive(text: str) -> int:
    return parse_count(text, 1)


def parse_switch(text: str) -> bool:
    if text.lower() not in ("true", "yes", "on", "false", "no", "off"):
        raise ValueError(f'"{text}" is not true or false.')
    return text.lower() in ("true", "yes", "on")


def parse_word(text: str) -> str:
    """Accept only text that needs no quotes, for an #SBATCH line or a module's name."""
    if not re.fullmatch(r"\w[\w.,+:@/-]*", text, re.ASCII):
        raise ValueError(f'"{text}" must be one word of letters, digits and . _ - + : / @')
    return text


def format_bytes(count: float) -> str:
    if count < 1024:
        return f"{count:.0f} B"
    for unit in ("KiB", "MiB", "GiB"):
        count /= 1024
        if count < 1024:
            return f"{count:.1f} {unit}"
    return f"{count / 1024:.1f} TiB"
