"""Rows of one matrix added to rows of another: a sparse product, with gradients of any order."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numba import njit

from .tiles import add_tile

_ONCE = np.zeros(1, np.int64)


class Links(NamedTuple):
    """Each array is [links]."""

    to: np.ndarray
    of: np.ndarray
    factors: np.ndarray

    @staticmethod
    def plain(to: np.ndarray, of: np.ndarray) -> "Links":
        return Links(to, of, np.ones(len(to), np.float32))


@njit(cache=True)
def _add_rows(
    out: np.ndarray, source: np.ndarray, to: np.ndarray, of: np.ndarray, factors: np.ndarray, width: tuple[int, ...]
) -> None:
    for link in range(len(to)):
        add_tile(out, ((to[link] * len(width), link),), (factors, 0), (source, of[link] * len(width), 0), _ONCE, width)


class _Linked(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, start: torch.Tensor, source: torch.Tensor, rows: int, links: Links) -> torch.Tensor:
        context.start, context.back = start.shape, (len(source), Links(links.of, links.to, links.factors))
        out = torch.empty(rows, width := source.shape[1])
        out.view(rows // len(start), len(start), width).copy_(start)
        _add_rows(out.numpy(), source.contiguous().numpy(), *links, (0,) * width)
        return out

    @staticmethod
    def backward(context: Any, *slopes: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        of_start = slopes[0].reshape(-1, *context.start).sum(0) if context.needs_input_grad[0] else None
        return of_start, linked(slopes[0], *context.back), None, None


def linked(source: torch.Tensor, rows: int, links: Links, start: torch.Tensor | None = None) -> torch.Tensor:
    """[rows, width]: zeros, or `start` repeated, and then for each link, row `to` += factor × source[of]."""
    return _Linked.apply(torch.zeros(1, source.shape[1]) if start is None else start, source, rows, links)
