"""The settings that name the user's code, and the Python objects that may be given in their place."""

import ast
import functools
import itertools
import math
import os
import re
import reprlib
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from ..core import code
from ..core.code import Code
from ..core.errors import UserError
from ..core.settings import PREFERENCES

NAMES = ("env", "algorithm", "network.trunk", "features", "policy", "behaviour", "preferences.teacher")
CALLS = ("wrappers", "callbacks")  # lists of NAME or {NAME: arguments}
ARGUMENTS = ("env_args.", "network.trunk_args.")
_RUNS = ("start_from", "policy", "behaviour", "reward", "preferences.labels_from")  # may name a run
_FILES = ("records", "demonstrations")
_LONGEST_LITERAL = 10_000
_MAIN_GUARD = re.compile(rb"""^if __name__ == ["']__main__["']""", re.MULTILINE)


def _mapped(
    flat: dict[str, Any], name: Callable[[str, Any], Any], argument: Callable[[str, Any], Any]
) -> dict[str, Any]:
    """With `name(key, value)` in the place of each name of code, and `argument(key, value)` in each argument's."""

    def call(key: str, entry: Any) -> Any:
        entry = dict([entry]) if isinstance(entry, tuple) and len(entry) == 2 else entry
        if not isinstance(entry, Mapping):
            return name(key, entry)
        if len(entry) != 1 or not isinstance(arguments := next(iter(entry.values())) or {}, Mapping):
            raise UserError(f"Each of {key} must be NAME or {{NAME: {{argument: value}}}}, and {entry!r:.80} is not.")
        return {name(key, next(iter(entry))): {inner: argument(inner, value) for inner, value in arguments.items()}}

    mapped = dict(flat)
    for key, value in flat.items():
        if key in NAMES and value is not None:
            mapped[key] = name(key, value)
        elif key in CALLS:
            mapped[key] = [
                call(key, entry)
                for entry in (value if isinstance(value, list | tuple) else [value] * (value is not None))
            ]
        elif key.startswith(ARGUMENTS):
            mapped[key] = argument(key, value)
    return mapped


def anchor(flat: dict[str, Any], folders: list[Path]) -> dict[str, Any]:
    """With absolute paths, each in the first folder that holds it."""

    def name(key: str, value: Any) -> Any:
        value = os.fspath(value) if isinstance(value, os.PathLike) else value
        if key in CALLS and isinstance(value, str) and "." in value and not code.place_of(value) and value[0] != "<":
            value = ":".join(value.rsplit(".", 1))  # package.module.Class
        return code.anchored(value, folders) if isinstance(value, str) else value

    flat = _mapped(flat, name, lambda key, value: value)
    for key in _RUNS:
        if isinstance(run := flat.get(key), str | os.PathLike) and run not in ("uniform", PREFERENCES):
            path = _located(run, folders, is_run := lambda path: os.path.isdir(path.removesuffix("/best")))
            flat[key] = path if is_run(path) or key not in NAMES else run  # a name of code is no path
    for key, given in ((key, flat[key]) for key in _FILES if flat.get(key) is not None):
        listed = given if isinstance(given, list | tuple) else [given]
        paths = [
            _located(one, folders, os.path.exists) if isinstance(one, str | os.PathLike) else one for one in listed
        ]
        flat[key] = paths if key == "records" or listed is given else paths[0]
    return flat


def _located(path: str | os.PathLike[str], folders: list[Path], is_there: Callable[[str], bool]) -> str:
    paths = [os.path.abspath(folder / os.path.expanduser(path)) for folder in folders]
    return next(filter(is_there, paths), paths[0])


def shortened(flat: dict[str, Any]) -> dict[str, Any]:
    """Without folders, so that a run still knows its own settings when the project has moved."""
    flat = _mapped(
        flat, lambda key, value: code.short(value) if isinstance(value, str) else value, lambda key, value: value
    )
    for key in (key for key in _RUNS if isinstance(flat.get(key), str) and os.path.isabs(flat[key])):
        parts = Path(flat[key]).parts
        flat[key] = "/".join(parts[-3 if parts[-2:-1] == ("checkpoints",) else -1 - (parts[-1] == "best") :])
    if isinstance(flat.get("records"), list):
        flat["records"] = [Path(path).name for path in flat["records"]]
    if isinstance(flat.get("demonstrations"), str):
        flat["demonstrations"] = Path(flat["demonstrations"]).name
    return flat


def gather(flat: dict[str, Any], kept: Code) -> tuple[dict[str, Any], Code]:
    """The settings with a reference in each object's place, and the code that they need.

    That is the user's files as they are now. `kept`, a run's copy, stands in for files and objects that are gone.
    """
    found = Code(folders=list(kept.folders), stand_ins=dict(kept.modules.values()), pinned=kept.pinned)
    flat, stored = anchor(flat, [Path()]), set()

    def note(key: str, value: Any) -> Any:
        stored.add(value if code.is_object(value) else None)
        return key

    def hold(key: str, value: Any) -> str:
        label = _label(key, value)
        names = (f"<python {label}{f' {n}' * (n > 1)}>" for n in itertools.count(1))
        found.objects[reference := next(n for n in names if n not in found.objects and n not in stored)] = value
        for module in _modules_behind(value):
            found.add_imported(module)
        return reference

    def name(key: str, value: Any) -> Any:
        if not isinstance(value, str) and key != "algorithm" and not isinstance(value, int | float | list):
            if (reference := _importable(value)) is None:
                return hold(key, value)
            found.objects[reference] = value
            found.add_imported(sys.modules[value.__module__])
            value = reference
        if isinstance(value, str):
            found.add(value, algorithm=key == "algorithm")
        return argument(key, value)

    def argument(key: str, value: Any) -> Any:
        value = value.item() if isinstance(value, np.generic) else value
        if isinstance(value, str) and value in kept.objects:
            found.objects.setdefault(value, kept.objects[value])
        if _is_json(value):
            return value
        # A tuple or a set is written out, so that it comes back as one.
        with suppress(ValueError, SyntaxError, TypeError):
            if len(text := repr(value)) < _LONGEST_LITERAL and ast.literal_eval(text) == value:
                return f"<python {text}>"
        return hold(key, value)

    _mapped(flat, note, note)
    flat = _mapped(flat, name, argument)
    for module in found.modules if found.objects else ():
        if module in sys.modules and code.is_stale(sys.modules[module]):
            raise UserError(
                f"{found.modules[module].path} has been edited since this program imported it, so the run would keep "
                "other code than it trained on. Reload the module (importlib.reload), or start the program again."
            )
    return flat, found


def _label(key: str, value: Any) -> str:
    """The same for the same object in another process, and as far as may be another for another."""
    if isinstance(value, functools.partial):
        arguments = [*map(reprlib.repr, value.args), *(f"{n}={reprlib.repr(v)}" for n, v in value.keywords.items())]
        lasting = (word for word in arguments if "<" not in word and "0x" not in word)
        return f"{_label(key, value.func)}({', '.join(lasting)})"
    return getattr(value, "__qualname__", f"the {type(value).__name__} in {key}")


def _is_json(value: Any) -> bool:
    if type(value) is dict:
        return all(isinstance(key, str) and _is_json(inner) for key, inner in value.items())
    if type(value) is list:
        return all(map(_is_json, value))
    return value is None or type(value) in (str, int, bool) or (type(value) is float and not math.isnan(value))


def _importable(value: Any) -> str | None:
    """A reference by which another process can import this very class or function."""
    module, name = sys.modules.get(getattr(value, "__module__", "")), getattr(value, "__qualname__", "<none>")
    found: Any = module
    for part in name.split("."):
        found = getattr(found, part, None)
    if module is None or found is not value:
        return None
    if module.__name__ != "__main__":
        return f"{module.__name__}:{name}"
    # A script is imported later only if it is written for that: otherwise its whole body would run again.
    script = Path(getattr(module, "__file__", "")).resolve()
    return f"{script}:{name}" if script.suffix == ".py" and _MAIN_GUARD.search(script.read_bytes()) else None


def _modules_behind(value: Any) -> Iterator[ModuleType]:
    """Those that an object may need when it is sent to an actor."""
    home = getattr(value.func if isinstance(value, functools.partial) else value, "__module__", None)
    for held in [
        value,
        *(vars(sys.modules["__main__"]).values() if home == "__main__" else [sys.modules.get(home or "")]),
    ]:
        module = held if isinstance(held, ModuleType) else sys.modules.get(str(getattr(held, "__module__", "")))
        if module is not None:
            yield module
