"""The process that `core.workspace.jobs` starts: `friendshot reproduce`, in the background."""

import sys

from core.cli import main
from core.workspace import jobs


def _reproduce(systems: list[str], preset: str) -> int:
    flags = [f"--corpus={sys.argv[1]}", f"--preset={preset}", "--systems", *systems]
    return main(["reproduce", *flags])


if __name__ == "__main__":
    jobs.run(sys.argv[1], _reproduce)
