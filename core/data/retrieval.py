"""Finds the replies that a speaker's friends gave to the most similar queries."""

from collections.abc import Sequence

import numpy as np
from sklearn.feature_extraction.text import TfidfTransformer

from core.data.split import Ints
from core.data.tokenizer import Example
from core.data.tokens import TrainingTokens, counted

_REPLIES = 2
_PER_FRIEND = 200  # their latest pairs, so that a busy friend costs no more than another


class Retriever:
    def __init__(self, tokens: TrainingTokens) -> None:
        self._tokens = tokens
        corpus = tokens.corpus
        queries = tokens.message_counts()[corpus.pairs.query[: corpus.training_pairs]]
        self._weigh = TfidfTransformer(sublinear_tf=True)
        self._queries = self._weigh.fit_transform(queries)

    def __call__(
        self, examples: Sequence[Example], friends: Ints, speaker: int | None = None
    ) -> list[Example]:
        """The examples, each with `retrieved`. `speaker` is their author, if one from training."""
        corpus = self._tokens.corpus
        spans = (np.arange(*corpus.starts[f : f + 2])[-_PER_FRIEND:] for f in friends)
        rows = np.concatenate([np.zeros(0, np.int64), *spans])
        # No friend's pair answers a newcomer, so none may answer a speaker who poses as one.
        rows = rows[corpus.pairs.addressee[rows] != speaker]
        if not (len(rows) and examples):
            return list(examples)
        asked = counted([example.source[1:] for example in examples], self._queries.shape[1])
        similarity = (self._weigh.transform(asked) @ self._queries[rows].T).toarray()
        best = rows[np.argsort(-similarity, axis=1, kind="stable")[:, :_REPLIES]]
        length = self._tokens.max_tokens // _REPLIES
        return [
            example._replace(retrieved=tuple(self._tokens.message(m)[:length] for m in messages))
            for example, messages in zip(examples, corpus.pairs.response[best], strict=True)
        ]
