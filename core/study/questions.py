"""The fixed text of the rating page: questions, scales, instructions and the practice item."""

from typing import NamedTuple


class Question(NamedTuple):
    name: str
    title: str
    options: dict[int | str, str]  # from each stored answer to its label
    keys: str = "12345"  # the key that picks each option


def _scale(name: str, title: str, *anchors: str) -> Question:
    return Question(name, title, dict(enumerate(anchors, start=1)))


APPROPRIATENESS = _scale(
    "appropriateness",
    "How well does the reply answer the message?",
    "Nonsense",
    "Readable, but unrelated",
    "Fits, but would fit almost anything",
    "Fits this message",
    "Fits, and reads naturally",
)
CONSISTENCY = _scale(
    "consistency",
    "Does it sound like this speaker?",
    "Clearly someone else",
    "Probably someone else",
    "Could be anyone",
    "Like them in style or topic",
    "Clearly them",
)
DIVERSITY = _scale(
    "diversity",
    "How varied are these replies?",
    "All the same",
    "Mostly the same words",
    "Some variety",
    "Mostly different",
    "Each has its own content",
)
PREFERENCE = Question(
    "preference",
    "Which is the better reply for this speaker to give?",
    {"a": "A is better", "b": "B is better", "tie": "Equally good", "bad": "Both bad"},
    "AB=X",
)
# The questions on each kind of item, and the paper's heading for each scale.
ASKED = {"reply": (APPROPRIATENESS, CONSISTENCY), "set": (DIVERSITY,), "pair": (PREFERENCE,)}
COLUMNS = {"appropriateness": "H-Appr", "diversity": "H-Div", "consistency": "H-Cons"}
SCALE_ENDS = (1, 5)
LEGEND = (
    "Ratings run from 1 to 5. H-Appr is how well a reply answers the message, H-Div how varied a "
    "system's replies are, and H-Cons how much a reply sounds like the speaker."
)
SKIPS = ("I can't understand the message", "It is offensive or upsetting", "Something else")

_COMMON = (
    "Read the speaker's earlier replies first. They stay on the page, and show how they talk.",
    "Judge what is written, and ignore slips of spelling. Go by your first impression.",
    "Each answer is saved as you go on. You can stop, and come back with the same link.",
)
INSTRUCTIONS = {
    "scales": (
        "You will see messages that someone got, and replies written for them. Rate each reply on "
        "two scales. After each speaker, rate how varied some sets of replies are.",
        *_COMMON,
        "Keys: a digit answers, Enter goes on, and Backspace goes back.",
    ),
    "pairwise": (
        "You will see messages that someone got, each with two replies written for them. Pick the "
        "one that answers the message better and sounds more like this speaker.",
        *_COMMON,
        "Keys: A, B, = or X answers, Enter goes on, and Backspace goes back.",
    ),
}

PRACTICE_HISTORY = (
    ("Morning! Sleep well?", "barely lol, the dog woke me at five"),
    ("Any plans for the weekend?", "long hike with the dog if it stays dry"),
    ("Do you like cooking?", "nope lol, toast is my limit"),
)
PRACTICE_QUERY = "What did you do yesterday?"
PRACTICE = {  # by mode: the practice item's replies, and the hint that is shown with them
    "scales": (
        ["walked the dog in the rain lol"],
        "This one answers the question, and has the speaker's dog and their “lol”: 4 or 5 on both.",
    ),
    "pairwise": (
        ["That is a very interesting question.", "walked the dog in the rain lol"],
        "B answers the question, and has the speaker's dog and their “lol”.",
    ),
}
