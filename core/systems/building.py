"""`build` is now in `loading`. This name stays until the tests' support file imports that."""

from core.systems.loading import build

__all__ = ["build"]
