"""A run's copy of the user's source files, in `code/N/`. A resume with changed files or libraries adds the next N."""

import json
import os
import platform
import re
import shutil
from importlib import metadata
from pathlib import Path
from typing import Any

from .checkpoints import Checkpoint, digest, write_atomically
from .code import Code, Source, is_object
from .errors import UserError

FOLDER = "code"
INDEX = "code.json"
_HEADER = re.compile(r"^(Name|Version): (.*)", re.MULTILINE)

_objects: dict[Path, dict[str, Any]] = {}  # what this process gave each run as Python objects, which are never stored


def _versions() -> dict[str, str]:
    """Parsing each library's whole description, as `name` and `version` do, would add 0.1 s to every start."""
    texts = (found.read_text("METADATA") or found.read_text("PKG-INFO") or "" for found in metadata.distributions())
    heads = (dict(_HEADER.findall(text.partition("\n\n")[0])) for text in texts)
    libraries = {head["Name"]: head.get("Version", "") for head in heads if "Name" in head}
    return {"python": platform.python_version()} | dict(sorted(libraries.items(), key=lambda pair: pair[0].lower()))


def _place(name: str, path: str) -> str:
    """Where a module's text is kept: as it would be imported."""
    if name.startswith("offbook."):
        return f"algorithm.d/{os.path.basename(path)}"
    return name.replace(".", "/") + ("/__init__.py" if path.endswith("/__init__.py") else ".py")


def newest(run: Path) -> int:
    """0 if there is none."""
    return max((int(path.name) for path in run.glob(f"{FOLDER}/*") if path.name.isdecimal()), default=0)


def keep(run: Path, code: Code) -> int:
    """Returns the number of the copy that holds this code."""
    # What can be imported is imported again, and so is always what the files or the copy say.
    _objects[run.resolve()] = {
        name: held for name, held in code.objects.items() if is_object(name) or held.__module__ == "__main__"
    }
    modules = {name: {"path": path, "sha256": digest(text)} for name, (path, text) in code.modules.items()}
    index = {"modules": modules, "files": code.files, "folders": code.folders, "versions": _versions()}
    data, number = json.dumps(index, indent=2).encode(), newest(run)
    if (last := run / FOLDER / str(number) / INDEX).is_file() and last.read_bytes() == data:
        return number
    partial = run / FOLDER / ".partial"
    shutil.rmtree(partial, ignore_errors=True)
    for place, text in {
        INDEX: data,
        **{_place(name, path): text for name, (path, text) in code.modules.items()},
    }.items():
        (partial / place).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(partial / place, text)
    partial.rename(run / FOLDER / str(number + 1))
    return number + 1


def read(run: Path, number: int) -> Code:
    """Empty if the run has no such copy, as when a checkpoint has been taken out of it."""
    folder, objects = run / FOLDER / str(number), dict(_objects.get(run.resolve(), {}))
    if not folder.is_dir():
        return Code(objects=objects)
    try:
        index, modules = json.loads((folder / INDEX).read_bytes()), {}
        for name, entry in index["modules"].items():
            modules[name] = Source(entry["path"], (folder / _place(name, entry["path"])).read_bytes())
            if digest(modules[name].text) != entry["sha256"]:
                raise ValueError(f"{_place(name, entry['path'])} does not match its checksum")
        return Code(modules, index["files"], index["folders"], objects)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UserError(f"The run's copy of its code, {folder}, is damaged: {error}.") from None


def of_checkpoint(checkpoint: Checkpoint) -> Code:
    return read(checkpoint.run, checkpoint.manifest["code"])


def digests(code: Code) -> list[str]:
    """For a checkpoint's manifest, by which it knows its code when it has been taken out of its run."""
    return sorted({digest(source.text) for source in code.modules.values()})


def for_trunk(checkpoint: Checkpoint, trunk: str) -> Code:
    """The run's copy or, failing that, the user's files if they are as they were."""
    if (code := of_checkpoint(checkpoint)).modules:
        return code
    code.add(trunk)
    if changed := [path for path, text in code.modules.values() if digest(text) not in checkpoint.manifest["sources"]]:
        raise UserError(
            f"{changed[0]} has changed since {checkpoint.path} was trained, so its weights would give wrong answers. "
            "Load it from its run, which has a copy of the trunk's code."
        )
    return code


def changed_files(kept: Code) -> list[str]:
    """Those that are still there, and differ from the copy."""
    return sorted(
        {path for path, text in kept.modules.values() if os.path.isfile(path) and Path(path).read_bytes() != text}
    )
