"""For offbook's own processes, which begin by importing torch."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def libraries() -> Iterator[None]:
    """What they make lasts as long as the process, and the collector would go through it again and again."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
