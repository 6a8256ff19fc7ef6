"""The clock of a run's budget."""

import functools
import time
from typing import Any


@functools.cache
def _compiler_timer() -> Any:
    from numba.core import event

    event.register("numba:compiler_lock", timer := event.TimingListener())
    return timer


def working_seconds() -> float:
    """It stands still while this process compiles, which on a first run can take longer than a short budget."""
    timer = _compiler_timer()
    return time.monotonic() - (timer.duration if timer.done else 0)
