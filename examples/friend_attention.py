"""A plug-in: PCM+TA whose aggregator attends over a speaker's friends, and does not average them.

friendshot reproduce --plugin examples/friend_attention.py --systems pcm-ta pcm-ta-attention
"""

from dataclasses import replace

import torch
from torch import nn

import friendshot


class FriendAttention(friendshot.Aggregator):
    """The paper's two graph convolutions, with a weight for each friend.

    Shapes: S speakers, who have F friends between them.
    """

    def build(self, config):
        super().build(config)
        self.sharpness = config.attention_sharpness
        self.query, self.key = (nn.Linear(config.width, config.width) for _ in range(2))
        # Both start as the identity, so a friend who is like the speaker counts for more.
        for layer in (self.query, self.key):
            nn.init.eye_(layer.weight)
            nn.init.zeros_(layer.bias)

    def forward(self, own, friends, weights=None):
        """`own` is [S, width]. `friends.mean` is [S, F], and is 0 for other speakers' friends."""
        scores = self.sharpness * self.query(own) @ self.key(friends.vectors).T
        is_friend = friends.mean > 0
        # The last factor leaves a speaker without friends with no weights at all.
        attention = torch.where(is_friend, scores, -1e9).softmax(1) * is_friend
        return super().forward(own, replace(friends, mean=attention), weights)


friendshot.register(
    "pcm-ta-attention",
    "PCM+TA with attention",
    "PCM+TA whose aggregator attends over the friends.",
    like="pcm-ta",
    prior=friendshot.Prior(
        "attention",
        FriendAttention,
        [friendshot.Setting("attention_sharpness", 1.0, "multiplies the attention scores")],
    ),
)
