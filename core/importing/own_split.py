"""Fits a user's own split to the speakers that were read, and says where it could not be kept."""

from collections.abc import Mapping, Sequence

from core.data.corpus import Corpus
from core.data.split import Choice, Role
from core.errors import UserError
from core.importing.messages import Source
from core.importing.readers import roles

_NAMED = 5  # speakers in a message


def chosen(source: Source, asked: Choice, ids: Sequence[str], names: Mapping[str, str]) -> Choice:
    """What was `asked`, else the data's own split, by id. `names` leads there from folded names."""
    speakers = set(ids)

    def id_of(who: str) -> str:
        return who if who in speakers else names.get(who.casefold(), who)

    if asked.roles:
        listed = ((id_of(who), role.name) for who, role in asked.roles.items())
        found = roles.by_speaker(listed, "the split")
        # A newcomer whose name is misspelt would go into training.
        if unknown := [s for s in found if s not in speakers and found[s] != Role.TRAINING]:
            raise UserError(
                f"The split holds out speakers who wrote no message: {_some(unknown)}. Spell them "
                f"as the messages do ({ids[0][:40]!r}, for one), or take them out."
            )
    elif asked.draws:
        if source.split:
            source.notes.append("The newcomers were drawn anew, and not taken from the data.")
        return asked
    else:
        listed = ((id_of(who), word) for who, word in sorted(source.split))
        remedy = " Or leave the column out with --column split=none."
        found = roles.by_speaker(listed, "the split column", remedy)
    given = {speaker: role for speaker, role in found.items() if speaker in speakers}
    if found and not given:
        raise UserError(f"The split names nobody who wrote a message: it has {_some([*found])}.")
    return Choice(given)


def account(corpus: Corpus, given: Mapping[str, Role]) -> list[str]:
    """What became of the roles that were given, by the corpus's ids."""
    newcomers = [speaker for speaker, role in given.items() if role in (Role.VALIDATION, Role.TEST)]
    notes = [f"The split is as given: {len(newcomers):,} speakers are kept out of training."]
    if thin := [corpus.handle(s) for s in newcomers if corpus.role(s) == "unused"]:
        notes.append(
            f"Of those, {len(thin):,} can't be scored, as they have fewer than {2 * corpus.shots} "
            f"replies that answer no other newcomer: {_some(thin)}. A lower --shots keeps more."
        )
    if drawn := set(corpus.validation_newcomers).difference(newcomers):
        notes.append(
            f"It left no validation newcomers, so {len(drawn):,} were drawn from the training "
            "speakers."
        )
    return notes


def _some(speakers: Sequence[str]) -> str:
    more = f" and {len(speakers) - _NAMED:,} more" if len(speakers) > _NAMED else ""
    return ", ".join(speaker[:40] for speaker in sorted(speakers)[:_NAMED]) + more
