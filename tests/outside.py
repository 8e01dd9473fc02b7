"""What the tests of outside systems share."""

import json

from core.data.export import pair_ids


def lines(corpus, reply=lambda pair: pair.response, speakers=None):
    """A record for each held-out pair of the test newcomers."""
    return [
        {"id": id, "reply": reply(pair)}
        for speaker in speakers or corpus.newcomers
        for id, pair in zip(pair_ids(corpus, speaker, True), corpus.held_out(speaker), strict=True)
    ]


def evaluate_flags(path, records, name="Mine"):
    """Writes a file of replies, and gives the command that scores it."""
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return ["evaluate", "--corpus", "town", "--replies", str(path), "--name", name]
