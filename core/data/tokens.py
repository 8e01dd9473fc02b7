"""The training pairs as token ids, cached beside the corpus, and retrieval of friends' replies."""

from collections.abc import Iterator, Sequence

import numpy as np
from safetensors.numpy import load, save
from scipy.sparse import csr_array

from core.data.corpus import Corpus
from core.data.history import PER_FRIEND
from core.data.split import Ints
from core.data.tokenizer import Example, Tokenizer

_RETRIEVED = 2  # friends' replies for each query


def corpus_tokenizer(corpus: Corpus, size: int) -> Tokenizer:
    """Train, or load from the cache, a BPE tokenizer on the training pairs and nothing else."""

    def train() -> bytes:
        texts = (text for chunk in _chunks(corpus, corpus.training_messages()) for text in chunk)
        return Tokenizer.train(texts, size).spec.encode()

    return Tokenizer(corpus.files.cached(f"tokenizer-{size}.json", train).decode())


class TrainingTokens:
    """The training pairs as token ids. Training reads nothing else, and so no newcomer's text."""

    def __init__(
        self, corpus: Corpus, tokenizer: Tokenizer, max_tokens: int, context: bool = False
    ) -> None:
        self.corpus, self.tokenizer, self.max_tokens = corpus, tokenizer, max_tokens
        self._context = context

        def encode() -> bytes:
            return save(_encode(corpus, tokenizer, corpus.training_messages(context)))

        name = f"{'turns' if context else 'tokens'}-{tokenizer.digest}.safetensors"
        arrays = load(corpus.files.cached(name, encode))
        self._ids, self._starts = arrays["ids"], arrays["starts"]

    def examples(self, rows: Ints) -> list[Example]:
        return list(map(self._example, rows))

    def message(self, row: int) -> Ints:
        return self._ids[self._starts[row] : self._starts[row + 1]]

    def joined(self, rows: Ints) -> tuple[Ints, Ints]:
        """Concatenate these messages' tokens, and return them with each message's length.

        Each gets the end token and is then truncated to `max_tokens`, which may drop that.
        """
        firsts = self._starts[rows]
        sizes = self._starts[rows + 1] - firsts
        lengths = np.minimum(sizes + 1, self.max_tokens)
        tokens = self._ids.take(ranges(firsts, lengths), mode="clip").astype(np.int64)
        tokens[lengths.cumsum()[lengths > sizes] - 1] = self.tokenizer.end
        return tokens, lengths

    def message_counts(self) -> csr_array:
        """How often each message has each token: [messages, vocabulary]."""
        return _counts(self._ids, self._starts, self.tokenizer.size)

    def word_counts(self) -> csr_array:
        """How often each training speaker's replies have each token: [speakers, vocabulary]."""
        corpus, words = self.corpus, self.message_counts()
        replies = corpus.pairs.response[: corpus.training_pairs]
        starts = corpus.starts[: len(corpus.training_speakers) + 1]
        return _counts(replies, starts, words.shape[0]) @ words

    def _example(self, row: int) -> Example:
        pairs = self.corpus.pairs
        context = list(map(self.message, self.corpus.context(row))) if self._context else ()
        query, response = self.message(pairs.query[row]), self.message(pairs.response[row])
        return Example.cut(query, response, self.max_tokens, context, self.tokenizer.end)


class Retriever:
    """Finds the replies that a speaker's friends gave to the most similar queries."""

    def __init__(self, tokens: TrainingTokens) -> None:
        from sklearn.feature_extraction.text import TfidfTransformer  # takes a second to import

        self._tokens = tokens
        corpus = tokens.corpus
        queries = tokens.message_counts()[corpus.pairs.query[: corpus.training_pairs]]
        self._weigh = TfidfTransformer(sublinear_tf=True)
        self._queries = self._weigh.fit_transform(queries)

    def __call__(
        self, examples: Sequence[Example], friends: Ints, speaker: int | None = None
    ) -> list[Example]:
        """Return the examples with `retrieved` set: friends' replies to the most similar queries.

        `speaker` is the examples' author, if a training speaker. Replies to them are left out.
        """
        corpus = self._tokens.corpus
        spans = (corpus.all_rows(friend)[-PER_FRIEND:] for friend in friends)
        rows = np.concatenate([np.zeros(0, np.int64), *spans])
        # No friend's pair answers a newcomer, so none may answer a speaker who poses as one.
        rows = rows[corpus.pairs.addressee[rows] != speaker]
        if not (len(rows) and examples):
            return list(examples)
        queries = [example.source[1:] for example in examples]
        starts = np.cumsum([0, *map(len, queries)])
        asked = _counts(np.concatenate(queries), starts, self._queries.shape[1])
        similarity = (self._weigh.transform(asked) @ self._queries[rows].T).toarray()
        best = rows[np.argsort(-similarity, axis=1, kind="stable")[:, :_RETRIEVED]]
        length = self._tokens.max_tokens // _RETRIEVED
        return [
            example._replace(retrieved=tuple(self._tokens.message(m)[:length] for m in messages))
            for example, messages in zip(examples, corpus.pairs.response[best], strict=True)
        ]


def ranges(firsts: Ints, lengths: Ints) -> Ints:
    """Join `arange(first, first + length)` for each first and length into one array."""
    return np.arange(lengths.sum()) + np.repeat(firsts - lengths.cumsum() + lengths, lengths)


def _counts(members: Ints, starts: Ints, columns: int) -> csr_array:
    """A sparse matrix whose row i counts each value in `members[starts[i] : starts[i + 1]]`."""
    ones = np.ones(len(members), np.float32)
    counts = csr_array((ones, members, starts), (len(starts) - 1, columns), copy=True)
    counts.sum_duplicates()
    return counts


def _encode(corpus: Corpus, tokenizer: Tokenizer, rows: Ints) -> dict[str, np.ndarray]:
    """Tokenise these message rows into flat "ids", where message m begins at `starts[m]`."""
    ids, lengths = [], []
    for chunk in _chunks(corpus, rows):
        encoded = tokenizer.encode(chunk)
        ids.append(np.concatenate(encoded).astype(np.int32))
        lengths.append(np.array([len(text) for text in encoded]))
    starts = np.zeros(rows[-1] + 2, dtype=np.int64)
    starts[rows + 1] = np.concatenate(lengths)
    return {"ids": np.concatenate(ids), "starts": starts.cumsum()}


def _chunks(corpus: Corpus, rows: Ints) -> Iterator[list[str]]:
    for start in range(0, len(rows), 20_000):
        yield corpus.stored_texts(rows[start : start + 20_000])
