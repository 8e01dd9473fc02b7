"""Lays the wheel out as one package, `friendshot`, with `core` and `app` inside it.

At the top level those two names would clash with packages of the user's own. The source imports
them only as `from core… import` and `from app… import`, so one substitution moves them.
"""

import re
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_IMPORT = re.compile(r"^(\s*from )(?=(?:core|app)\b[\w.]* import )", re.MULTILINE)


class Hook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._folder = TemporaryDirectory()
        if version == "editable":  # that uses the checkout as it is
            return
        root, package = Path(self.root), Path(self._folder.name)
        for name in ("core", "app", "checkpoints"):
            shutil.copytree(
                root / name, package / name, ignore=shutil.ignore_patterns("__pycache__")
            )
        (package / "core" / "train.py").unlink()  # a checkout's spelling of `friendshot train`
        (package / "assets").mkdir()
        shutil.copy(root / "assets" / "icon.svg", package / "assets")
        shutil.copy(root / "friendshot.py", package / "__init__.py")
        for file in package.rglob("*.py"):
            file.write_text(_IMPORT.sub(r"\1friendshot.", file.read_text("utf-8")), "utf-8")
        build_data["force_include"][str(package)] = "friendshot"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._folder.cleanup()
