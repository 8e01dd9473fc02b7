"""Text as a pretrained language model reads it: each message is a line after "Them:" or "Me:"."""

import hashlib
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
import torch
from tokenizers import decoders
from torch import Tensor

from core import download
from core.data.split import Ints
from core.data.tokenizer import Example, Tokenizer
from core.errors import UserError
from core.kernels.threads import made_once

NEVER = -1e4  # the logit of a token that is ruled out; finite, so that no gradient is NaN
_TITLE = "A chat.\n"


class PretrainedTokenizer(Tokenizer):
    """A language model's tokenizer with `Tokenizer`'s interface. A newline is the end token."""

    spec = ""  # a checkpoint names the model instead
    _reserved = 0

    def __init__(self, model: str) -> None:
        folder = download.folder(model)
        from transformers import AutoTokenizer

        config = download.configuration(model).get_text_config()
        self.size = config.vocab_size
        self.context: int = getattr(config, "max_position_embeddings", 2**31)  # tokens it can read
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
        self.title = np.append(self.first, self.exactly(_TITLE))  # opens a prompt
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
        self.line_ends = LineEnds(self.end, self.breaks)

    @cached_property
    def texts(self) -> list[str]:
        """Each token's text, decoded after a word, as Llama 2's space token alone decodes to ""."""
        word = int(self.exactly("a")[-1])
        skipped = len(self._bpe.decode([word]))
        texts = self._bpe.decode_batch([[word, n] for n in range(self.size)])
        return [text[skipped:] for text in texts]

    def exactly(self, text: str) -> Ints:
        """The tokens of a text as it is, without the space that `encode` puts before one."""
        return np.array(self._bpe.encode(text, add_special_tokens=False).ids, np.int64)

    def query_lines(self, example: Example) -> Ints:
        """The tokens of "Them: query", a line break, and "Me:"."""
        return np.append(self.line(False, example.source[1:]), self.me)

    def line(self, own: bool, message: Ints) -> Ints:
        """The tokens of a message's line, labelled "Me:" if it is the speaker's, else "Them:"."""
        return np.concatenate([self.me if own else self.them, message, [self.end]])

    def turns(self, context: Sequence[Ints]) -> list[Ints]:
        """The token lines of the turns before a query. Labels alternate, and the last is "Me:"."""
        return [self.line((len(context) - n) % 2 == 1, turn) for n, turn in enumerate(context)]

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


@made_once(16)
@torch.inference_mode(False)
def open_tokenizer(model: str) -> PretrainedTokenizer:
    return PretrainedTokenizer(model)


def first_that_fits(lines: Sequence[Ints], room: int) -> int:
    """How many of the first lines have to be dropped for the rest to fit into `room` tokens."""
    return int((np.cumsum([len(line) for line in reversed(lines)]) > room).sum())


class LineEnds:
    """Gives a language model a single end token, where its vocabulary has many ways to end a line.

    Most tokens with a line break are blank otherwise, and their probability simply goes to the end
    token. But Qwen and Llama 3 also have tokens that join a punctuation mark and the break. Such a
    token counts as the mark, and its share of the mark's probability is carried over to the end
    token at the next position. So a reply is as likely as both of its tokenizations together, and
    keeps its mark.
    """

    def __init__(self, end: int, breaks: dict[int, int]) -> None:
        self._end = end
        self._breaks, self._read_as = torch.tensor(list(breaks.items())).T
        self.targets, self._slots = self._read_as.unique(return_inverse=True)
        self._joins_marks = len(self.targets) > 1

    def merged(self, logits: Tensor) -> Tensor:
        """Move each line-break token's probability to its mark or the end token, in fp32."""
        breaks, targets, slots = (
            each.to(logits.device) for each in (self._breaks, self.targets, self._slots)
        )
        moved = logits.index_select(1, breaks).float()
        top = moved.detach().amax(1, keepdim=True)
        sums = moved.new_zeros(len(moved), len(targets)).index_add(1, slots, (moved - top).exp())
        gained = sums.clamp(min=torch.finfo(sums.dtype).tiny).log() + top
        merged = logits.to(torch.float32, copy=True).index_fill_(1, breaks, NEVER)
        merged[:, targets] = _log_sum(merged[:, targets], gained)
        return merged

    def after(self, logits: Tensor, earlier: Tensor, tokens: Tensor) -> Tensor:
        """Apply `merged` to the logits that follow `tokens`, which the `earlier` logits predicted.

        After a punctuation mark, the end token also gains the probability that the mark came joined
        to a line break.
        """
        if not self._joins_marks:
            return self.merged(logits)
        breaks, read_as = self._breaks.to(logits.device), self._read_as.to(logits.device)
        joins = (read_as == tokens[:, None]) & (read_as != self._end)
        joined = earlier.index_select(1, breaks).float().masked_fill(~joins, NEVER).logsumexp(1)
        log_odds_of_ended = joined - earlier.gather(1, tokens[:, None])[:, 0].float()
        logits = logits.float()
        ended = logits.logsumexp(1) + log_odds_of_ended
        end = torch.tensor([self._end], device=logits.device)
        ended = _log_sum(logits[:, self._end], ended)
        return self.merged(logits.index_copy(1, end, ended[:, None]))

    def along(self, logits: Tensor, text: Ints) -> Tensor:
        """Apply `after` at each position of one text. Row i of the logits predicts `text[i]`."""
        if not self._joins_marks:
            return self.merged(logits)
        later = self.after(logits[1:], logits[:-1], torch.tensor(text[:-1], device=logits.device))
        return torch.cat([self.merged(logits[:1]), later])


def _log_sum(first: Tensor, second: Tensor) -> Tensor:
    """Like `torch.logaddexp`, but its second derivative stays finite when the two are far apart."""
    return torch.stack([first, second]).logsumexp(0)
