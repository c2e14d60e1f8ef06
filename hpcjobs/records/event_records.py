"""The records of a TensorBoard event file: a length, its checksum, the event, and the event's checksum."""

import os
import struct
from pathlib import Path
from typing import Iterator

HEADER, FOOTER = 12, 4
LONGEST_SCALARS = 1 << 16  # Longer records hold pictures, videos or graphs.


class BrokenRecord(Exception):
    """From `offset` on the file holds no whole record. A writer that was killed leaves such an end."""

    def __init__(self, offset: int, header: bytes) -> None:
        super().__init__(offset)
        self.offset = offset
        self.header = header


def is_event_file(path: Path) -> bool:
    return "tfevents" in path.name and not path.name.startswith("._") and path.suffix != ".profile-empty"


def small_records(path: Path) -> Iterator[bytes]:
    """Each record that may hold scalars, whole. Of the others it yields only the header."""
    with path.open("rb") as stream:
        size, offset = os.fstat(stream.fileno()).st_size, 0
        while offset < size:
            header = stream.read(HEADER)
            length = struct.unpack_from("<Q", header)[0] if len(header) == HEADER else 0
            if not length or offset + HEADER + length + FOOTER > size:
                raise BrokenRecord(offset, header)
            offset += HEADER + length + FOOTER
            if length > LONGEST_SCALARS:
                stream.seek(offset)
                yield header
            else:
                yield header + stream.read(length + FOOTER)
