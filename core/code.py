"""The user's own code: which files it is, and importing it from a fixed copy of them.

A reference names one object: `file.py:Name` or `package.module:name`. A run gathers the source of the modules that its
references need, and every worker imports that text, so none needs the user's disk or sees a later edit. `__file__`
stays the original's, which lets code find the data that lies beside it.
"""

import ast
import copy
import functools
import glob
import importlib
import importlib.util
import inspect
import linecache
import os
import re
import struct
import sys
import traceback
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import annotationlib
import psutil

from .errors import UserError, suggest

MAX_BYTES = 64 << 20
# An algorithm's file is imported as a neighbour of the built-in ones, so that a copy's relative imports hold.
ALGORITHM_PREFIX = f"{__name__.split('.')[0]}.learner.algorithms.own_"
OPENSPIEL = "openspiel:"  # begins a game's name, and no reference
_OFFBOOK = Path(__file__).resolve().parents[1]
_ENTRY_POINT = re.compile(r"([\w.]+):[\w.]+")
_OBJECT = re.compile(r"<python (.*)>", re.DOTALL)

_active: list["Code"] = []


def is_built_in(thing: Any) -> bool:
    """Whether a function, or an object's class, is offbook's own."""
    return thing.__module__.startswith("offbook.") and not thing.__module__.startswith(ALGORITHM_PREFIX)


class Source(NamedTuple):
    path: str
    text: bytes


@dataclass
class Code:
    modules: dict[str, Source] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)  # for each file that a reference names, its module
    folders: list[str] = field(default_factory=list)  # searched last, for what is imported by a computed name
    objects: dict[str, Any] = field(default_factory=dict)  # given in Python, by the reference that stands for each
    stand_ins: dict[str, bytes] = field(default_factory=dict)  # by path: what `add` takes if a file is gone
    pinned: bool = False  # it takes those even if the file is there
    imported: dict[str, ModuleType] = field(default_factory=dict)  # held from one spell of being active to the next

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"stand_ins": {}, "imported": {}}

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if (source := self.modules.get(name)) is None:
            return None
        spec = ModuleSpec(name, self, origin=source.path)  # type: ignore[arg-type]
        spec.has_location = True
        if Path(source.path).name == "__init__.py":
            spec.submodule_search_locations = [os.path.dirname(source.path)]
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        path, text = self.modules[module.__name__]
        compiled = compile(text, path, "exec", dont_inherit=True)
        linecache.cache[path] = len(text), None, importlib.util.decode_source(text).splitlines(True), path
        exec(compiled, vars(module))

    @contextmanager
    def active(self) -> Iterator[None]:
        """Meanwhile imports and `load` use this code. Afterwards the program has its own modules back."""
        if _active and _active[-1] is self:
            yield
            return
        # A module that the program has imported stays, as Python's rule is. A file is read anew, as a notebook needs.
        before = {name: sys.modules[name] for name in self.modules if name in sys.modules}
        unchanged = all(_is_from(module, self.modules[name]) for name, module in before.items())
        current = unchanged and bool(self.objects or not self.files)
        if not current:
            for name in before:
                del sys.modules[name]
            sys.modules.update(self.imported)
        folders = [folder for folder in self.folders if folder not in sys.path]
        sys.path += folders
        sys.meta_path.insert(0, self)
        _active.append(self)
        try:
            yield
        finally:
            _active.remove(self)
            sys.meta_path.remove(self)
            sys.path[:] = [folder for folder in sys.path if folder not in folders]
            if not current:
                self.imported = {name: sys.modules.pop(name) for name in self.modules if name in sys.modules}
            sys.modules.update(before)

    def add(self, reference: str, algorithm: bool = False) -> None:
        """Takes in the source that a reference needs, and runs none of it."""
        place = place_of(reference)
        if not place or (not place.endswith(".py") and _is_library(place.partition(".")[0])):
            return
        if not place.endswith(".py"):
            self._follow([place], [Path(folder) for folder in (*self.folders, ".", *sys.path) if _is_own(folder)])
            return
        path = Path(place)
        if not self._has(path):
            hint = suggest(path.name, (other.name for other in path.parent.glob("*.py")))
            raise UserError(f"There is no file {path}.{hint}")
        root = next(folder for folder in path.parents if not self._has(folder / "__init__.py"))
        roots = list(dict.fromkeys([path.parent, root, Path.cwd()]))
        parts = path.relative_to(root).with_suffix("").parts
        name = ".".join(parts[:-1] if path.stem == "__init__" else parts)
        if algorithm or "." in path.stem or _is_library(parts[0]) or self.modules.get(name, (place,))[0] != place:
            name = (ALGORITHM_PREFIX if algorithm else f"own{len(self.modules)}_") + path.stem.replace(".", "_")
        self.files[("algorithm " if algorithm else "") + place] = name
        self._follow([*self._read(name, path), name.rpartition(".")[0]], roots)

    def add_imported(self, module: ModuleType) -> None:
        """The same, for a module that the program has imported."""
        file = getattr(module, "__file__", None)
        if isinstance(file, str) and file.endswith(".py") and module.__name__ != "__main__" and _is_own(file):
            depth = module.__name__.count(".") + file.endswith("__init__.py")
            if not _is_library(module.__name__.partition(".")[0]):
                self._follow([module.__name__], [Path(file).resolve().parents[depth]])

    def _follow(self, names: list[str], roots: list[Path]) -> None:
        """Adds those modules that lie under the roots, and whatever they import from there."""
        self.folders = list(dict.fromkeys([*self.folders, *(str(root.resolve()) for root in roots)]))
        seen = set()
        for name in names:
            parts = name.split(".")
            if name in seen or name in self.modules or not name or _is_library(parts[0]):
                continue
            seen.add(name)
            homes = [root.resolve().joinpath(*parts) for root in roots]
            files = (file for home in homes for file in (home / "__init__.py", Path(f"{home}.py")))
            if path := next(filter(self._has, files), None):
                names += self._read(name, path)
                folder = path.parent.parent if path.name == "__init__.py" else path.parent
                for depth in range(len(parts) - 1, 0, -1):  # its packages, of which some may be bare folders
                    if (package := ".".join(parts[:depth])) not in self.modules:
                        names += self._read(package, folder / "__init__.py")
                    folder = folder.parent

    def _has(self, path: Path) -> bool:
        return os.path.isfile(path) or str(path) in self.stand_ins

    def _read(self, name: str, path: Path) -> list[str]:
        """Adds one module. Returns the names of those that it may import."""
        try:
            on_disk = path.exists() and not (self.pinned and str(path) in self.stand_ins)
            size = path.stat().st_size if on_disk else 0
            if size + sum(len(source.text) for source in self.modules.values()) > MAX_BYTES:
                raise UserError(f"With {path}, the run's own source files pass the limit of {MAX_BYTES >> 20} MB.")
            self.modules[name] = Source(str(path), path.read_bytes() if on_disk else self.stand_ins.get(str(path), b""))
        except OSError as error:
            raise UserError(f"{path} cannot be read: {error.strerror}.") from None
        package = name if path.name == "__init__.py" else name.rpartition(".")[0]
        return list(_imported_by(self.modules[name].text, package))


def _imported_by(text: bytes, package: str) -> Iterator[str]:
    try:
        nodes = ast.walk(ast.parse(text))
    except (SyntaxError, ValueError):  # importing it will say what is wrong
        return
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):  # a relative one outside a package, which the file may well catch
                module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                yield from (module, *(f"{module}.{alias.name}" for alias in node.names))
        elif isinstance(node, ast.Constant) and (entry := _ENTRY_POINT.fullmatch(str(node.value))):
            yield entry[1]  # as in gymnasium.register


def _is_own(path: str) -> bool:
    """Whether a file or folder lies outside Python's own library and installed packages."""
    resolved = Path(path).resolve()
    installed = {"site-packages", "dist-packages"} & set(resolved.parts)
    return not installed and not resolved.is_relative_to(Path(os.__file__).resolve().parent)


def _is_library(name: str) -> bool:
    """A neighbour of the user's file never takes the place of one, which offbook itself may need."""
    if name in sys.stdlib_module_names or name == __name__.split(".")[0]:
        return True
    record = f"{glob.escape(name)}-*.dist-info"  # by which a folder of `pip install --target` is known
    usual = _library_folders(tuple(sys.path))
    targets = [folder for folder in sys.path if folder not in usual and any(Path(folder).glob(record))]
    spec = PathFinder.find_spec(name, usual + targets)
    return spec is not None and spec.origin is not None


@functools.lru_cache(4)
def _library_folders(folders: tuple[str, ...]) -> list[str]:
    return [folder for folder in folders if not _is_own(folder)]


def _is_from(module: ModuleType, source: Source) -> bool:
    if isinstance(loader := getattr(module, "__loader__", None), Code):
        return loader.modules[module.__name__] == source
    file = getattr(module, "__file__", None)
    same = file is not None and os.path.realpath(file) == os.path.realpath(source.path) and not is_stale(module)
    return (same and os.path.isfile(source.path) and Path(source.path).read_bytes() == source.text) or not source.text


def is_stale(module: ModuleType) -> bool:
    """Whether its file has been edited since this program imported it, as far as its cached bytecode tells."""
    with suppress(OSError, TypeError, AttributeError, struct.error):
        now = os.stat(module.__file__)  # type: ignore[arg-type]
        flags, edited, size = struct.unpack_from("<III", Path(module.__cached__).read_bytes(), 4)
        differs = not flags and (edited, size) != (int(now.st_mtime) & 0xFFFFFFFF, now.st_size)
        return differs and now.st_mtime > psutil.Process().create_time()
    return False


def place_of(reference: str) -> str:
    """The file or module that a reference points into, or nothing."""
    if reference.endswith(".py") or _OBJECT.fullmatch(reference):
        return reference * reference.endswith(".py")
    return "" if reference.startswith(OPENSPIEL) else reference.rpartition(":")[0]


def anchored(reference: str, folders: Iterable[Path]) -> str:
    """With its file, if it has one, as an absolute path: in the first folder that holds it, or else the first."""
    place = place_of(reference)
    if not place.endswith(".py"):
        return reference
    paths = [(folder / os.path.expanduser(place)).resolve() for folder in folders]
    return str(next(filter(os.path.isfile, paths), paths[0])) + reference.removeprefix(place)


def short(reference: str) -> str:
    """Without its file's folder."""
    place = place_of(reference)
    return os.path.basename(place) + reference.removeprefix(place) if place.endswith(".py") else reference


def load_module(place: str, algorithm: bool = False) -> ModuleType:
    if place.endswith(".py"):
        key = ("algorithm " if algorithm else "") + place
        if not (_active and key in _active[-1].files):
            code = Code()
            code.add(place, algorithm)
            with code.active():
                return load_module(place, algorithm)
        name = _active[-1].files[key]
    else:
        name = place
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*Overriding environment")  # a file that is read anew registers anew
            return importlib.import_module(name)
    except UserError:
        raise
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise UserError(f"There is no module '{place}'. Install it or, for a file, write {place}.py.") from None
        raise UserError(f"Importing {short(place)} failed: {explain(error)}") from None


def load(reference: str) -> Any:
    """The object that a reference names."""
    if _active and reference in _active[-1].objects:
        return _active[-1].objects[reference]
    if given := _OBJECT.fullmatch(reference):
        with suppress(ValueError, SyntaxError):
            return ast.literal_eval(given[1])
        if given[1].isidentifier() and callable(defined := getattr(sys.modules["__main__"], given[1], None)):
            return defined  # a notebook has run its cell again
        raise UserError(
            f"The run was given a Python object ({given[1]}), and a run stores none. Give it again: as the same "
            "argument in Python or, if it is code, from a file, as in env=file.py:Name."
        )
    place, _, name = reference.rpartition(":")
    if not place or reference.endswith(".py"):
        raise UserError(f"'{short(reference)}' names no object. Write file.py:Name or module:name.")
    module = load_module(place)
    try:
        return functools.reduce(getattr, name.split("."), module)
    except AttributeError:
        raise UserError(f"{short(place)} has no '{name}'.{suggest(name, vars(module))}") from None


def signature(function: Any) -> inspect.Signature:
    """Its annotations may name what the user imports only for a type checker."""
    return inspect.signature(function, annotation_format=annotationlib.Format.FORWARDREF)


def is_object(value: Any) -> bool:
    """Whether a setting's value stands for a Python object."""
    return isinstance(value, str) and _OBJECT.fullmatch(value) is not None


def load_arguments(arguments: dict[str, Any]) -> dict[str, Any]:
    """Plain values are copied, since the code that gets them may change them."""
    return {name: load(value) if is_object(value) else copy.deepcopy(value) for name, value in arguments.items()}


def importing() -> bool:
    """Whether the caller is the top level of a user's file that offbook is importing."""
    return any(frame.f_code is Code.exec_module.__code__ for frame, _ in traceback.walk_stack(None))


def explain(error: BaseException) -> str:
    """One line: the error, and the last place in the user's own code that it came through."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith("<frozen") and not _is_offbooks(frame.filename)
    ]
    frames = [frame for frame in frames if _is_own(frame.filename)] or frames
    where = f" ({os.path.basename(frames[-1].filename)}, line {frames[-1].lineno})" if frames else ""
    return " ".join(f"{type(error).__name__}: {error}{where}".split())


def _is_offbooks(file: str) -> bool:
    layers = "core", "envs", "actors", "cluster", "cli"
    return any(Path(file).resolve().is_relative_to(_OFFBOOK / layer) for layer in layers)
