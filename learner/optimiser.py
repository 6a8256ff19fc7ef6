"""AdamW with gradient clipping, in one fused kernel, and Muon for the layers that gain by it."""

import copy
import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import nn

from ..core.settings import RunSettings

_MOMENTUM = 0.9
_SMALL = 1 << 16  # weights in a layer, up to which the calls cost more than a second thread would gain
_EMPTY = np.empty(0, np.float32)


def orthogonalised(matrices: torch.Tensor) -> torch.Tensor:
    """[count, rows, columns], with every singular value brought near 1 by a Newton-Schulz iteration."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if tall else matrices
    x = x / (torch.linalg.matrix_norm(x, keepdim=True) + 1e-12)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.mT if tall else x


def _inner_layers(network: nn.Module) -> list[list[int]]:
    """The weights of all layers but the heads, as places among the parameters, grouped by shape."""
    groups: dict[torch.Size, list[int]] = {}
    for index, (name, weight) in enumerate(pair for pair in network.named_parameters() if pair[1].requires_grad):
        if weight.ndim > 1 and "trunk" in name and min(len(weight), weight[0].numel()) >= 16:
            groups.setdefault(weight.shape, []).append(index)
    return list(groups.values())


def _excess(gradients: list[torch.Tensor], most: float) -> torch.Tensor | None:
    """What they have yet to be divided by, for their norm to be at most so much."""
    norms = torch._foreach_norm(gradients)
    if norms[0].is_cpu:  # where reading a number is quicker than any sum of tensors
        return None if (norm := math.hypot(*map(float, norms))) <= most else torch.tensor(norm / most)
    excess = torch.linalg.vector_norm(torch.stack(norms)).div_(most).clamp_(min=1)
    if excess.is_cuda:  # only that kernel and the CPU's can divide as they go
        return excess
    torch._foreach_div_(gradients, excess)
    return None


def _padded(arrays: list[np.ndarray]) -> tuple[np.ndarray, ...]:
    """With empty ones, to a multiple of eight: Numba compiles anew for each length of tuple."""
    return *arrays, *(_EMPTY,) * (-len(arrays) % 8)


class Adam:
    """Calls torch's kernel itself: `torch.optim` takes a second to import, and more time than a small network's step.

    The learning rate lives in a tensor, so that a step can be recorded in a CUDA graph.
    """

    def __init__(self, network: nn.Module, settings: RunSettings) -> None:
        self._settings = settings
        self._parameters: list[torch.Tensor] = [p for p in network.parameters() if p.requires_grad]
        device = self._parameters[0].device
        self._inner = _inner_layers(network) if settings.muon else []
        self._others = [i for i in range(len(self._parameters)) if not any(i in group for group in self._inner)]
        self._mean = [torch.zeros_like(parameter) for parameter in self._parameters]
        self._square = [torch.zeros_like(parameter) for parameter in self._parameters]
        self._count = torch.zeros((), device=device)  # for bias correction, which is over long before float32 runs out
        self._rate = torch.tensor(settings.learning_rate, device=device)
        self.learning_rate = settings.learning_rate
        self._parts: list[Adam] = []
        plain = device.type == "cpu" and not (self._inner or settings.network.trunk)
        self._small = plain and all(p.is_contiguous() and p.numel() <= _SMALL for p in self._parameters)

    def part(self, parameters: list[nn.Parameter]) -> "Adam":
        """An optimiser of these parameters alone. Its schedule and its state stay with this one."""
        part, wanted = copy.copy(self), set(map(id, parameters))
        vars(part).pop("_small_step", None)
        places = [index for index, parameter in enumerate(self._parameters) if id(parameter) in wanted]
        part._parameters, part._mean, part._square = (
            [held[index] for index in places] for held in (self._parameters, self._mean, self._square)
        )
        groups = ([places.index(index) for index in group if index in places] for group in self._inner)
        part._inner, part._count, part._parts = list(filter(None, groups)), torch.zeros_like(self._count), []
        part._others = [place for place, index in enumerate(places) if index in self._others]
        self._parts.append(part)
        return part

    def follow_schedule(self, progress: float | None, first: float | None = None) -> None:
        """Linear decay over the budget, from `first` or from the setting. With no budget the rate stays there."""
        settings = self._settings
        self.learning_rate = (settings.learning_rate if first is None else first) * (
            1 + (settings.final_learning_rate - 1) * (progress or 0)
        )
        self._rate.fill_(self.learning_rate)
        for part in self._parts:
            part.learning_rate = self.learning_rate

    def minimise(self, loss: torch.Tensor) -> None:
        """One gradient step."""
        self.apply(list(torch.autograd.grad(loss, self._parameters, materialize_grads=True)))

    @cached_property
    def _small_step(self) -> Callable[..., None]:
        from .small_adam import step  # imports Numba

        held = self._parameters, self._mean, self._square
        flat = (_padded([tensor.detach().view(-1).numpy() for tensor in own]) for own in held)
        return partial(step, *flat, self._count.view(1).numpy())

    def apply(self, gradients: list[Any]) -> None:
        """One step, by a gradient for each parameter: a tensor or, on the CPU, an array."""
        settings, parameters = self._settings, self._parameters
        if self._small:
            constants = self.learning_rate, settings.weight_decay, settings.adam_epsilon, settings.max_grad_norm
            flat = _padded([(held if type(held) is np.ndarray else held.numpy()).ravel() for held in gradients])
            return self._small_step(flat, *(math.inf if value is None else float(value) for value in constants))
        gradients = list(map(torch.as_tensor, gradients))
        for index, (gradient, parameter) in enumerate(zip(gradients, parameters, strict=True)):
            if gradient.stride() != parameter.stride():  # the kernel pairs elements by their place in memory
                gradients[index] = torch.empty_like(parameter).copy_(gradient)
        excess = None if settings.max_grad_norm is None else _excess(gradients, settings.max_grad_norm)
        self._count += 1
        for group in self._inner:
            self._muon(group, gradients, excess)
        weights, slopes, means, squares = (
            [held[index] for index in self._others] for held in (parameters, gradients, self._mean, self._square)
        )
        torch._fused_adamw_(
            weights,
            slopes,
            means,
            squares,
            [],
            [self._count] * len(self._others),
            lr=self._rate if self._rate.is_cuda else self.learning_rate,
            beta1=0.9,
            beta2=0.999,
            weight_decay=settings.weight_decay,
            eps=settings.adam_epsilon,
            amsgrad=False,
            maximize=False,
            grad_scale=excess,
        )

    @torch.no_grad()
    def _muon(self, group: list[int], gradients: list[torch.Tensor], excess: torch.Tensor | None) -> None:
        """Nesterov's momentum, made nearly orthogonal (Jordan and others, 2024), for weights of one shape."""
        weights, means, slopes = ([held[i] for i in group] for held in (self._parameters, self._mean, gradients))
        if excess is not None:
            torch._foreach_div_(slopes, excess)
        torch._foreach_lerp_(means, slopes, 1 - _MOMENTUM)
        ahead = torch.stack(torch._foreach_lerp(slopes, means, _MOMENTUM))
        steps = orthogonalised(ahead.flatten(2)).view(ahead.shape)
        size = 0.2 * self._settings.muon * max(len(weights[0]), weights[0][0].numel()) ** 0.5  # as large as Adam's
        torch._foreach_mul_(weights, 1 - self._rate * self._settings.weight_decay)
        torch._foreach_sub_(weights, steps.mul_(size * self._rate).unbind())

    @torch.no_grad()
    def is_sound(self) -> bool:
        """Whether every weight is finite."""
        return math.isfinite(torch.stack(torch._foreach_norm(self._parameters)).sum())

    def state(self) -> dict[str, Any]:
        held = [self._count, *self._mean, *self._square, *(part._count for part in self._parts)]
        return {str(index): tensor for index, tensor in enumerate(held)}

    def load(self, state: dict[str, np.ndarray]) -> None:
        for name, tensor in self.state().items():
            tensor.copy_(torch.as_tensor(state[name]))
