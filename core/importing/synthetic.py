"""Generated communities, where it is known how much friends can tell about a speaker.

Each community has a dialect: its own word for each topic. A speaker uses their community's with
probability `homophily`, and otherwise a random one's, so `homophily` changes what friends reveal
and nothing else. The dialect appears only after a speaker's first ten replies: a few of its words
would identify it, and friends would then add nothing to a support set.

Speakers also have a favourite opener and closer, in all their replies. Queries reveal nothing.
"""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

from core.errors import UserError
from core.importing.messages import Message, Source

_TOPICS = """river market garden train music winter school dinner match film city book beach party
exam storm coffee bridge museum forest play trip game shop""".split()
_QUERIES = ["what about the {}?", "how was the {}?", "tell me about the {}", "any news of the {}?"]
_FRAMES = ["the {} is", "that {} was", "our {} seems", "my {} felt"]
_OPENERS = "well oh hmm look honestly so yes hey ah right wow okay".split()
_CLOSERS = [".", "!", "...", " lol", " :)", " haha", ", no?", " tbh"]
_SYLLABLES = [c + v for c, v in product("bdfgklmnprstvz", "aeiou")]
_WORDS, _COMMUNITY, _FOLLOWS = 200, 100, 6
_BEFORE_DIALECT = 10  # replies
MAX_PAIRS = 20_000_000


@dataclass(frozen=True)
class _Speaker:
    id: str
    dialect: dict[str, str]
    opener: str
    closer: str


def synthetic(
    speakers: int = 1200, pairs: int = 48_000, homophily: float = 0.9, seed: int = 0
) -> Source:
    """Generate a community with so many speakers and pairs. A seed always gives the same one."""
    if not 0 <= homophily <= 1:
        raise UserError(f"The dialect share runs from 0 to 1, not {homophily}.")
    if not 8 <= speakers <= pairs <= MAX_PAIRS:
        raise UserError(
            f"It takes 8 speakers or more, and from a pair each to {MAX_PAIRS:,} in all."
        )
    rng = random.Random(seed)
    words = rng.sample(["".join(word) for word in product(_SYLLABLES, repeat=2)], _WORDS)
    communities = max(2, speakers // _COMMUNITY)
    dialects = [{topic: rng.choice(words) for topic in _TOPICS} for _ in range(communities)]

    people = []
    for n in range(speakers):
        other = rng.randrange(communities)
        dialect = dialects[n % communities if rng.random() < homophily else other]
        habits = rng.choice(_OPENERS), rng.choice(_CLOSERS)
        people.append(_Speaker(f"s{n}", dialect, *habits))

    friends: list[list[_Speaker]] = [[] for _ in people]
    for n in range(speakers):
        members = range(n % communities, speakers, communities)
        for _ in range(_FOLLOWS):
            other = rng.choice(members if rng.random() < 0.95 else range(speakers))
            other = other if other != n else (n + communities) % speakers
            friends[n].append(people[other])
            friends[other].append(people[n])
    follows = [(a.id, b.id) for a, circle in zip(people, friends, strict=True) for b in circle]
    return Source(_talk(people, friends, words, pairs, seed), follows=follows)


def _talk(
    people: list[_Speaker], friends: list[list[_Speaker]], words: list[str], pairs: int, seed: int
) -> Iterator[Message]:
    """Generate the pairs: in each, a friend asks about a topic, and the speaker replies."""
    rng = random.Random(f"talk {seed}")
    activity = [rng.lognormvariate(0, 0.5) for _ in people]
    # Everyone replies at least once; the rest goes by activity.
    turns = [*range(len(people)), *rng.choices(range(len(people)), activity, k=pairs - len(people))]
    replies = [0] * len(people)
    for turn, n in enumerate(turns):
        replies[n] += 1
        in_dialect = replies[n] > _BEFORE_DIALECT and rng.random() < 0.9
        speaker, topic = people[n], rng.choice(_TOPICS)
        parts = [speaker.opener if rng.random() < 0.5 else rng.choice(_OPENERS)]
        parts.append(rng.choice(_FRAMES).format(topic))
        parts.append(speaker.dialect[topic] if in_dialect else rng.choice(words))
        if rng.random() < 0.05:  # a tail of rare words, so that the vocabulary grows with size
            parts.append("".join(rng.choices(_SYLLABLES, k=4)))
        reply = " ".join(parts) + (speaker.closer if rng.random() < 0.5 else rng.choice(_CLOSERS))
        query = rng.choice(_QUERIES).format(topic)
        yield Message(f"q{turn}", rng.choice(friends[n]).id, query, None, f"c{turn}")
        yield Message(f"r{turn}", speaker.id, reply, f"q{turn}", f"c{turn}")
