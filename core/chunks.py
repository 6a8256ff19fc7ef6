"""A chunk of experience, and its form in the replay service and on disk.

An encoded chunk is a 4-byte length, a JSON header of that length, and one zstd frame that holds the columns in order.
"""

import json
import struct
import threading
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import zstandard

Columns = dict[str, np.ndarray]

_LENGTH = struct.Struct("<I")


class _Codec(threading.local):
    """Making these costs more than a small chunk does."""

    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(level=1)
        self.decompressor = zstandard.ZstdDecompressor()


_codec = _Codec()


class Stamp(NamedTuple):
    actor: int
    incarnation: int  # how often this actor has been started afresh
    sequence: int
    version: int  # of the weights that acted


@dataclass(frozen=True)
class Chunk:
    stamp: Stamp
    steps: int
    columns: Columns  # all of one length
    notes: dict[str, Any] = field(default_factory=dict)  # for metrics: finished episodes, simulations


def encode(chunk: Chunk) -> bytes:
    layout = [(name, column.dtype.str, column.shape) for name, column in chunk.columns.items()]
    header = json.dumps({"stamp": chunk.stamp, "steps": chunk.steps, "notes": chunk.notes, "layout": layout}).encode()
    raw = b"".join(np.ascontiguousarray(column).data for column in chunk.columns.values())
    return _LENGTH.pack(len(header)) + header + _codec.compressor.compress(raw)


def decode(data: bytes) -> Chunk:
    """The columns are read-only views of one buffer."""
    header, body = _split(data)
    raw = _codec.decompressor.decompress(body)
    columns, offset = {}, 0
    for name, dtype, shape in header["layout"]:
        columns[name] = np.ndarray(shape, dtype, raw, offset)
        offset += columns[name].nbytes
    return Chunk(Stamp(*header["stamp"]), header["steps"], columns, header["notes"])


def _split(data: bytes) -> tuple[dict[str, Any], memoryview]:
    end = _LENGTH.size + _LENGTH.unpack_from(data)[0]
    return json.loads(data[_LENGTH.size : end]), memoryview(data)[end:]


class RepeatFilter:
    """Drops a chunk that was sent twice, as a client's retry may do."""

    def __init__(self) -> None:
        self._newest: dict[tuple[int, int], int] = {}

    def is_new(self, stamp: Stamp) -> bool:
        sender = stamp.actor, stamp.incarnation
        if stamp.sequence <= self._newest.get(sender, -1):
            return False
        self._newest[sender] = stamp.sequence
        return True
