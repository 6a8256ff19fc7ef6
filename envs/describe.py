"""From Gymnasium's spaces to offbook's."""

from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from ..core.errors import UserError
from ..core.spaces import MASK_KEY, Actions, Array, Observations, Part, Path, Spaces, describe_path

MAX_DEPTH, MAX_PARTS = 16, 4096
MAX_CATEGORIES = 100_000  # one-hot features in an observation, and entries in a mask
MAX_ELEMENTS = 1 << 26


def describe(env: gymnasium.Env, name: str) -> Spaces:
    """`masked` is true only for a mask in the observation: the other kinds show when the environment is played."""
    for attribute in ("observation_space", "action_space"):
        if not isinstance(getattr(env, attribute, None), gymnasium.Space):
            raise UserError(f"{name} has no {attribute}. Set it in __init__, to one of gymnasium.spaces.")
    actions, seen, mask_dtype = _actions(env.action_space, name), env.observation_space, None
    if actions.discrete and isinstance(seen, Dict) and MASK_KEY in seen.spaces:
        mask_dtype = str(seen[MASK_KEY].dtype or "bool")
        seen = Dict({key: space for key, space in seen.items() if key != MASK_KEY})
    parts = list(_parts(seen, (), name))
    for count, limit, what in (
        (len(parts), MAX_PARTS, "arrays"),
        (sum(part.array.elements for part in parts), MAX_ELEMENTS, "elements"),
    ):
        if count > limit:
            raise UserError(f"An observation of {name} has {count:,} {what}. The limit is {limit:,}.")
    if not parts:
        raise UserError(f"The observations of {name} hold nothing to learn from.")
    return Spaces(observations=Observations.of(parts), actions=actions, masked=bool(mask_dtype), mask_dtype=mask_dtype)


def check_one_hot(spaces: Spaces, name: str) -> None:
    if (count := sum(sum(part.array.categories) for part in spaces.observations.leaves)) > MAX_CATEGORIES:
        raise UserError(f"An observation of {name} has {count:,} categories. A network's limit is {MAX_CATEGORIES:,}.")


def _parts(space: gymnasium.Space, path: Path, name: str, hint: str = "") -> Iterator[Part]:
    if len(path) > MAX_DEPTH:
        raise UserError(f"The observations of {name} are nested more than {MAX_DEPTH} deep.")
    if isinstance(space, Dict | Tuple):
        inner: Any = space.spaces if isinstance(space, Dict) else dict(enumerate(space.spaces))
        if not all(isinstance(key, str | int) for key in inner):
            raise UserError(f"The keys of {describe_path(path)} in {name} must be strings or integers.")
        for key in sorted(inner, key=lambda key: (isinstance(key, str), key)):  # so that their order does not matter
            if not path:
                others = ", ".join(str(other) for other in list(inner)[:20] if other != key)
                hint = f": wrappers='[{{FilterObservation: {{filter_keys: [{others}]}}}}]'"
            yield from _parts(inner[key], (*path, key), name, hint)
        return
    fields: dict[str, Any]
    if isinstance(space, Discrete | MultiDiscrete):
        counts = space.n if isinstance(space, Discrete) else space.nvec
        fields = {"dtype": "int64", "categories": np.ravel(counts).tolist(), "starts": np.ravel(space.start).tolist()}
    elif isinstance(space, MultiBinary) or (isinstance(space, Box) and space.dtype == bool):
        fields = {"dtype": "uint8", "peak": 1}
    elif isinstance(space, Box):
        is_bytes = space.dtype == np.uint8
        fields = {"dtype": "uint8", "peak": int(space.high.max(initial=1))} if is_bytes else {"dtype": "float32"}
    else:
        raise UserError(
            f"In {name}, {describe_path(path)} is a {type(space).__name__}, which no network here can take. Use Box, "
            f"Discrete, MultiDiscrete, MultiBinary, Dict or Tuple, or leave it out with a wrapper{hint}."
        )
    given = str(space.dtype)
    array = Array(shape=space.shape or (), given=None if given == fields["dtype"] else given, **fields)
    if array.elements:
        yield Part(path=path, array=array)


def _actions(space: gymnasium.Space, name: str) -> Actions:
    fields: dict[str, Any]
    if isinstance(space, Box):
        fields = {"kind": "Box", "low": space.low, "high": space.high}
    elif isinstance(space, Discrete):
        fields = {"kind": "Discrete", "choices": space.n, "low": space.start}
    elif isinstance(space, MultiDiscrete):
        fields = {"kind": "MultiDiscrete", "choices": space.nvec, "low": space.start}
    elif isinstance(space, MultiBinary):
        fields = {"kind": "MultiBinary", "choices": np.full(space.shape, 2), "low": np.zeros(space.shape)}
    else:
        raise UserError(
            f"{name} has a {type(space).__name__} action space. Use Discrete, MultiDiscrete, MultiBinary or Box. If "
            "its keys are agents: multi-agent environments are not supported."
        )
    flat = {key: value if key == "kind" else (np.ravel(value) + 0).tolist() for key, value in fields.items()}
    actions = Actions(shape=space.shape or (), dtype=str(space.dtype), **flat)
    if not 0 < actions.size <= MAX_CATEGORIES:
        raise UserError(f"The action space of {name} has size {actions.size:,}. It must be 1 to {MAX_CATEGORIES:,}.")
    return actions
