"""Transformer layers over packed tokens."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from vlnkit.agent.speed.cuda_graphs import replayable
from vlnkit.agent.speed.packing import Packing
from vlnkit.training.dropout import Dropout

EPSILON = 1e-12


@dataclass(frozen=True)
class LayerShape:
    """What the layers of one stack share."""

    width: int
    heads: int
    feed_forward: int
    dropout: float = 0.0
    attention_dropout: float = 0.0
    norm_first: bool = False
    epsilon: float = EPSILON

    def norm(self) -> nn.LayerNorm:
        """Make a layer norm."""
        return nn.LayerNorm(self.width, self.epsilon)

    def projection(self, inputs: int) -> nn.Sequential:
        """Make a normalised projection into the stack's width."""
        return nn.Sequential(nn.Linear(inputs, self.width), self.norm())

    def head(self, outputs: int = 1, inputs: int | None = None) -> nn.Sequential:
        """Make a two-layer classifier."""
        hidden = nn.Linear(inputs or self.width, self.width)
        return nn.Sequential(hidden, nn.ReLU(), self.norm(), nn.Linear(self.width, outputs))


class Block(nn.Module):
    """The residual connection, with the norm before or after it."""

    def __init__(self, shape: LayerShape, inner: int) -> None:
        super().__init__()
        self.shape = shape
        self.out = nn.Linear(inner, shape.width)
        self.norm = shape.norm()
        self.dropout = Dropout(shape.dropout)

    def enter(self, tokens: Tensor) -> Tensor:
        """Give what the block reads."""
        return self.norm(tokens) if self.shape.norm_first else tokens

    def leave(self, tokens: Tensor, inner: Tensor) -> Tensor:
        """Add the block's result to the tokens."""
        tokens = tokens + self.dropout(self.out(inner))
        return tokens if self.shape.norm_first else self.norm(tokens)


class Attention(Block):
    """What self-attention and cross-attention share."""

    def __init__(self, shape: LayerShape) -> None:
        super().__init__(shape, shape.width)
        self.attention_dropout = Dropout(shape.attention_dropout)

    def heads(self, padded: Tensor) -> Tensor:
        """Split ``[groups, length, parts * width]`` into ``[parts, groups, heads, length, head width]``."""
        heads = self.shape.heads
        return padded.view(*padded.shape[:2], -1, heads, self.shape.width // heads).permute(2, 0, 3, 1, 4)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, bias: Tensor) -> Tensor:
        """Run attention on ``[groups, heads, length, head width]``, and give ``[groups, length, width]``."""
        dropout = self.attention_dropout.p if self.training else 0.0
        with torch.autocast(query.device.type, enabled=False):
            # Torch's fused CPU kernel is slow in half precision, and has neither dropout nor a gradient for the bias.
            if query.is_cpu and (query.dtype.itemsize == 2 or dropout or bias.requires_grad):
                scores = torch.add(bias, (query @ key.mT).float(), alpha=query.shape[3] ** -0.5)
                mixed = self.attention_dropout(scores.softmax(dim=3).to(value.dtype)) @ value
            else:
                mixed = functional.scaled_dot_product_attention(query, key, value, bias.to(query.dtype), dropout)
        return mixed.transpose(1, 2).flatten(2)


@replayable
class FeedForward(Block):
    def __init__(self, shape: LayerShape) -> None:
        super().__init__(shape, shape.feed_forward)
        self.up = nn.Linear(shape.width, shape.feed_forward)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.leave(tokens, functional.gelu(self.up(self.enter(tokens))))


@replayable
class SelfAttention(Attention):
    def __init__(self, shape: LayerShape) -> None:
        super().__init__(shape)
        self.query_key_value = nn.Linear(shape.width, 3 * shape.width)

    def forward(
        self, tokens: Tensor, packing: Packing, biases: Sequence[Tensor], kept: Packing | None = None
    ) -> Tensor:
        """Mix each group's tokens, with a bias for each bucket. Only those in ``kept`` come out."""
        mixed = []
        for part, bias in zip(packing.split(self.query_key_value(self.enter(tokens))), biases, strict=True):
            query, key, value = self.heads(part).unbind()
            mixed.append(self.attend(query, key, value, bias))
        return self.leave(packing.keep(tokens, kept) if kept else tokens, packing.join(mixed, kept))


@replayable
class CrossAttention(Attention):
    def __init__(self, shape: LayerShape) -> None:
        super().__init__(shape)
        self.query = nn.Linear(shape.width, shape.width)
        self.key_value = nn.Linear(shape.width, 2 * shape.width)

    def forward(self, tokens: Tensor, packing: Packing, memory: Tensor, held: Packing) -> Tensor:
        """Let each group read its ``memory``, ``[groups, length, 2 * width]``: ``held`` tokens after ``key_value``."""
        mixed = []
        parts = packing.split(self.query(self.enter(tokens)))
        for part, bucket, bias in zip(parts, packing.buckets, packing.biases_for(held), strict=True):
            key, value = self.heads(bucket.select(memory)).unbind()
            mixed.append(self.attend(self.heads(part).squeeze(0), key, value, bias))
        return self.leave(tokens, packing.join(mixed))


@replayable
class EncoderLayer(nn.Module):
    """Self-attention, then a feed-forward block."""

    def __init__(self, shape: LayerShape) -> None:
        super().__init__()
        self.attention, self.feed_forward = SelfAttention(shape), FeedForward(shape)

    def forward(
        self, tokens: Tensor, packing: Packing, biases: Sequence[Tensor], kept: Packing | None = None
    ) -> Tensor:
        return self.feed_forward(self.attention(tokens, packing, biases, kept))


@replayable
class Encoder(nn.Module):
    """A stack of layers, which may be empty."""

    def __init__(self, shape: LayerShape, layers: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(EncoderLayer(shape) for _ in range(layers))
        self.norm = nn.LayerNorm(shape.width, EPSILON) if shape.norm_first and layers else nn.Identity()

    def forward(self, tokens: Tensor, packing: Packing) -> Tensor:
        for layer in self.layers:
            tokens = layer(tokens, packing, packing.key_biases)
        return self.norm(tokens)


def initialise(module: nn.Module) -> None:
    """Start a module's layers as BERT does. Narrow stacks get larger weights, so that signals pass as well."""
    for part in module.modules():
        if isinstance(part, nn.Linear | nn.Embedding):
            nn.init.normal_(part.weight, std=0.02 * (768 / max(part.weight.shape[-1], 128)) ** 0.5)
        if isinstance(part, nn.Linear):
            nn.init.zeros_(part.bias)
