"""The code that a user's module depends on, found without running any of it."""

import ast
import hashlib
import importlib.util
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from importlib import metadata
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

_OURS = {"friendshot", __name__.partition(".")[0]}
_INSTALLED = {"site-packages", "dist-packages"}


def versions(entry: str) -> dict[str, str]:
    """The version of each module that `entry` imports, at any depth and inside functions too.

    That is a digest of its file, or for an installed package the version of its distribution. The
    standard library and Friendshot are left out.
    """
    by_module: dict[str, str] = {}
    waiting, seen = [entry], set[str]()
    while waiting:
        name = waiting.pop()
        if name in seen:
            continue
        seen.add(name)
        package = name.partition(".")[0]
        if not (location := _location(package)) or _is_standard(package, location):
            continue
        # The entry's own package is read even if installed, as a reinstall may keep its version.
        if package != entry.partition(".")[0] and (release := _release(package, location)):
            by_module[package] = release
            continue
        if "." in name:
            waiting.append(name.rpartition(".")[0])  # its `__init__.py` runs first
        if (spec := _find(name)) and spec.has_location and Path(str(spec.origin)).is_file():
            source = Path(str(spec.origin)).read_bytes()
            by_module[name] = hashlib.sha256(source).hexdigest()
            is_package = spec.submodule_search_locations is not None
            waiting += _imported(source, name if is_package else name.rpartition(".")[0])
    by_module.pop(entry, None)
    return by_module


def _location(package: str) -> Path | None:
    """The file or folder of a top-level module, unless it is missing or built in."""
    spec = _find(package)
    if spec and spec.has_location:
        return Path(str(spec.origin))
    return next(map(Path, (spec and spec.submodule_search_locations) or ()), None)


def _is_standard(package: str, location: Path) -> bool:
    """Whether it is Python's or Friendshot's. A user's `statistics.py` may hide Python's."""
    in_python = package in sys.stdlib_module_names and location.is_relative_to(sys.base_prefix)
    return in_python or package in _OURS


def _release(package: str, location: Path) -> str:
    """The distributions that installed the package. Empty for an editable install, or none."""
    names = [] if _INSTALLED.isdisjoint(location.parts) else _distributions().get(package, [])
    return " ".join(f"{name}=={metadata.version(name)}" for name in sorted(names))


@cache
def _distributions() -> Mapping[str, list[str]]:
    return metadata.packages_distributions()


def _find(name: str) -> ModuleSpec | None:
    """`importlib.util.find_spec` would import the module's parents."""
    package, *children = name.split(".")
    try:
        spec = importlib.util.find_spec(package)
    except (ImportError, ValueError):
        return None
    for child in children:
        if not (spec and spec.submodule_search_locations):
            return None
        spec = PathFinder.find_spec(child, list(spec.submodule_search_locations))
    return spec


def _imported(source: bytes, package: str) -> Iterator[str]:
    """Every name that the source imports. Some are attributes, and no modules."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # it is compiled, or will fail when it is imported
        return
    for node in ast.walk(tree):
        names: list[str] = []
        match node:
            case ast.Import(aliases):
                names = [alias.name for alias in aliases]
            case ast.ImportFrom(module, aliases, level):
                parent = "." * level + (f"{module}." if module else "")
                names = [parent + alias.name for alias in aliases]
            case ast.Call(
                ast.Name("import_module" | "__import__") | ast.Attribute(_, "import_module"),
                [ast.Constant(str(name)), *_],
            ):
                names = [name]
        for name in names:
            with suppress(ImportError):  # a relative name outside any package
                yield importlib.util.resolve_name(name, package)
