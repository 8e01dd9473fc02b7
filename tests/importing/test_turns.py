"""A run of chat messages by one author is one turn."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from core.data.corpus import MAX_CHARACTERS
from core.importing import links
from core.importing.messages import Message, as_table
from core.importing.reading import Reading


def linked(*said, chat=True):
    """From (speaker, text, seconds[, the row that it answers]) to turns and what they answer."""
    messages = [
        Message(str(n), speaker, text, str(link[0]) if link else None, "room", seconds)
        for n, (speaker, text, seconds, *link) in enumerate(said)
    ]
    rows = links.linked(
        as_table(messages), Reading(genre="chat" if chat else "threads")
    ).to_pylist()
    texts = {row["id"]: row["text"] for row in rows}
    return [(row["text"], texts.get(row["reply_to"])) for row in rows]


def test_a_run_is_one_reply_and_a_link_to_any_of_it_is_kept():
    found = linked(
        ("a", "well?", 0),
        ("b", "yes", 9),
        ("b", "but", 60),
        ("b", "later", 300),
        ("c", "k", 999, 2),
    )
    assert found == [("well?", None), ("yes but later", "well?"), ("k", "yes but later")]


@pytest.mark.parametrize(("second", "answers"), [((400,), "yes"), ((20, 0), "one?")])
def test_a_long_pause_or_a_link_elsewhere_ends_a_run(second, answers):
    found = linked(("a", "one?", 0), ("c", "two?", 1), ("b", "yes", 9), ("b", "no", *second))
    assert found[2:] == [("yes", "two?"), ("no", answers)]


def test_outside_chats_nothing_is_joined():
    found = linked(("a", "post", 0), ("b", "one", 1, 0), ("b", "two", 2, 1), chat=False)
    assert found == [("post", None), ("one", "post"), ("two", "one")]


def test_a_run_goes_on_past_its_own_photo_but_no_link_goes_past_anothers():
    found = linked(
        ("a", "show me", 0), ("b", "", 1), ("b", "here", 2), ("b", "", 3), ("c", "wow", 4)
    )
    assert found == [("show me", None), ("here", "show me"), ("wow", None)]


def test_no_turn_outgrows_the_limit_on_a_message():
    found = linked(*(("a", "x" * 30_000, n) for n in range(9)))
    assert max(len(text) for text, _ in found) <= MAX_CHARACTERS and len(found) < 9


@given(
    st.lists(
        st.tuples(
            st.sampled_from("ab"),
            st.booleans(),
            st.sampled_from([0, 200, 400, 4000]),
            st.lists(st.integers(0, 12), max_size=1),
        ),
        min_size=1,
        max_size=12,
    )
)
def test_joining_loses_no_word_and_gives_none_to_another_speaker(steps):
    said, now = [("a", "a0", 0)], 0
    for n, (speaker, has_text, pause, link) in enumerate(steps, start=1):
        now += pause
        said.append((speaker, f"{speaker}{n}" if has_text else "", now, *link))
    found = [text.split() for text, _ in linked(*said)]
    assert [word for turn in found for word in turn] == [s[1] for s in said if s[1]]
    assert all(len({word[0] for word in turn}) == 1 for turn in found)
