"""A network, whose weights are the paper's φ, maps a query and a response so far to states."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from core.data.split import Ints
from core.data.tokenizer import Example
from core.models.backbone import Backbone
from core.models.conditioning import ConditioningModule
from core.models.sampling import Unfinished
from core.models.weights import Inputs, Weights
from core.settings import Config

# One step of generation: from the unfinished replies to the state after each one's last token.
# The backbone turns states into logits. A head's states are its logits already.
Decode = Callable[[Unfinished], Tensor]


class Output(NamedTuple):
    states: Tensor  # [response tokens, width]: what the backbone turns into logits
    kl: Tensor | None = None  # [response tokens]: each one's share of its latent's KL term


class Network(nn.Module):
    """The base of all networks. `forward` is for training and scoring, `prefill` for generating."""

    prompt_replies = 0  # how many replies of friends it wants in a prompt
    ta_rate = 1.0  # a factor on α for the TA's weights, if the inner loop adapts them too

    def __init__(
        self,
        backbone: Backbone,
        conditioning: type[ConditioningModule],
        config: Config,
        rng: torch.Generator,
    ) -> None:
        super().__init__()
        self.embed = backbone.embed
        self.width, self.heads = config.width, config.heads
        self.max_tokens = config.max_tokens
        self.build(config, rng)
        self.conditioning = conditioning(config, rng)

    def build(self, config: Config, rng: torch.Generator) -> None:
        """Make the network's weights, drawing their first values from `rng`."""
        raise NotImplementedError

    def forward(self, inputs: Inputs) -> Output:
        """Compute the state that predicts each token of the batch's responses, all at once."""
        raise NotImplementedError

    def prefill(self, inputs: Inputs) -> Decode:
        """Encode one speaker's queries, and return the step that decodes replies to them."""
        raise NotImplementedError

    def read_prompt(
        self, weights: Weights, support: Sequence[Example], retrieved: Sequence[Ints]
    ) -> Weights:
        """Return `weights` with a prefilled prompt of the support set and friends' replies.

        A network that takes no prompt returns `weights` as they are.
        """
        return weights
