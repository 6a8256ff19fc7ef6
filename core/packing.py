"""Nested dictionaries of arrays and JSON values as safetensors bytes, so that stored state never carries code."""

import json
from typing import Any

import numpy as np
import safetensors.numpy
import torch

from .errors import RunError

_TREE = "tree.json"
_ARRAY, _PAIRS = "$array", "$pairs"
_PLAIN = frozenset((str, int, float, bool, type(None)))


def pack(tree: dict[str, Any]) -> bytes:
    """Each array is stored under its path. The rest, with a reference in each array's place, is stored as JSON."""
    arrays: dict[str, np.ndarray] = {}

    def strip(node: Any, path: str) -> Any:
        if isinstance(node, dict) and not all(isinstance(key, str) for key in node):  # JSON would make them strings
            return {_PAIRS: strip(list(node.items()), path)}
        if isinstance(node, dict):
            above = path and f"{path}/"
            return {key: held if type(held) in _PLAIN else strip(held, above + key) for key, held in node.items()}
        if isinstance(node, list | tuple):
            return [held if type(held) in _PLAIN else strip(held, f"{path}/{at}") for at, held in enumerate(node)]
        if isinstance(node, np.generic):
            return node.item()
        if isinstance(node, torch.Tensor):
            node = node.numpy(force=True)
        if isinstance(node, np.ndarray):
            path = path if path not in arrays else f"{path}~{len(arrays)}"  # a key may hold a slash itself
            arrays[path] = np.asarray(node, order="C")
            return {_ARRAY: path}
        if not isinstance(node, str | int | float | None):
            raise RunError(
                f"A checkpoint holds arrays, tensors and JSON values, but {path} is a {type(node).__name__}."
            )
        return node

    arrays[_TREE] = np.frombuffer(json.dumps(strip(tree, "")).encode(), np.uint8)
    return safetensors.numpy.save(arrays)


def unpack(data: bytes) -> dict[str, Any]:
    """The inverse of `pack`, except that tensors come back as NumPy arrays and tuples as lists."""
    arrays = safetensors.numpy.load(data)

    def restore(node: dict[str, Any]) -> Any:
        if _PAIRS in node:
            return {tuple(key) if isinstance(key, list) else key: value for key, value in node[_PAIRS]}
        return arrays[node[_ARRAY]] if _ARRAY in node else node

    return json.loads(arrays[_TREE].tobytes(), object_hook=restore)


def load_weights(module: torch.nn.Module, weights: dict[str, Any]) -> None:
    """Copies parameters and buffers in place, so optimisers and CUDA graphs stay attached."""
    module.load_state_dict({name: torch.as_tensor(value) for name, value in weights.items()})
