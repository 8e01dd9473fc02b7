"""The process that `core.workspace.jobs` starts: `friendshot reproduce`, in the background."""

import sys
from functools import partial

from core.cli import main
from core.workspace import jobs


def _reproduce(corpus: str, systems: list[str], preset: str) -> int:
    from core.evaluation.reproduce import usual_settings
    from core.importing.sources import load_corpus

    # Without the flag, it takes the settings of the systems already there, so budgets stay equal.
    differs = usual_settings(load_corpus(corpus))["preset"] != preset
    flags = [f"--corpus={corpus}", *[f"--preset={preset}"] * differs, "--systems", *systems]
    return main(["reproduce", *flags])


if __name__ == "__main__":
    jobs.run(sys.argv[1], partial(_reproduce, sys.argv[1]))
