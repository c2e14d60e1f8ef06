"""Check a JSON file of any size in little memory. Parsed whole, it takes up to ten times its size.

The text is cut at commas. `json` parses each piece, with the brackets that are open at its ends added.
"""

import json
import re
from pathlib import Path
from typing import Iterator, Tuple

PIECE_LENGTH = 1 << 20
LONGEST_STRING = 32 << 20


def checked_pieces(path: Path) -> Iterator[str]:
    """The file's text, in pieces that never split a string. Raises ValueError where it is not JSON."""
    with path.open("rb") as raw:
        encoding = json.detect_encoding(raw.read(4))
    with path.open(encoding=encoding, errors="surrogatepass", newline="") as stream:
        text, opened, line = stream.read(PIECE_LENGTH), "", 1
        while True:
            more = stream.read(max(PIECE_LENGTH, len(text) // 2))
            cut, still_open = _last_comma(text, opened) if more else (len(text), "")
            if cut or not more:
                _check(text[:cut], opened, still_open, line)
                yield text[:cut]
                line, opened = line + text.count("\n", 0, cut), still_open
            elif len(text) > LONGEST_STRING:
                raise ValueError(f"a value from line {line} on is longer than {LONGEST_STRING >> 20} MiB")
            if not more:
                return
            text = text[cut:] + more


def _last_comma(text: str, opened: str) -> Tuple[int, str]:
    """The place of the last comma inside brackets and outside strings, or 0; and the brackets open there."""
    parts = re.sub(r"\\.", "__", text).split('"')  # Those with an even index are outside strings.
    last = next((index for index in reversed(range(0, len(parts), 2)) if "," in parts[index]), 0)
    parts[last:] = [parts[last].rpartition(",")[0]]
    stack = list(opened)
    for bracket in re.findall(r"[][{}]", "".join(parts[::2])):
        if bracket in "[{":
            stack.append(bracket)
        elif stack:
            stack.pop()
    cut = sum(map(len, parts)) + last
    if cut and not stack:  # No JSON has a comma here, so the piece takes it in and fails its check.
        return cut + 1, ""
    return cut, "".join(stack)


def _check(piece: str, opened: str, still_open: str, line: int) -> None:
    before = opened.replace("{", '{"":') + "0" if opened else ""
    # One more item shows whether a comma may stand at the cut.
    after = {"": "", "[": ",0", "{": ',"":0'}[still_open[-1:]]
    after += still_open[::-1].replace("[", "]").replace("{", "}")
    try:
        json.loads(before + piece + after)
    except json.JSONDecodeError as error:
        raise ValueError(f"{error.msg}: line {line + error.lineno - 1}") from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
