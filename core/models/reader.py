"""Runs the frozen language model over pairs, once each, for the heads that learn on its states.

A head changes the logits of the corpus's commonest tokens only, so a position needs few numbers
beside its state. Its classes are those tokens, then its own token if that is not among them, and
then all others together. That keeps the distribution proper, at a sixth of the work.
"""

import hashlib
import logging
import shutil
import threading
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from functools import cache, cached_property, lru_cache, partial
from typing import TYPE_CHECKING

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm import tqdm

from core import download
from core.data.corpus import Corpus
from core.data.pretrained_tokenizer import open_tokenizer
from core.data.split import Ints
from core.data.state_store import Reading, StateStore, key
from core.data.tokenizer import Example
from core.data.tokens import TrainingTokens
from core.errors import UserError
from core.kernels.device import pick_dtype
from core.kernels.small_weights import Linear, in_fp16
from core.models.line_ends import NEVER, LineEnds

if TYPE_CHECKING:  # transformers is an extra, and takes seconds to import
    from core.models.causal_lm import CausalLm

log = logging.getLogger("friendshot")

_FORMAT = 1  # raise it when a reading changes, so that stored ones are not used
_IN_A_FILE = 256  # pairs
_IN_A_PASS = {"cpu": 512, "mps": 2048, "cuda": 16_384}  # tokens, with their padding
_IN_MEMORY = 2000  # readings that are not on disk, of about 50 kB each


class Reader:
    """Safe to share between threads."""

    def __init__(self, corpus: Corpus, model: str, vocabulary: int, device: torch.device) -> None:
        self.corpus, self.model, self.device = corpus, model, device
        self.dtype = pick_dtype("auto", device)
        self.tokenizer = open_tokenizer(model)
        self.line_ends = LineEnds(self.tokenizer)
        counts = TrainingTokens(corpus, self.tokenizer, 0).word_counts()
        totals = counts.sum(0)
        totals[self.tokenizer.end] = corpus.training_pairs
        self.common = torch.tensor(np.argsort(-totals, kind="stable")[:vocabulary])
        self.counts = counts[:, self.common.numpy()]  # [training speakers, common tokens]
        self.shares = torch.tensor(totals / totals.sum())[self.common].float()
        own = len(self.common)
        self.classes = torch.full((self.tokenizer.size,), own)  # by token
        self.classes[self.common] = torch.arange(own)
        # The classes whose logits are stored: tokens that stand for line breaks, and the last two.
        self._merged = self.line_ends.targets[self.classes[self.line_ends.targets] < own]
        self.stored_classes = torch.cat([self.classes[self._merged], torch.tensor([own, own + 1])])
        self._recent: OrderedDict[int, Reading] = OrderedDict()
        self._lock = threading.Lock()
        self.output_layer = cache(self._output_layer)
        # A stored head on a model that can't generate still scores replies.
        self.require_generation = cache(partial(download.require_usable, model, lora=False))

    @property
    def lm(self) -> "CausalLm":
        from core.models.causal_lm import load

        return load(self.model, self.dtype, self.device)

    def _output_layer(self, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """The model's matrix and bias for the classes. The last two have rows of zeros."""
        layer, scale = self.lm.output, self.lm.logit_scale()
        matrix = scale * layer.weight[self.common].float()
        bias = matrix[:, 0] * 0 if layer.bias is None else scale * layer.bias[self.common].float()
        return F.pad(matrix, (0, 0, 0, 2)).to(dtype), F.pad(bias, (0, 2)).to(dtype)

    @cached_property
    @torch.inference_mode(False)
    def class_gains(self) -> Linear:
        """From a head's change to a few states, to the change in their classes' logits."""
        return in_fp16(self.output_layer(torch.float32)[0])

    def class_logits(self, states: Tensor, change: Tensor) -> Tensor:
        """The output layer's result for these states, once a head has changed them."""
        matrix, bias = self.output_layer(states.dtype)
        if not (cap := self.lm.softcap):
            return F.linear(states + change, matrix, bias)
        return cap * (F.linear(states, matrix, bias) / cap).tanh() + F.linear(change, matrix)

    def probabilities(self, reading: Reading) -> Tensor:
        """[target tokens, classes]: the language model's own."""
        states = reading.states[-len(reading.logits) :].to(self.device, torch.float32)
        logits = self.class_logits(states, 0 * states).cpu()
        return logits.index_add(1, self.stored_classes, reading.logits).softmax(1)

    def prompt(self, example: Example) -> Ints:
        return np.append(self.tokenizer.first, self.tokenizer.query_lines(example))

    def source_rows(self, example: Example) -> slice:
        """Where in the prompt the query is. The colon before it stands for START."""
        return slice(len(self.tokenizer.them), len(self.tokenizer.them) + len(example.source))

    def readings(self, examples: Sequence[Example]) -> list[Reading]:
        """From the disk or from memory if they are there, and else from the model."""
        wanted = list(map(key, examples))
        with self._lock:
            found = {pair: self._store.get(pair) or self._recent.get(pair) for pair in wanted}
        missing = {pair: e for pair, e in zip(wanted, examples, strict=True) if not found[pair]}
        read = dict(self._read(missing))
        self._remember(read)
        return [found[pair] or read[pair] for pair in wanted]

    def remember_query(self, example: Example, states: Tensor, logits: Tensor) -> None:
        """From a prompt that was read for an empty reply, so that heads need not read it again."""
        wanted = torch.cat([states[self.source_rows(example)], states[-1:]]).half().cpu()
        stored = self._stored_logits(logits[None], example.target).cpu()
        self._remember({key(example): Reading(wanted, stored)})

    def keep(self, examples: Sequence[Example], what: str) -> None:
        """Store the states of those that have none on disk. It says first what that will take."""
        self._store.refresh()
        distinct = {key(example): example for example in examples}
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

    def _remember(self, readings: dict[int, Reading]) -> None:
        with self._lock:
            self._recent |= readings
            while len(self._recent) > _IN_MEMORY:
                self._recent.popitem(last=False)

    @cached_property
    def _store(self) -> StateStore:
        made_by = _FORMAT, download.version(self.model), str(self.dtype), self.common.tolist()
        digest = hashlib.sha256(repr(made_by).encode()).hexdigest()[:12]
        return StateStore(self.corpus.folder / "cache" / f"states-{digest}")

    def _read(self, examples: dict[int, Example]) -> Iterator[tuple[int, Reading]]:
        """Longest first, so that those in a pass are about as long, and little is padding."""
        texts = {pair: np.append(self.prompt(e), e.target[:-1]) for pair, e in examples.items()}
        waiting = sorted(texts, key=lambda pair: -len(texts[pair]))
        while waiting:
            count = max(1, _IN_A_PASS[self.device.type] // len(texts[waiting[0]]))
            some, waiting = waiting[:count], waiting[count:]
            lengths = [len(examples[pair].target) for pair in some]
            states, logits = self.lm.read([texts[pair] for pair in some], lengths)
            for pair, its, theirs in zip(some, states, logits.split(lengths), strict=True):
                end = len(texts[pair])
                source = its[self.source_rows(examples[pair])]
                target = its[end - len(theirs) : end]
                stored = self._stored_logits(theirs, examples[pair].target)
                yield pair, Reading(torch.cat([source, target]).half().cpu(), stored.cpu())

    def _stored_logits(self, logits: Tensor, target: Ints) -> Tensor:
        """For the `stored_classes`: what has to be added to the output layer's result."""
        labels, merged = torch.tensor(target, device=logits.device), self._merged.to(logits.device)
        plain = logits[:, merged].float()
        logits = self.line_ends.merged(self.line_ends.carried_along(logits, labels))
        gained = logits[:, merged] - plain
        logits.index_fill_(1, self.common.to(logits.device), NEVER)
        own = logits.gather(1, labels[:, None])
        others = logits.scatter_(1, labels[:, None], NEVER).logsumexp(1, keepdim=True)
        return torch.cat([gained, own, others], 1)


open_reader = lru_cache(4)(Reader)
