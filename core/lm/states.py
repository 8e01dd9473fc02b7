"""The language model's states for a corpus's pairs, computed once for all heads, and stored.

A head changes the logits of the corpus's commonest tokens only, so it scores over *classes* and not
the whole vocabulary. They are the common tokens, then the true token if that is not among them, and
last all other tokens together. That keeps the distribution proper, at a sixth of the work.
"""

import hashlib
import logging
import shutil
import threading
import zlib
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor
from tqdm import tqdm

from core import download, workspace
from core.data.corpus import Corpus
from core.data.split import Ints
from core.data.tokenizer import Example
from core.data.tokens import TrainingTokens
from core.errors import UserError
from core.kernels.device import pick_dtype
from core.kernels.threads import made_once
from core.lm.decoding import PaddedBatch
from core.lm.llama import Linear, in_fp16
from core.lm.model import LanguageModel, open_model
from core.lm.text import NEVER, open_tokenizer

log = logging.getLogger("friendshot")

EXTRA_CLASSES = 2  # after the commonest tokens: the position's own token, and all the others
_FORMAT = 1  # raise it when a reading changes, so that stored ones are not used
_IN_A_FILE = 256  # pairs
_IN_A_PASS = {"cpu": 512, "mps": 2048, "cuda": 16_384}  # tokens, with their padding
_IN_MEMORY = 2000  # readings that are not on disk, of about 50 kB each


class Reading(NamedTuple):
    """The language model's hidden states for one pair, and a few logits that a head also needs."""

    states: Tensor  # [query and reply tokens, width], in fp16
    logits: Tensor  # [reply tokens, a few]: those that can't be had from the states

    @property
    def query_states(self) -> Tensor:
        return self.states[: -len(self.logits)]

    @property
    def reply_states(self) -> Tensor:
        return self.states[-len(self.logits) :]


def _key(example: Example) -> int:
    """A hash of a pair's tokens, under which its `Reading` is stored."""
    tokens = np.concatenate([example.source, [-1], example.target]).astype("<i4")
    return int.from_bytes(hashlib.blake2b(tokens.tobytes(), digest_size=7).digest())


class StateStore:
    """A disk cache of pairs' `Reading`s, by `_key`. All of its files are safe to delete.

    A file is named by its checksum. So processes can add files side by side, and a stopped one
    loses only the file that it was making.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._file_of: dict[int, Path] = {}
        self._opened: dict[int, Reading] = {}  # views of mapped files, which take no memory
        self.refresh()

    def refresh(self) -> None:
        """Take note of the files that other processes have added."""
        for path in {*self.folder.glob("*.safetensors")} - {*self._file_of.values()}:
            with suppress(OSError, SafetensorError), safe_open(path, "pt") as file:
                self._file_of |= dict.fromkeys(file.get_tensor("keys").tolist(), path)

    def __contains__(self, pair: int) -> bool:
        return pair in self._file_of

    def get(self, pair: int) -> Reading | None:
        if pair not in self._opened and (path := self._file_of.get(pair)):
            self._open(path)
        return self._opened.get(pair)

    def add(self, readings: Mapping[int, Reading]) -> None:
        states, logits = zip(*readings.values(), strict=True)
        tensors = {
            "keys": torch.tensor(list(readings)),
            "lengths": torch.tensor([list(map(len, states)), list(map(len, logits))]),
            "states": torch.cat(states),
            "logits": torch.cat(logits),
        }
        content = save(tensors)
        path = self.folder / f"{_checksum(content)}.safetensors"
        workspace.write_file(path, content)
        self._file_of |= dict.fromkeys(readings, path)

    def _open(self, path: Path) -> None:
        """Memory-map a file's readings. Forget a missing file, and delete a damaged one."""
        with suppress(OSError):
            if _checksum(path.read_bytes()) == path.stem:
                tensors = load_file(path)
                state_rows, logit_rows = tensors["lengths"].tolist()
                states = tensors["states"].split(state_rows)
                readings = map(Reading, states, tensors["logits"].split(logit_rows))
                self._opened |= zip(tensors["keys"].tolist(), readings, strict=True)
                return
            path.unlink()
        self._file_of = {pair: file for pair, file in self._file_of.items() if file != path}


class Reader:
    """Computes and caches the language model's states that heads take as input. Thread-safe."""

    def __init__(self, corpus: Corpus, model: str, vocabulary: int, device: torch.device) -> None:
        self.corpus, self.model, self.device = corpus, model, device
        self.dtype = pick_dtype("auto", device)
        self.tokenizer = open_tokenizer(model)
        counts = TrainingTokens(corpus, self.tokenizer, 0).word_counts()
        totals = counts.sum(0)
        totals[self.tokenizer.end] = corpus.training_pairs
        self.common = torch.tensor(np.argsort(-totals, kind="stable")[:vocabulary])  # token ids
        self.counts = counts[:, self.common.numpy()]  # [training speakers, common tokens]
        self.shares = torch.tensor(totals / totals.sum())[self.common].float()  # of the corpus
        rare = len(self.common)  # the class of a true token that is not common
        self.classes = torch.full((self.tokenizer.size,), rare)  # by token
        self.classes[self.common] = torch.arange(rare)
        # The classes whose logits are stored: tokens that stand for line breaks, and the last two.
        line_ends = self.tokenizer.line_ends.targets
        self._merged = line_ends[self.classes[line_ends] < rare]
        self.stored_classes = torch.tensor([*self.classes[self._merged], rare, rare + 1])
        self._recent: OrderedDict[int, Reading] = OrderedDict()
        self._lock = threading.Lock()
        self.output_layer = cache(self._output_layer)
        # A stored head on a model that can't generate still scores replies.
        self._require_generation = cache(lambda: download.require_usable(model, lora=False))

    @property
    def lm(self) -> LanguageModel:
        return open_model(self.model, self.dtype, self.device)

    def _output_layer(self, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """The output layer's matrix and bias for each class, with zeros for the last two."""
        layer, scale = self.lm.output, self.lm.logit_scale()
        matrix = scale * layer.weight[self.common].float()
        bias = matrix[:, 0] * 0 if layer.bias is None else scale * layer.bias[self.common].float()
        padding = 0, EXTRA_CLASSES
        return F.pad(matrix, (0, 0, *padding)).to(dtype), F.pad(bias, padding).to(dtype)

    @cached_property
    @torch.inference_mode(False)
    def logit_change(self) -> Linear:
        """The linear map from a head's change of the states to that of the class logits, in fp16.

        It serves generation, where a step has few rows.
        """
        return in_fp16(self.output_layer(torch.float32)[0])

    def class_logits(self, states: Tensor, change: Tensor) -> Tensor:
        """The classes' logits for the language model's states, once a head has added `change`.

        They are incomplete until a `Reading`'s logits are added at the `stored_classes`.
        """
        matrix, bias = self.output_layer(states.dtype)
        if not (cap := self.lm.softcap):
            return F.linear(states + change, matrix, bias)
        return cap * (F.linear(states, matrix, bias) / cap).tanh() + F.linear(change, matrix)

    def probabilities(self, reading: Reading) -> Tensor:
        """The language model's own probabilities along a reply: [target tokens, classes]."""
        states = reading.reply_states.to(self.device, torch.float32)
        logits = self.class_logits(states, 0 * states).cpu()
        return logits.index_add(1, self.stored_classes, reading.logits).softmax(1)

    def reweighted(
        self, logits: Tensor, columns: Tensor, process: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """Apply a logit processor to the common tokens, which are at these columns of the logits.

        Scoring lacks the other tokens' logits. So the processor is shown a vocabulary in which one
        token has all their probability, and scoring and sampling get the same distribution.
        """
        columns, common = columns.to(logits.device), self.common.to(logits.device)
        others = int(self.classes.argmax())
        whole = logits.new_full((len(logits), self.tokenizer.size), NEVER)
        whole[:, others] = logits.index_fill(1, columns, NEVER).logsumexp(1)
        whole[:, common] = logits[:, columns]
        change = process(whole.clone()) - whole
        return logits.index_add(1, columns, change[:, common] - change[:, others, None])

    def prompt(self, example: Example) -> Ints:
        """The tokens that the language model is given before a pair's reply."""
        return np.append(self.tokenizer.first, self.tokenizer.query_lines(example))

    def _source_rows(self, example: Example) -> slice:
        """The query's positions in its prompt, with the colon before it in the place of START."""
        return slice(len(self.tokenizer.them), len(self.tokenizer.them) + len(example.source))

    def readings(self, examples: Sequence[Example]) -> list[Reading]:
        """Each pair's reading: from the disk or from memory if it is there, else from the model."""
        wanted = list(map(_key, examples))
        with self._lock:
            known = {pair: self._store.get(pair) or self._recent.get(pair) for pair in wanted}
        missing = {pair: e for pair, e in zip(wanted, examples, strict=True) if not known[pair]}
        read = dict(self._read(missing))
        with self._lock:
            self._recent |= read
            while len(self._recent) > _IN_MEMORY:
                self._recent.popitem(last=False)
        return [known[pair] or read[pair] for pair in wanted]

    def prefill(self, examples: Sequence[Example], heads: int) -> tuple[PaddedBatch, list[Tensor]]:
        """Prefill the queries, for as many replies to each as there are `heads`.

        Returns the batch that `sampling.generate` then decodes, and each query's hidden states.
        """
        self._require_generation()
        replies = PaddedBatch(self.lm, list(map(self.prompt, examples)) * heads)
        prompts = zip(examples, replies.prompt_states, strict=False)
        # A head was trained on stored states, which are in fp16.
        return replies, [states[self._source_rows(example)].half() for example, states in prompts]

    def keep(self, examples: Sequence[Example], what: str) -> None:
        """Compute and store on disk the pairs' missing readings. `what` names them in the log.

        Raises UserError if the disk lacks the space.
        """
        self._store.refresh()
        distinct = {_key(example): example for example in examples}
        missing = [each for each in distinct.items() if each[0] not in self._store]
        if not missing:
            return
        tokens = sum(len(e.source) + len(e.target) for _, e in missing)
        size, folder = 2 * tokens * self.lm.output.in_features, self._store.folder
        log.info(
            "%s reads %s %s once. Their states take %s MB in %s, which is safe to delete.",
            *(self.model, f"{len(missing):,}", what, f"{size / 1e6:,.0f}", folder),
        )
        if size > (free := shutil.disk_usage(self.corpus.folder).free):
            raise UserError(
                f"The disk has only {free / 1e6:,.0f} MB free. Free some space, or read fewer "
                "pairs with --set head_pairs=N."
            )
        with tqdm(desc="Reading", total=len(missing), unit="pair", mininterval=5) as bar:
            for first in range(0, len(missing), _IN_A_FILE):
                some = dict(missing[first : first + _IN_A_FILE])
                self._store.add(dict(self._read(some)))
                bar.update(len(some))

    @cached_property
    def _store(self) -> StateStore:
        made_by = _FORMAT, download.version(self.model), str(self.dtype), self.common.tolist()
        digest = hashlib.sha256(repr(made_by).encode()).hexdigest()[:12]
        return StateStore(self.corpus.folder / "cache" / f"states-{digest}")

    def _read(self, examples: dict[int, Example]) -> Iterator[tuple[int, Reading]]:
        """Run the model over the pairs, longest first, so that little of a pass is padding."""
        texts = {pair: np.append(self.prompt(e), e.target[:-1]) for pair, e in examples.items()}
        waiting = sorted(texts, key=lambda pair: -len(texts[pair]))
        while waiting:
            count = max(1, _IN_A_PASS[self.device.type] // len(texts[waiting[0]]))
            some, waiting = waiting[:count], waiting[count:]
            lengths = [len(examples[pair].target) for pair in some]
            states, logits = self.lm.read([texts[pair] for pair in some], lengths)
            for pair, text_states, text_logits in zip(
                some, states, logits.split(lengths), strict=True
            ):
                end = len(texts[pair])
                source = text_states[self._source_rows(examples[pair])]
                target = text_states[end - len(text_logits) : end]
                stored = self._stored_logits(text_logits, examples[pair].target)
                yield pair, Reading(torch.cat([source, target]).half().cpu(), stored.cpu())

    def _stored_logits(self, logits: Tensor, target: Ints) -> Tensor:
        """What to add to `class_logits` along one reply, for each of the `stored_classes`."""
        labels, merged = torch.tensor(target, device=logits.device), self._merged.to(logits.device)
        plain = logits[:, merged].float()
        logits = self.tokenizer.line_ends.along(logits, target)
        gained = logits[:, merged] - plain
        logits.index_fill_(1, self.common.to(logits.device), NEVER)
        own = logits.gather(1, labels[:, None])
        others = logits.scatter_(1, labels[:, None], NEVER).logsumexp(1, keepdim=True)
        return torch.cat([gained, own, others], 1)


open_reader = made_once(4)(Reader)


def _checksum(content: bytes) -> str:
    return f"{len(content):x}-{zlib.crc32(content):08x}"
