"""Identifies speakers: merges misspelt names, and matches a user's lists to the speakers.

Those lists, of consent, of follows and of a split, may name people by id or by name. Throughout,
`ids` lists the speakers, and `names` maps case-folded names and ids to ids.
"""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from core.data.corpus import Corpus
from core.data.handles import suggestion
from core.data.split import Choice, Role
from core.errors import Option, UserError
from core.importing.messages import has_text, rows_among, tidy_name, with_columns
from core.importing.readers import lists
from core.importing.reading import Fate, Reading
from core.wording import counted, some

# A variant is a typo if the usual spelling is this many times as common, and else may be a person.
_RARER = 3


@dataclass(frozen=True)
class Consent:
    """The people to keep, or those to leave out, by real id or name. By default all are kept."""

    only: Sequence[str] = ()
    without: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.only and self.without:
            raise UserError("Name either the people to keep or those to leave out, and not both.")

    def __bool__(self) -> bool:
        return bool(self.only or self.without)


def writers(messages: pa.Table) -> list[str]:
    """The ids of the speakers who wrote any text, as they first appear."""
    return list(messages["speaker"].filter(has_text(messages)).unique().drop_null().to_pylist())


def ids_by_name(messages: pa.Table, reading: Reading) -> dict[str, str]:
    """Map case-folded names to ids. Where one speaker's alias is another's id, the id wins."""
    named = [
        *((name, id) for id, name in reading.names.items()),
        *reading.aliases.items(),
        *((id, id) for id in (*reading.names, *writers(messages))),
    ]
    return {tidy_name(name).casefold(): id for name, id in named}


def with_slips_mended(messages: pa.Table, column: str, notes: list[str]) -> pa.Table:
    """Replace a column's rare variants, such as "ADA." among many "Ada", and add to `notes`.

    Variants differ only in letter case, character width or a final full stop.
    """
    values = messages[column]
    counts = pc.value_counts(values.filter(pc.match_substring_regex(values, r"\pL"))).to_pylist()
    count = {entry["values"]: entry["counts"] for entry in counts}
    alike = defaultdict(list)
    for spelling in count:
        alike[_key(spelling)].append(spelling)
    usual = {s: max(group, key=count.__getitem__) for group in alike.values() for s in group}
    slips = {s: usual[s] for s in count if _RARER * count[s] <= count[usual[s]]}
    apart = [s for s in count if usual[s] != s and s not in slips]
    for odd, done in ((list(slips), "Merged"), (apart, "Kept apart")):
        if odd:
            notes.append(
                f"{done} {column}s that are spelt almost alike, such as “{odd[0][:40]}” and "
                f"“{usual[odd[0]][:40]}” ({len(odd):,} in all)."
            )
    slip = pc.index_in(values, value_set=pa.array(slips, values.type))
    mended = pc.coalesce(pa.array(slips.values(), values.type).take(slip), values)
    return with_columns(messages, **{column: mended})


def with_consent(
    messages: pa.Table, reading: Reading, consent: Consent, names: Mapping[str, str]
) -> tuple[pa.Table, set[str]]:
    """Blank the texts of people who have not consented. Returns (messages, those people's ids).

    A message with no author is blanked too if it may be theirs.
    """
    if not consent:
        return messages, set()
    speakers, texts, written = messages["speaker"], messages["text"], has_text(messages)
    ids = speakers.unique().drop_null().to_pylist()
    named = {_id_of(who, ids, reading, names) for who in consent.only or consent.without}
    left_out = {*ids, *names.values()} - named if consent.only else named
    by_left_out = rows_among(speakers, pa.array(left_out, speakers.type)) >= 0

    # A table of pairs may quote anyone without saying whom, so such text is judged by its words.
    unsigned = np.asarray(speakers.is_null())
    suspect = unsigned & (rows_among(texts, texts.filter(by_left_out)) >= 0)
    untraced = unsigned & written & (rows_among(texts, texts.filter(~unsigned)) < 0)
    if consent.only:
        suspect |= untraced
    elif untraced.any():
        reading.notes.append(
            f"Kept {counted(untraced.sum(), 'message')} whose author the data does not give. To be "
            "sure of leaving someone out, name the people to keep instead."
        )
    reading.dropped[Fate.LEFT_OUT] += int((by_left_out & written).sum())
    reading.dropped[Fate.MAYBE_LEFT_OUT] += int((suspect & written).sum())
    return with_columns(messages, text=pc.if_else(by_left_out | suspect, "", texts)), left_out


def _id_of(who: str, ids: Sequence[str], reading: Reading, names: Mapping[str, str]) -> str:
    """Find the id for a name in --only or --without. A misspelt or shared name is refused."""
    if (who := tidy_name(who)) in ids:
        return who
    shown = {id: tidy_name(reading.names.get(id, id)) for id in ids}
    typed = _key(who)
    matches = {id for id in ids if typed in (_key(id), _key(shown[id]))}
    if len(matches) > 1:
        listed = ", ".join(sorted(matches))[:300]
        raise UserError(f"Several people are called {who[:80]!r}. Give their ids: {listed}.")
    if id := next(iter(matches), names.get(who.casefold())):
        return id
    close = suggestion(who, shown.values())
    advice = close or f"Spell it as the messages do, as in {next(iter(shown.values()), '')[:40]!r}."
    raise UserError(f"Nobody in the messages is called {who[:80]!r}. {advice}".rstrip())


def follows(
    reading: Reading, ids: list[str], names: dict[str, str]
) -> list[tuple[str, str]] | None:
    """Return the follows in `reading` that join two speakers, as ids, or None if it has no list."""
    if not reading.follows:
        return None if reading.follows is None else []
    speakers, id_of = set(ids), _lenient_lookup(ids, names)
    named = [(id_of(follower), id_of(followed)) for follower, followed in reading.follows]
    kept = [pair for pair in named if speakers.issuperset(pair)]
    # People who are left out take their follows with them, which may be all that there were.
    if not kept and not any(map(set(names.values()).issuperset, named)):
        raise UserError(
            "The follows name nobody who wrote a message: they have "
            f"{reading.follows[-1][0][:40]!r}, where the messages have {ids[0][:40]!r}. Use the "
            "same ids in both."
        )
    listed = counted(len(reading.follows), "follow")
    reading.notes.append(f"Kept {len(kept):,} of {listed}: those between two speakers.")
    return kept


def split_choice(
    reading: Reading, asked: Choice, ids: Sequence[str], names: Mapping[str, str]
) -> Choice:
    """Return the split options that the user `asked` for, or else the roles that the data gave.

    Names are resolved to speaker ids, and a newcomer that the user named must have written.
    """
    speakers, id_of = set(ids), _lenient_lookup(ids, names)
    if asked.roles:
        listed = ((id_of(who), role.name) for who, role in asked.roles.items())
        roles = lists.by_speaker(listed, "the split")
        # A newcomer whose name is misspelt would go into training.
        if unknown := [s for s in roles if s not in speakers and roles[s] != Role.TRAINING]:
            raise UserError(
                f"The split holds out speakers who wrote no message: {some(unknown)}. Spell them "
                f"as the messages do ({ids[0][:40]!r}, for one), or take them out."
            )
    elif asked.draws:
        if reading.roles:
            reading.notes.append("The newcomers were drawn anew, and not taken from the data.")
        return asked
    else:
        listed = ((id_of(who), word) for who, word in sorted(reading.roles))
        remedy = " Or leave the column out with ", Option("column", "split=none"), "."
        roles = lists.by_speaker(listed, "the split column", *remedy)
    given = {speaker: role for speaker, role in roles.items() if speaker in speakers}
    if roles and not given:
        raise UserError(f"The split names nobody who wrote a message: it has {some([*roles])}.")
    return Choice(given)


def split_notes(corpus: Corpus, given: Mapping[str, Role]) -> list[str]:
    """Return notes on how many newcomers `given` holds out, and where the stored split differs."""
    newcomers = [speaker for speaker, role in given.items() if role in (Role.VALIDATION, Role.TEST)]
    held_out = counted(len(newcomers), "speaker is", "speakers are")
    notes = [f"The split is as given: {held_out} kept out of training."]
    if thin := [corpus.handle(s) for s in newcomers if corpus.role(s) == "unused"]:
        notes.append(
            f"Of those, {len(thin):,} can't be scored, with fewer than {2 * corpus.shots} "
            f"replies that answer no other newcomer: {some(thin)}. A lower --shots keeps more."
        )
    if drawn := set(corpus.validation_newcomers).difference(newcomers):
        notes.append(
            f"It left no validation newcomers, so {counted(len(drawn), 'was', 'were')} drawn from "
            "the training speakers."
        )
    return notes


def _lenient_lookup(ids: Sequence[str], names: Mapping[str, str]) -> Callable[[str], str]:
    """Make a function from a loosely typed name or id to the id. Unknown names pass unchanged."""
    speakers, by_key = set(ids), {_key(name): id for name, id in names.items()}

    def id_of(who: str) -> str:
        return who if who in speakers else names.get(who.casefold(), by_key.get(_key(who), who))

    return id_of


def _key(spelling: str) -> str:
    """Normalise a name for comparison: fold letter case and width, and drop final full stops."""
    return unicodedata.normalize("NFKC", spelling).casefold().rstrip(".")
