"""Who a corpus's pseudonyms stand for: a private file of the importer's, apart from the corpus."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from core import workspace
from core.data.handles import hidden_id, is_hidden_id
from core.errors import UserError
from core.workspace import migrations


@dataclass(frozen=True)
class Identities:
    """An id here is one in the corpus, or one for somebody who was only mentioned."""

    ids: dict[str, str] = field(default_factory=dict)  # from a real id
    names: dict[str, str] = field(default_factory=dict)  # from a name, case-folded
    shown: dict[str, str] = field(default_factory=dict)  # from an id to the name that they go by

    def find(self, who: str) -> str | None:
        who = " ".join(who.split())
        return self.ids.get(who) or self.names.get(who.casefold())

    def people(self, speakers: Iterable[str]) -> dict[str, str]:
        """From each of a corpus's speakers to a key that they have in any corpus, old or new.

        Pseudonyms are numbers, and the same number may be someone else after another import.
        """
        real = {id: real for real, id in self.ids.items()}
        known = (s for s in speakers if s in real or not re.fullmatch(r"speaker-\d+", s))
        return {s: s if is_hidden_id(s) and not real else hidden_id(real.get(s, s)) for s in known}

    @staticmethod
    def path(corpus: str) -> Path:
        return workspace.home() / "identities" / f"{corpus.lower()}.json"

    @classmethod
    def pending_path(cls, corpus: str) -> Path:
        """Where they wait while their corpus takes another's place."""
        return cls.path(corpus).with_name(f".{cls.path(corpus).name}.pending")

    @classmethod
    def read(cls, corpus: str, fingerprint: str) -> "Identities":
        """None are given if the file is gone, or was left by another corpus of that name."""
        pending = cls._read(cls.pending_path(corpus), fingerprint)
        return pending if pending.ids else cls._read(cls.path(corpus), fingerprint)

    @classmethod
    def settle(cls, corpus: str, fingerprint: str) -> None:
        """Keeps the pending ones if the corpus now has their fingerprint, else drops them."""
        pending = cls.pending_path(corpus)
        if pending.exists():
            if cls._read(pending, fingerprint).ids:
                workspace.rename(pending, cls.path(corpus))
            else:
                pending.unlink()

    @classmethod
    def _read(cls, path: Path, fingerprint: str) -> "Identities":
        try:
            stored = migrations.upgraded("identities", json.loads(path.read_bytes()), path)
            if stored["fingerprint"] != fingerprint:
                return cls()
            return cls(dict(stored["ids"]), dict(stored["names"]), dict(stored["shown"]))
        except FileNotFoundError:
            return cls()
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise UserError(
                f"{path} is damaged. Delete it and name speakers by their handles, or import the "
                "same file again with --replace."
            ) from error

    def write_pending(self, corpus: str, fingerprint: str) -> None:
        record = {"fingerprint": fingerprint, **vars(self)}
        content = json.dumps(migrations.stamped("identities", record), indent=1)
        workspace.write_file(self.pending_path(corpus), content.encode())
