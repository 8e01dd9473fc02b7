"""The one tokenisation that all metrics on text share."""

from collections import Counter
from collections.abc import Sequence

from sacrebleu.tokenizers.tokenizer_zh import TokenizerZh

Words = Sequence[str]
Ngram = tuple[str, ...]

# It splits Chinese into characters and all else as BLEU's usual `13a` does, so text may mix them.
_tokenize = TokenizerZh()


def words(text: str) -> Words:
    """In lower case, with each punctuation mark as a word."""
    found: str = _tokenize(text.lower().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'"))
    return found.split()


def ngrams(text: Words, n: int) -> Counter[Ngram]:
    return Counter(zip(*(text[start:] for start in range(n)), strict=False))
