"""Numba's options, for the loops of networks and tables. A division by zero gives infinity, as in NumPy."""

import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from numba import njit

_SHARED = zlib.crc32(b"".join(Path(__file__).with_name(name).read_bytes() for name in ("compiling.py", "tiles.py")))


def compiled(function: Callable[..., Any], **options: Any) -> Any:
    """Numba's cache notices a change to the function's own file alone, but it goes by the function's name."""
    function.__qualname__ += f"_{_SHARED:x}"
    return njit(function, cache=True, nogil=True, error_model="numpy", **options)


in_place = partial(compiled, _nrt=False)  # it allocates nothing, so no references are counted
# Such a function, which only compiled code calls. With no wrappers for Python it compiles sooner.
inner = partial(njit, error_model="numpy", _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)
inlined = inner(forceinline=True)
