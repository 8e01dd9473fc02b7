"""Leaves out all that was written by people who have not agreed to be imitated."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from core.data.handles import suggestion
from core.errors import UserError
from core.importing import spellings
from core.importing.messages import Source, tidy_name
from core.importing.store import with_columns


@dataclass(frozen=True)
class Consent:
    """Who has agreed, or who has not, by real id or name. With neither, everyone has."""

    only: Sequence[str] = ()
    without: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.only and self.without:
            raise UserError("Name either the people to keep or those to leave out, and not both.")

    def __bool__(self) -> bool:
        return bool(self.only or self.without)


def honoured(
    messages: pa.Table, source: Source, consent: Consent, names: Mapping[str, str]
) -> tuple[pa.Table, set[str]]:
    """The messages, with a gap for each that is left out, and the ids of the people left out.

    `names` leads to ids from case-folded names.
    """
    if not consent:
        return messages, set()
    speakers, texts = messages["speaker"], messages["text"]
    ids = speakers.unique().drop_null().to_pylist()
    named = {_id_of(who, ids, source, names) for who in consent.only or consent.without}
    left_out = {*ids, *names.values()} - named if consent.only else named
    goes = pc.is_in(speakers, pa.array(left_out, speakers.type))

    # A table of pairs may quote anyone without saying whom, so such text is judged by its words.
    unsigned, written = speakers.is_null(), pc.not_equal(texts, "")
    unagreed = pc.is_in(texts, texts.filter(goes).unique())
    unknown = pc.invert(pc.is_in(texts, texts.filter(speakers.is_valid()).unique()))
    if consent.only:
        unagreed = pc.or_(unagreed, unknown)
    elif count := pc.sum(pc.and_(pc.and_(unsigned, written), unknown)).as_py():
        source.notes.append(
            f"Kept {count:,} messages whose author the data does not give. If they may be by "
            "someone who is left out, name with --only the people to keep."
        )
    unagreed = pc.and_(unsigned, unagreed)
    for reason, dropped in (("are", goes), ("have no author, and may be", unagreed)):
        count = pc.sum(pc.and_(dropped, written)).as_py()
        source.dropped[f"{reason} by someone who is left out"] += count
    return with_columns(messages, text=pc.if_else(pc.or_(goes, unagreed), "", texts)), left_out


def _id_of(who: str, ids: Sequence[str], source: Source, names: Mapping[str, str]) -> str:
    """A name that is misspelt or shared is refused: a guess might keep the wrong person."""
    if (who := tidy_name(who)) in ids:
        return who
    shown = {id: tidy_name(source.names.get(id, id)) for id in ids}
    typed = spellings.key(who)
    matches = {id for id in ids if typed in (spellings.key(id), spellings.key(shown[id]))}
    if len(matches) > 1:
        listed = ", ".join(sorted(matches))[:300]
        raise UserError(f"Several people are called {who[:80]!r}. Give their ids: {listed}.")
    if id := next(iter(matches), names.get(who.casefold())):
        return id
    close = suggestion(who, shown.values())
    advice = close or f"Spell it as the messages do, as in {next(iter(shown.values()), '')[:40]!r}."
    raise UserError(f"Nobody in the messages is called {who[:80]!r}. {advice}".rstrip())
