"""The training pairs as token ids, cached beside the corpus."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save
from scipy.sparse import csr_array

from core.data.corpus import Corpus
from core.data.split import Ints
from core.data.tokenizer import Example, Tokenizer
from core.workspace import write_file


def corpus_tokenizer(corpus: Corpus, size: int) -> Tokenizer:
    """A tokenizer that has seen the training pairs and nothing else."""
    path = corpus.folder / "cache" / f"tokenizer-{size}.json"
    with suppress(Exception):  # tokenizers raises bare Exceptions; a bad cache is just rebuilt
        return Tokenizer(path.read_text(encoding="utf-8"))
    texts = (text for chunk in _chunks(corpus, corpus.training_messages()) for text in chunk)
    tokenizer = Tokenizer.train(texts, size)
    write_file(path, tokenizer.spec.encode())
    return tokenizer


class TrainingTokens:
    """The only text that training can reach: newcomers' messages are never encoded here."""

    def __init__(self, corpus: Corpus, tokenizer: Tokenizer, max_tokens: int) -> None:
        self.corpus = corpus
        self._max_tokens = max_tokens
        path = corpus.folder / "cache" / f"tokens-{tokenizer.digest}.safetensors"
        try:
            arrays = load_file(path)
        except (OSError, SafetensorError):
            arrays = _encode(corpus, tokenizer)
            write_file(path, save(arrays))
        self._ids, self._starts = arrays["ids"], arrays["starts"]

    def examples(self, rows: Ints) -> list[Example]:
        pairs = self.corpus.pairs
        return [
            Example.cut(self._message(query), self._message(response), self._max_tokens)
            for query, response in zip(pairs.query[rows], pairs.response[rows], strict=True)
        ]

    def word_counts(self, vocabulary: int) -> csr_array:
        """How often each training speaker's replies have each token: [speakers, vocabulary]."""

        def rows(members: Ints, starts: Ints, columns: int) -> csr_array:
            ones = np.ones(len(members), np.float32)
            return csr_array((ones, members, starts), (len(starts) - 1, columns))

        corpus = self.corpus
        words = rows(self._ids, self._starts, vocabulary)
        replies = corpus.pairs.response[: corpus.training_pairs]
        starts = corpus.starts[: len(corpus.training_speakers) + 1]
        return rows(replies, starts, words.shape[0]) @ words

    def _message(self, row: int) -> Ints:
        return self._ids[self._starts[row] : self._starts[row + 1]]


def _encode(corpus: Corpus, tokenizer: Tokenizer) -> dict[str, np.ndarray]:
    rows = corpus.training_messages()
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
        yield corpus.texts(rows[start : start + 20_000])
