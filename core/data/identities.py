"""The real ids and names behind a corpus's pseudonyms, in a private file outside the corpus."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from core import workspace
from core.errors import UserError
from core.workspace.migrations import hashed_id, is_hashed_id


@dataclass(frozen=True)
class Identities:
    """The real ids and names behind a corpus's ids, and behind those of people only mentioned."""

    ids: dict[str, str] = field(default_factory=dict)  # from a real id to the corpus's id
    names: dict[str, str] = field(default_factory=dict)  # from a case-folded name to the same
    shown: dict[str, str] = field(default_factory=dict)  # from an id to the name that they go by

    def find(self, who: str) -> str | None:
        """The corpus's id for a real id or a name, if it is known."""
        who = " ".join(who.split())
        return self.ids.get(who) or self.names.get(who.casefold())

    def people(self, speakers: Iterable[str]) -> dict[str, str]:
        """Map speaker ids to hashes of real ids, which stay the same when a corpus is reimported.

        Pseudonyms are numbers, and the same number may be someone else after another import. A
        pseudonym whose real id is unknown is left out.
        """
        real = {id: real for real, id in self.ids.items()}
        known = (s for s in speakers if s in real or not re.fullmatch(r"speaker-\d+", s))
        return {s: s if is_hashed_id(s) and not real else hashed_id(real.get(s, s)) for s in known}

    @staticmethod
    def path(corpus: str) -> Path:
        return workspace.home() / "identities" / f"{corpus.lower()}.json"

    @classmethod
    def pending_path(cls, corpus: str) -> Path:
        """The temporary file for a new corpus's identities, until `settle` keeps or drops them."""
        return cls.path(corpus).with_name(f".{cls.path(corpus).name}.pending")

    @classmethod
    def read(cls, corpus: str, fingerprint: str) -> "Identities":
        """Read the identities of the corpus with this name and fingerprint, or return empty ones.

        Those set aside for any replaced corpus count too, so a copy of its folder still finds them.
        """
        own = cls.pending_path(corpus), cls.path(corpus), *cls.earlier(corpus, fingerprint)
        for path in (*own, *cls.earlier("*", fingerprint)):
            if (identities := cls._read(path, fingerprint)).ids:
                return identities
        return cls()

    @classmethod
    def of_copy(cls, corpus: str, fingerprint: str) -> "Identities":
        """Read a corpus's identities, or else those of any corpus with the same fingerprint."""
        identities = cls.read(corpus, fingerprint)
        for path in sorted(cls.path(corpus).parent.glob("*.json")):
            with suppress(UserError):  # another corpus's damaged file is no matter here
                identities = identities if identities.ids else cls._read(path, fingerprint)
        return identities

    @classmethod
    def earlier(cls, corpus: str, fingerprint: str = "?" * 16) -> list[Path]:
        """The files that `set_aside` made for replaced corpora. Either argument may be a glob."""
        path = cls.path(corpus)
        return sorted(path.parent.glob(f".{path.name}.{fingerprint}"))

    @classmethod
    def set_aside(cls, corpus: str, fingerprint: str) -> None:
        """Back up the identities of a corpus that is being replaced, for any copy of its folder."""
        if (path := cls.path(corpus)).exists():
            workspace.write_file(path.with_name(f".{path.name}.{fingerprint}"), path.read_bytes())

    @classmethod
    def settle(cls, corpus: str, fingerprint: str) -> None:
        """Keep the pending identities if the corpus now has their fingerprint, else drop them."""
        pending = cls.pending_path(corpus)
        if pending.exists():
            if cls._read(pending, fingerprint).ids:
                workspace.rename(pending, cls.path(corpus))
            else:
                pending.unlink()

    @classmethod
    def _read(cls, path: Path, fingerprint: str) -> "Identities":
        """A file's identities, or empty ones if it is missing or is for another fingerprint."""
        try:
            stored = workspace.read_record(path, "identities")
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
        workspace.write_record(self.pending_path(corpus), "identities", record)
