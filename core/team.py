"""Python calls on torch's own threads. Those spin between operations, so any other thread would wait for a core."""

import ctypes
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager

import torch

_TASK = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_parallel = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)  # of the OpenMP that torch is linked to


def team_size() -> int:
    return torch.get_num_threads() if _parallel else 1


def parts_of(count: int, fewest: int) -> list[slice]:
    """A batch in even parts: one for each thread, as far as each then has `fewest`."""
    parts = max(1, min(team_size(), count // fewest))
    return [slice(count * part // parts, count * (part + 1) // parts) for part in range(parts)]


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Ctrl-C waits until the end. ctypes would lose it, and Numba crashes if it comes as arrays are returned."""
    handler, came = signal.getsignal(signal.SIGINT), []
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    signal.signal(signal.SIGINT, lambda *given: came.append(given))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if came:
            handler(*came[0])


@_uninterrupted()
def shared_out[T, R](work: Callable[[T], R], parts: Sequence[T]) -> list[R]:
    """`work` of each part. It gains only if it spends its time without the interpreter's lock."""
    if _parallel is None or len(parts) == 1:
        return list(map(work, parts))
    results: list[Future[R]] = [Future() for _ in parts]
    waiting = list(zip(parts, results, strict=True))

    def take(_: int) -> None:
        while True:
            try:
                part, result = waiting.pop()
            except IndexError:
                return
            try:
                result.set_result(work(part))
            except BaseException as error:  # which ctypes would only print
                result.set_exception(error)

    _parallel(_TASK(take), None, torch.get_num_threads(), 0)
    return [result.result(0) for result in results]
