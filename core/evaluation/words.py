"""The one tokenisation that all metrics on text share."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache

from sacrebleu.tokenizers.tokenizer_zh import TokenizerZh

Words = Sequence[str]
Ngram = tuple[str, ...]

# It splits Chinese into characters and all else as BLEU's usual `13a` does, so text may mix them.
_tokenize = TokenizerZh()


def words(text: str) -> Words:
    """In lower case, with each punctuation mark as a word."""
    pieces = text.lower().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'").split()
    return [word for piece in pieces for word in _split(piece)]


@lru_cache(2**17)  # the tokenizer is slow, and most of what stands between spaces recurs
def _split(piece: str) -> Words:
    if piece.isascii() and piece.isalnum():
        return [piece]
    # Its rules look at both neighbours of a mark, so that "at 5." needs something after it.
    found: str = _tokenize(f"_ {piece} _")
    return found.split()[1:-1]


def slide(text: Words, n: int) -> Iterator[Ngram]:
    return zip(*[text[start:] for start in range(n)], strict=False)


def ngrams(text: Words, n: int) -> Counter[Ngram]:
    return Counter(slide(text, n))
