"""The run's log on disk, from which a resumed learner refills its replay.

A segment, `FIRST-LAST.chunks`, holds the chunks at those positions as the actors encoded them, and never changes.
Each chunk follows its position (8 bytes), its length and its CRC-32 (4 bytes each), all little-endian.
"""

import os
import struct
import uuid
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from .stores import Entry

_HEADER = struct.Struct("<QII")
Span = tuple[int, int]  # the first and last positions


class SegmentError(Exception):
    """A segment is missing or damaged."""


def _segments(folder: Path) -> list[tuple[int, int, Path]]:
    named = ((*path.stem.partition("-")[::2], path) for path in folder.glob("*.chunks"))
    return sorted((int(first), int(last), path) for first, last, path in named if (first + last).isdecimal())


def read_span(folder: Path, span: Span, sizes: dict[str, int]) -> Iterator[Entry]:
    """`sizes` is what `sizes_of` gave for the span when it was saved."""
    for name, size in sizes.items():
        path = folder / name
        if not path.is_file() or path.stat().st_size != size:
            raise SegmentError(f"its replay segment {path} is missing or cut short")
        with path.open("rb") as file:
            while len(header := file.read(_HEADER.size)) == _HEADER.size:
                position, length, checksum = _HEADER.unpack(header)
                chunk = file.read(min(length, size))
                if _checksum(position, chunk) != checksum:
                    raise SegmentError(f"its replay segment {path} does not match its checksum")
                if span[0] <= position <= span[1]:
                    yield position, chunk


def sizes_of(folder: Path, span: Span) -> dict[str, int]:
    """The segments that hold a span, in order."""
    return {
        path.name: path.stat().st_size
        for first, last, path in _segments(folder)
        if first <= span[1] and last >= span[0]
    }


def keep_only(folder: Path, names: set[str]) -> None:
    for _, _, path in _segments(folder):
        if path.name not in names:
            path.unlink()


def drop_after(folder: Path, position: int) -> None:
    """Deletes the segments of work that no checkpoint holds. Their positions are about to be used again."""
    keep_only(folder, {path.name for first, _, path in _segments(folder) if first <= position})


def _checksum(position: int, chunk: bytes) -> int:
    return zlib.crc32(chunk, position & 0xFFFFFFFF)


class SegmentWriter:
    def __init__(self, folder: Path) -> None:
        self._partial = folder / f".{uuid.uuid4().hex}.partial"  # its own, should another driver take over
        self._file: BinaryIO | None = None
        self._span = 0, 0

    def append(self, position: int, chunk: bytes) -> None:
        if self._file is None:
            self._file, self._span = self._partial.open("wb"), (position, position)
        self._file.write(_HEADER.pack(position, len(chunk), _checksum(position, chunk)) + chunk)
        self._span = self._span[0], position

    def seal(self) -> None:
        """Makes what was appended a segment."""
        if self._file is not None:
            self._file.flush()
            os.fsync(self._file.fileno())
            self._partial.replace(self._partial.with_name("{:012d}-{:012d}.chunks".format(*self._span)))
            self.close()

    def close(self) -> None:
        """Drops what was not sealed."""
        file, self._file = self._file, None
        self._partial.unlink(missing_ok=True)
        if file is not None:
            with suppress(OSError):  # the disk may be full
                file.close()
