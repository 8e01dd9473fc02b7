"""Gives speakers pseudonyms, in the corpus's tables and where a message mentions them."""

import re
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from core.data.handles import handles, hidden_id
from core.importing.messages import ids_by_name

_MENTION = re.compile(r"(?<![A-Za-z0-9])(@|/?u/)(?=\w)")
_UNKNOWN = re.compile(r"\w+(?:[.-]\w+)*")
_KEPT = ("here", "channel", "everyone")
_LONGEST_NAME = 80


def hide(messages: pa.Table, aliases: Mapping[str, str]) -> pa.Table:
    """`aliases` leads from each name by which a speaker may be mentioned to their id."""
    speakers = messages["speaker"].combine_chunks().dictionary_encode()
    ids = speakers.dictionary.to_pylist()
    shown = handles(map(hidden_id, ids), {})
    known = ids_by_name(ids, aliases)
    lengths = sorted({len(name) for name in known if len(name) <= _LONGEST_NAME}, reverse=True)

    def mentioned(text: str, at: int) -> tuple[str, int]:
        """The pseudonym for the name that begins there, and where that name ends."""
        for end in (at + length for length in lengths if at + length <= len(text)):
            within_word = re.fullmatch("[A-Za-z0-9_]{2}", text[end - 1 : end + 1])
            if (id := known.get(text[at:end].casefold())) and not within_word:
                break
        else:
            found = _UNKNOWN.match(text, at)
            assert found
            id, end = found[0].casefold(), found.end()
            if id in _KEPT:
                return found[0], end
        hidden = hidden_id(id)
        return shown.get(hidden) or handles([hidden], {})[hidden], end

    def rewritten(text: str) -> str:
        parts, done = [], 0
        for mention in _MENTION.finditer(text):
            if mention.start() >= done:
                parts.append(text[done : mention.end()])
                name, done = mentioned(text, mention.end())
                parts.append(name)
        return "".join([*parts, text[done:]])

    texts = messages["text"].combine_chunks()
    mentions = pc.match_substring_regex(texts, "@|u/")
    changed = pa.array(map(rewritten, texts.filter(mentions).to_pylist()), texts.type)
    columns = {
        "speaker": pa.array(map(hidden_id, ids), texts.type).take(speakers.indices),
        "text": pc.replace_with_mask(texts, mentions, changed),
        # The service's own ids would lead straight back to the messages, and so to their authors.
        "id": pa.array(np.arange(len(texts))),
        "reply_to": pc.index_in(messages["reply_to"], value_set=messages["id"].combine_chunks()),
        "conversation": messages["conversation"].combine_chunks().dictionary_encode().indices,
    }
    for name, column in columns.items():
        messages = messages.set_column(
            messages.column_names.index(name), name, column.cast(texts.type)
        )
    return messages
