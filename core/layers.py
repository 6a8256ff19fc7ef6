"""A dense layer with its activation, in the fastest form for its size.

On x86 torch leaves float32 products and tanh to MKL. On AMD's processors oneDNN makes a large product in half the time,
and NumPy a tanh in a tenth. On Intel's they do no worse in a forward pass, but MKL's gradients take a third less time.
"""

from typing import Any, Literal

import numpy as np
import torch
from torch import nn

Activation = Literal["relu", "tanh", "none"]

_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")
_INTEL = "intel" in str(torch.cpu.get_capabilities().get("cpu_name")).lower()
_LARGE_PRODUCT = 1 << 21  # multiplications, below which oneDNN's call costs more than it saves
_MANY_WEIGHTS = 1 << 20  # from which rearranging them takes long, which `_product` spares a few rows
_WIDE = 128  # inputs and outputs, below which bfloat16 gains less than its conversions cost
_MANY_TANHS = 1 << 13  # and the same for a backward pass in Python


def _product(
    left: torch.Tensor, right: torch.Tensor, bias: torch.Tensor | None = None, relu: bool = False
) -> torch.Tensor:
    """left @ right.T + bias, on the CPU."""
    if _ONEDNN and left.shape[0] * right.numel() >= _LARGE_PRODUCT and not torch.is_grad_enabled():
        if bias is None or left.dtype != torch.float32 or 16 * len(left) > len(right) or right.numel() < _MANY_WEIGHTS:
            return torch.ops.mkldnn._linear_pointwise(left, right, bias, "relu" if relu else "none", [], "")
        y = _product(right, left).T.contiguous().add_(bias)  # it rearranges the right side, so that is the few rows
        return y.relu_() if relu else y
    y = nn.functional.linear(left, right, bias)
    return y.relu_() if relu else y


def _activated(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor, kind: Activation) -> torch.Tensor:
    y = _product(x, weight, bias, kind == "relu")
    if kind == "tanh":
        np.tanh(array := y.numpy(), out=array)
    return y


def _outer_sum(slope: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    """slope.T @ x. oneDNN makes a copy of a left side that is transposed, so that had better be the smaller."""
    if _INTEL:
        return slope.T @ x
    return _product(x.T, slope.T).T if 4 * x.shape[1] < slope.shape[1] else _product(slope.T, x.T)


class _Activated(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor, kind: Activation
    ) -> torch.Tensor:
        context.save_for_backward(x, weight, y := _activated(x, weight, bias, kind))
        context.kind = kind
        return y

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        (x, weight, y), (of_x, of_weight, of_bias, _) = context.saved_tensors, context.needs_input_grad
        (slope,) = gradients
        if context.kind == "tanh":
            slope = torch.ops.aten.tanh_backward(slope, y)
        elif context.kind == "relu":
            slope = torch.ops.aten.threshold_backward(slope, y, 0)
        return (
            (slope @ weight if _INTEL else _product(slope, weight.T)) if of_x else None,
            _outer_sum(slope, x) if of_weight else None,
            slope.sum(0) if of_bias else None,
            None,
        )


class _Rounded(torch.autograd.Function):
    """A rectified layer with its products in bfloat16, which needs no copies to transpose."""

    @staticmethod
    def forward(context: Any, *given: torch.Tensor) -> torch.Tensor:
        x, weight, bias = (tensor.bfloat16() for tensor in given)
        context.save_for_backward(x, weight, y := _product(x, weight, bias, relu=True))
        return y.float()

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        (x, weight, y), (of_x, of_weight, of_bias) = context.saved_tensors, context.needs_input_grad
        slope = torch.ops.aten.threshold_backward(gradients[0].bfloat16(), y, 0)
        return slope @ weight if of_x else None, slope.T @ x if of_weight else None, slope.sum(0) if of_bias else None


class Layer(nn.Linear):
    """Takes [batch, inputs]."""

    def __init__(self, inputs: int, outputs: int, activation: Activation) -> None:
        super().__init__(inputs, outputs)
        self.activation = activation
        self.in_bfloat16 = False  # for large products. What it takes and gives stays float32
        self._packed: torch.Tensor | None = None

    def settle(self, batch: int) -> None:
        """Its weights need no gradient, and stay as they are until this is called again."""
        known = _ONEDNN and (self.weight.dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported())
        if known and self.activation == "relu" and self.weight.numel() >= _LARGE_PRODUCT // 4:
            self._packed = torch.ops.mkldnn._reorder_linear_weight(self.weight, batch)  # or each call would

    def rounds(self, batch: int) -> bool:
        """Whether it makes that product in bfloat16."""
        wide = self.in_bfloat16 and self.activation == "relu" and min(self.weight.shape) >= _WIDE
        return wide and batch * self.weight.numel() >= _LARGE_PRODUCT

    def forward(self, x: torch.Tensor, fixed: bool = False) -> torch.Tensor:
        """With `fixed`, no gradient is worked out for its own weights."""
        weight, bias = (self.weight.detach(), self.bias.detach()) if fixed else (self.weight, self.bias)
        kind = self.activation
        if self._packed is not None:
            return torch.ops.mkldnn._linear_pointwise(x.to(weight.dtype), self._packed, bias, "relu", [], "")
        if self.rounds(x.shape[0]):
            return _Rounded.apply(x, weight, bias)
        if x.is_cpu and not (torch.compiler.is_exporting() or torch.is_autocast_enabled("cpu")):
            if not torch.is_grad_enabled():
                return _activated(x, weight, bias, kind)
            count = x.shape[0] * self.out_features
            large = weight.numel() >= _MANY_WEIGHTS if _INTEL else count * self.in_features >= _LARGE_PRODUCT
            if large or (kind == "tanh" and count >= _MANY_TANHS):
                return _Activated.apply(x, weight, bias, kind)
        y = nn.functional.linear(x, weight, bias)
        return y.tanh() if kind == "tanh" else y.relu_() if kind == "relu" else y
