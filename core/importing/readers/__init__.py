"""A parser ("reader") for each format. Each yields an export's messages, and fills a `Reading`."""

import re
from functools import cache
from pathlib import Path

from core.importing import data_of
from core.importing.messages import tidy

_NOTICES = data_of(Path(__file__).with_name("notices"))
_LONGEST_NOTICE = 300  # characters


def is_worded_as(kind: str, text: str) -> bool:
    """Whether a tidied text is one of the stock phrases under the key `kind` in notices.toml.

    Those are services' own words, such as "This message was deleted". Letter case is ignored.
    """
    return len(text) <= _LONGEST_NOTICE and bool(_wording(kind).fullmatch(text.casefold()))


@cache
def _wording(kind: str) -> re.Pattern[str]:
    strings = "|".join(re.escape(tidy(string).casefold()) for string in _NOTICES[kind])
    return re.compile("(?:{})[.。।\u06d4]?".format(strings.replace(r"\*", ".*")))
