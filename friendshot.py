"""Friendshot's public API, which `core/api.py` lists. It stays compatible; `core` may change.

import friendshot

corpus = friendshot.load_corpus("chitchat")
system = friendshot.load_system(corpus, "pcm-ta")
persona = system.persona(corpus.newcomer(corpus.newcomers[0]))
print(persona.reply("What are you studying?", seed=0))
"""

from typing import TYPE_CHECKING, Any

from core import VERSION

if TYPE_CHECKING:
    from core.api import *  # noqa: F403

__version__ = VERSION


def main() -> int:
    """The `friendshot` command."""
    from core import cli

    return cli.main()


def __getattr__(name: str) -> Any:
    """The API is imported on first use, as torch takes seconds and most commands never need it."""
    # Importing a subpackage of the installed `friendshot` asks here first, as do many tools.
    if name not in ("core", "app") and (name == "__all__" or not name.startswith("_")):
        from core import api

        if name in ("__all__", *api.__all__):
            return vars(api)[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__getattr__("__all__"))
