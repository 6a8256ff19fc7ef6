"""Where and how torch computes: the device, the precision, the threads, and CUDA graphs."""

import ctypes
import gc
import platform
import random
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from .errors import UserError
from .settings import Precision

CPU = torch.device("cpu")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_Recording = tuple[torch.cuda.CUDAGraph, list[torch.Tensor], torch.Tensor]  # with its inputs and output


def choose_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if not re.fullmatch(r"cpu|mps|cuda(:(0|[1-9]\d?))?", name):
        raise UserError(f"device={name} is not a device. Use auto, cpu, cuda, cuda:N or mps.")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= (found := torch.cuda.device_count()):
        cause = f"torch finds {found or 'no'} CUDA GPU(s)" if torch.version.cuda else "this torch is built without CUDA"
        raise UserError(f"device={name} asks for a GPU that is missing: {cause}. Use device=cpu.")
    if device.type == "mps" and not torch.backends.mps.is_available():
        raise UserError("device=mps asks for a GPU that is missing: torch finds no Apple GPU. Use device=cpu.")
    return device


def uses_bfloat16(device: torch.device, precision: Precision) -> bool:
    """`auto` chooses it only where it is native: emulated, it is slower than float32."""
    if precision != "auto":
        return precision == "bfloat16"
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() and torch.backends.mkldnn.is_available()
    return native and torch.ops.mkldnn._is_mkldnn_bf16_supported()  # which heeds ONEDNN_MAX_CPU_ISA


def to_device(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """On the CPU the tensor shares a writable array's memory. On CUDA the copy is queued, and nothing waits for it."""
    tensor = torch.from_numpy(array if array.flags.writeable else array.copy())
    if device.type != "cuda":
        return tensor.to(device)
    with torch.cuda.device(device):
        return tensor.pin_memory().to(device, non_blocking=True)  # torch keeps the pinned block until that is done


class _Uninitialised(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        skipped = getattr(function, "__module__", None) == "torch.nn.init"
        return kwargs["tensor"] if skipped else function(*args, **kwargs or {})


@contextmanager
def shapes_only() -> Iterator[None]:
    """Modules made meanwhile take no memory. Nor are they initialised, for which torch would import SymPy."""
    with torch.device("meta"), _Uninitialised():
        yield


def _keep_freed_memory() -> None:
    """glibc hands large blocks back to the kernel at once, and every update would fault their pages in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # its upper limit
        libc.mallopt(_M_TRIM_THRESHOLD, 256 << 20)


def set_threads(count: int) -> None:
    """Readies this process for training."""
    _keep_freed_memory()
    # Adam's moments for dead units decay into denormals, which many processors handle a hundred times more slowly.
    torch.set_flush_denormal(True)
    torch.set_num_threads(count)


@contextmanager
def threads(count: int) -> Iterator[None]:
    """`set_threads` for a while, in a process that belongs to the user."""
    before = torch.get_num_threads()
    set_threads(count)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(before)


@contextmanager
def one_thread(wanted: bool = True) -> Iterator[None]:
    """For a small network, which gains little from a second, and loses a great deal if a core is busy."""
    before = torch.get_num_threads()
    torch.set_num_threads(1 if wanted else before)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def seed_globally(seed: int) -> None:
    """For the user's code, which may draw from the generators that Python, NumPy and torch keep."""
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():  # or the seed would lie in wait, also after the run
        torch.cuda.manual_seed_all(seed)


@contextmanager
def restoring_generators() -> Iterator[None]:
    """Those generators go on afterwards as if nothing had touched them."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


class Graphed:
    """Calls a function of tensors. On CUDA it replays a recorded graph, which saves launching each kernel.

    So the function may depend only on its arguments and on tensors that change in place, must not read a value back
    from the device, and its result is good only until the next call.
    """

    WARM_UP_CALLS = 2  # libraries allocate and choose kernels on first use, which a graph cannot record

    def __init__(self, function: Callable[..., torch.Tensor]) -> None:
        self._function = function
        self._calls: Counter[tuple[torch.Size, ...]] = Counter()
        self._graphs: dict[tuple[torch.Size, ...], _Recording] = {}

    def __call__(self, *arguments: torch.Tensor) -> torch.Tensor:
        if not arguments[0].is_cuda:
            return self._function(*arguments)
        shapes = tuple(argument.shape for argument in arguments)
        self._calls[shapes] += 1
        if self._calls[shapes] <= self.WARM_UP_CALLS:
            return self._function(*arguments)
        with torch.cuda.device(arguments[0].device):
            if shapes not in self._graphs:
                self._graphs[shapes] = self._record([argument.clone() for argument in arguments])
            graph, inputs, output = self._graphs[shapes]
            for recorded, argument in zip(inputs, arguments, strict=True):
                recorded.copy_(argument)
            graph.replay()
        return output

    def _record(self, inputs: list[torch.Tensor]) -> _Recording:
        graph, collecting = torch.cuda.CUDAGraph(), gc.isenabled()
        gc.disable()  # freeing some other graph would break the recording
        torch._C._cuda_clearCublasWorkspaces()  # so that this graph gets one of its own, which no other can free
        try:
            with torch.cuda.graph(graph, stream=torch.cuda.Stream(), capture_error_mode="thread_local"):
                return graph, inputs, self._function(*inputs)
        finally:
            torch._C._cuda_clearCublasWorkspaces()
            if collecting:
                gc.enable()
