"""Nested dictionaries of arrays and JSON values as safetensors bytes, so that stored state never carries code."""

import json
from typing import Any

import numpy as np
import safetensors.numpy
import torch

_TREE = "tree.json"
_ARRAY = "$array"


def pack(tree: dict[str, Any]) -> bytes:
    """Each array is stored under its path. The rest, with a reference in each array's place, is stored as JSON."""
    arrays: dict[str, np.ndarray] = {}

    def strip(node: Any, path: str) -> Any:
        if isinstance(node, dict):
            return {key: strip(value, f"{path}/{key}" if path else key) for key, value in node.items()}
        if isinstance(node, torch.Tensor):
            node = node.detach().cpu().numpy()
        if isinstance(node, np.ndarray):
            arrays[path] = np.asarray(node, order="C")
            return {_ARRAY: path}
        return node

    arrays[_TREE] = np.frombuffer(json.dumps(strip(tree, "")).encode(), np.uint8)
    return safetensors.numpy.save(arrays)


def unpack(data: bytes) -> dict[str, Any]:
    """The inverse of `pack`, except that tensors come back as NumPy arrays and tuples as lists."""
    arrays = safetensors.numpy.load(data)
    return json.loads(
        arrays[_TREE].tobytes(), object_hook=lambda node: arrays[node[_ARRAY]] if _ARRAY in node else node
    )


def load_weights(module: torch.nn.Module, weights: dict[str, Any]) -> None:
    """Copies parameters and buffers in place, so optimisers and CUDA graphs stay attached."""
    module.load_state_dict({name: torch.as_tensor(value) for name, value in weights.items()})
