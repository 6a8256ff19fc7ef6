"""Whether a gradient that was worked out by hand is still that of the loss. Anyone may copy, extend or edit a loss."""

import inspect
import sys
import zlib
from contextlib import suppress
from typing import Any

from .algorithms import copy_of, source_of


def fingerprint(*code: Any) -> int:
    return zlib.crc32("".join(map(inspect.getsource, code)).encode())


def is_unchanged(algorithm: str, expected: int, method: Any, *used: Any) -> bool:
    """Whether it belongs to that built-in algorithm or an exact copy, and with what it uses has that `fingerprint`."""
    with suppress(OSError, TypeError, KeyError):  # code that has no file
        text = inspect.getsource(sys.modules[type(method.__self__).__module__])
        shipped = source_of(algorithm).read_text("utf-8"), copy_of(algorithm)
        return text in shipped and fingerprint(method, *used) == expected
    return False
