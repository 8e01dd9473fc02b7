"""A pretrained language model's tokenizer, behind the interface of our own."""

import hashlib
from collections.abc import Iterable, Sequence
from functools import cache, cached_property

import numpy as np
from tokenizers import decoders

from core import download
from core.data.split import Ints
from core.data.tokenizer import Example, Tokenizer
from core.errors import UserError


class PretrainedTokenizer(Tokenizer):
    """A message is one line, so the end of the line is the end of a reply."""

    spec = ""  # a checkpoint names the model instead
    _reserved = 0

    def __init__(self, model: str) -> None:
        folder = download.folder(model)
        from transformers import AutoTokenizer

        self.size = download.configuration(model, folder).get_text_config().vocab_size
        try:
            saved = AutoTokenizer.from_pretrained(folder)
        except (OSError, ValueError) as error:
            raise UserError(f"{model} is not a language model that can be read: {error}") from error
        self._bpe = saved.backend_tokenizer
        # A tokenizer is saved with the settings of its last use, as in fine-tuning. They are
        # cleared before the digest is taken, so that no tokens cached under them are used.
        self._bpe.no_padding()
        self._bpe.no_truncation()
        if getattr(self._bpe.model, "dropout", None):
            self._bpe.model.dropout = None
        self._bpe.encode_special_tokens = True  # so that a message can't spell one
        self.digest = hashlib.sha256(self._bpe.to_str().encode()).hexdigest()[:12]
        self.end = int(self.exactly("\n")[-1])
        first = saved.bos_token_id if saved.bos_token_id is not None else saved.eos_token_id
        self.first = self.end if first is None else first
        self.them, self.me = self.exactly("Them:"), self.exactly("Me:")
        texts = self.texts
        # From each token that holds a line break to the one that it is read as: see `LineEnds`.
        marks = {text: n for n, text in enumerate(texts) if text.strip()}
        self.breaks = {
            n: marks.get(text.partition("\n")[0], self.end)
            for n, text in enumerate(texts)
            if "\n" in text
        }
        silent = [n for n, text in enumerate(texts) if not text]
        self.banned = [n for n in (*silent, *self.breaks) if n != self.end]

    @cached_property
    def texts(self) -> list[str]:
        """Each token as it reads after a word. Alone, Llama 2's space token reads as nothing."""
        word = int(self.exactly("a")[-1])
        skipped = len(self._bpe.decode([word]))
        texts = self._bpe.decode_batch([[word, n] for n in range(self.size)])
        return [text[skipped:] for text in texts]

    def exactly(self, text: str) -> Ints:
        return np.array(self._bpe.encode(text, add_special_tokens=False).ids, np.int64)

    def query_lines(self, example: Example) -> Ints:
        """The tokens of "Them: query", a line break, and "Me:"."""
        return np.concatenate([self.them, example.source[1:], [self.end], self.me])

    def encode(self, texts: Sequence[str]) -> list[Ints]:
        lines = [" " + " ".join(text.splitlines()) if text else "" for text in texts]
        # A command line in another encoding arrives with lone surrogates, which BPE refuses.
        lines = [line.encode(errors="replace").decode() for line in lines]
        encoded = self._bpe.encode_batch_fast(lines, add_special_tokens=False)
        return [np.array(line.ids, np.int64) for line in encoded]

    def decode(self, ids: Iterable[int]) -> str:
        text: str = self._bpe.decode([int(i) for i in ids if i != self.end])
        return text.removeprefix(" ")

    def pieces(self, ids: Iterable[int]) -> list[str]:
        stream = decoders.DecodeStream(skip_special_tokens=False)
        return ["" if i == self.end else stream.step(self._bpe, i) or "" for i in ids]

    def byte_count(self, ids: Ints) -> int:
        return len(self.decode(ids).encode())


open_tokenizer = cache(PretrainedTokenizer)
