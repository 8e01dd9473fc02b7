"""Runs users' own code, plug-ins and live systems, and tells one version of it from another."""

import ast
import hashlib
import importlib.util
import inspect
import json
import os
import sys
import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from functools import cache
from importlib import metadata
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from core import PLUGINS
from core.errors import UserError

_OURS = {"friendshot", __name__.partition(".")[0]}
_INSTALLED = {"site-packages", "dist-packages"}
_distributions = cache(metadata.packages_distributions)


def load_plugins(files: Sequence[str | Path] = ()) -> None:
    """Run each plug-in file that is not yet loaded: these, and any from the parent process.

    They reach workers, jobs and the app through the environment, which no link or file can set.
    """
    inherited = filter(None, os.environ.get(PLUGINS, "").split(os.pathsep))
    paths = dict.fromkeys(Path(file).expanduser().resolve() for file in (*inherited, *files))
    for path in paths:
        name = f"friendshot_plugin_{hashlib.sha256(bytes(path)).hexdigest()[:8]}"
        if name in sys.modules:
            continue
        if not (path.is_file() and path.suffix == ".py"):
            raise UserError(f"The plug-in {path} is no Python file.")
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec
        if str(path.parent) not in sys.path:  # so that it can import the files beside it
            sys.path.append(str(path.parent))
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            with running(path.name):
                # Not through the loader, whose cached bytecode can outlive a quick edit.
                exec(compile(path.read_bytes(), path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    if paths:
        os.environ[PLUGINS] = os.pathsep.join(map(str, paths))


@contextmanager
def running(name: str) -> Iterator[None]:
    """A context for a user's code, which turns its exceptions into UserErrors that say where.

    What the code prints goes to stderr, to keep it out of a command's JSON.
    """
    try:
        with redirect_stdout(sys.stderr):
            yield
    except UserError:
        raise
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        place = "" if frame.filename == __file__ else f" ({frame.filename}, line {frame.lineno})"
        raise UserError(f"{name} failed with {type(error).__name__}: {error}{place}.") from error


def digest(definitions: Iterable[Any], arrangement: str) -> str:
    """A digest of the files that define these classes and functions, and of those they import.

    Installed packages are left out, or upgrading torch would outdate every run. Where there is no
    file, as in a notebook, the definitions' source counts. `arrangement` says how they are used.
    """
    sources = [arrangement]
    for code in definitions:
        module = sys.modules[code.__module__]
        if file := getattr(module, "__file__", None):
            sources.append(Path(file).read_text("utf-8"))
            sources += sorted(v for v in versions(module.__name__).values() if "==" not in v)
        else:
            functions = vars(code).values() if inspect.isclass(code) else [code]
            with suppress(OSError):  # code that was typed at a prompt has no source
                sources += map(inspect.getsource, filter(inspect.isfunction, functions))
    return hashlib.sha256(json.dumps(sources).encode()).hexdigest()[:12]


def versions(entry: str) -> dict[str, str]:
    """The version of each module that `entry` imports, at any depth and inside functions too.

    That is a digest of its file, or for an installed package the version of its distribution. The
    standard library and Friendshot are left out.
    """
    by_module: dict[str, str] = {}
    waiting, seen = [entry], {""}
    while waiting:
        name = waiting.pop()
        package, parent = name.partition(".")[0], name.rpartition(".")[0]
        if name in seen or package in _OURS:
            continue
        seen.add(name)
        waiting.append(parent)  # its `__init__.py` runs first
        file = _file(name)
        is_standard = package in sys.stdlib_module_names  # unless a user's file hides Python's
        if not file or (is_standard and file.is_relative_to(sys.base_prefix)):
            continue
        # The entry's own package is read even if installed, as a reinstall may keep its version.
        if package != entry.partition(".")[0] and (release := _release(package, file)):
            by_module[package] = release
        else:
            source = file.read_bytes()
            by_module[name] = hashlib.sha256(source).hexdigest()
            waiting += _imported(source, name if file.stem == "__init__" else parent)
    by_module.pop(entry, None)
    return by_module


def _release(package: str, file: Path) -> str:
    """The distributions that installed a package's file, as `name==1.0`. Empty if none did."""
    names = [] if _INSTALLED.isdisjoint(file.parts) else _distributions().get(package, [])
    return " ".join(f"{name}=={metadata.version(name)}" for name in sorted(names))


def _file(name: str) -> Path | None:
    """Find a module's file, if it has one. `importlib.util.find_spec` would run its parents."""
    package, *children = name.split(".")
    try:
        spec = importlib.util.find_spec(package)
    except (ImportError, ValueError):
        return None
    for child in children:
        if not (spec and spec.submodule_search_locations):
            return None
        spec = PathFinder.find_spec(child, list(spec.submodule_search_locations))
    file = Path(str(spec.origin)) if spec and spec.has_location else None
    return file if file and file.is_file() else None


def _imported(source: bytes, package: str) -> Iterator[str]:
    """Yield the full name of all that a source file in `package` imports: modules or attributes."""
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
