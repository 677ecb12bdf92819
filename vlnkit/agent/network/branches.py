"""DUET's two branches, over the map and over the panorama. Each lays out its inputs on the host, then reads them."""

import numpy as np
import torch
from torch import Tensor, nn

from vlnkit.agent.context import Text
from vlnkit.agent.network.layers import CrossAttention, EncoderLayer, LayerShape
from vlnkit.agent.panoramas import Panoramas
from vlnkit.agent.speed.cuda_graphs import replayable
from vlnkit.agent.speed.layouts import Inputs, Layout, Ragged
from vlnkit.agent.speed.packing import Packing
from vlnkit.env.map_steps import START, Steps

POSITION_SIZE, OFFSET_SIZE = 7, 5


class Branch(nn.Module):
    """Layers in which tokens read the instruction and then one another, and a head that scores each token."""

    def __init__(self, shape: LayerShape, layers: int, position_size: int) -> None:
        super().__init__()
        self.position = shape.projection(position_size)
        self.cross = nn.ModuleList(CrossAttention(shape) for _ in range(layers))
        self.layers = nn.ModuleList(EncoderLayer(shape) for _ in range(layers))
        self.norm = shape.norm() if shape.norm_first else nn.Identity()
        self.head = shape.head()

    def with_text(self, layout: Layout, text: Text, steps: Steps, kept: np.ndarray) -> Layout:
        """Add the instructions to a layout, and which of its tokens the last layer must finish."""
        packing = layout["packing"]
        assert isinstance(packing, Packing)
        episodes, owners = np.unique(steps.episode, return_inverse=True)
        memories, words = text.project(self.cross, episodes)
        return layout | {
            "memories": Ragged(memories),
            "words": words,
            "kept": Packing.of_mask(kept, packing.device),
            "by_episode": packing.regroup(owners, words),  # an episode's decisions read one copy of its instruction
        }

    def embed(self, given: Inputs) -> Tensor:
        """Give the input tokens, packed."""
        raise NotImplementedError

    def biases(self, given: Inputs) -> list[Tensor]:
        """Give what self-attention adds to its scores, in each bucket."""
        return given["packing"].key_biases

    def forward(self, given: Inputs) -> Tensor:
        """Give the kept tokens' embeddings, packed."""
        tokens, packing, biases = self.embed(given), given["packing"], self.biases(given)
        for cross, layer, memory in zip(self.cross, self.layers, given["memories"].unbind(2), strict=True):
            tokens = cross(tokens, given["by_episode"], memory, given["words"])
            tokens = layer(tokens, packing, biases, given["kept"] if layer is self.layers[-1] else None)
        return self.norm(tokens)


@replayable
class MapBranch(Branch):
    """The global branch. Its attention knows the distances between nodes."""

    def __init__(self, shape: LayerShape, layers: int, most_steps: int, offsets: bool) -> None:
        super().__init__(shape, layers, POSITION_SIZE + offsets * OFFSET_SIZE)
        self.offsets = offsets
        self.visit = nn.Embedding(most_steps, shape.width)
        self.distance_bias = nn.Linear(1, 1)

    def lay_out(self, steps: Steps, nodes: Tensor) -> Layout:
        """Make a token of each known node."""
        positions = np.concatenate([steps.positions, steps.offsets], axis=2) if self.offsets else steps.positions
        return {
            "packing": Packing.of_mask(steps.known, nodes.device),
            "nodes": Ragged(nodes),
            "visit": Ragged(steps.visit),
            "positions": Ragged(positions),
            "distances": Ragged(steps.distances, 3),
        }

    def embed(self, given: Inputs) -> Tensor:
        pack = given["packing"].pack
        return pack(given["nodes"]) + self.visit(pack(given["visit"])) + self.position(pack(given["positions"]))

    def biases(self, given: Inputs) -> list[Tensor]:
        affine, packing = self.distance_bias, given["packing"]
        return [
            torch.addcmul(bias + affine.bias, bucket.select(given["distances"], 2)[:, None], affine.weight)
            for bias, bucket in zip(packing.key_biases, packing.buckets, strict=True)
        ]


@replayable
class LocalBranch(Branch):
    """The branch over "stop" and the current panorama."""

    def __init__(self, shape: LayerShape, layers: int) -> None:
        super().__init__(shape, layers, 2 * POSITION_SIZE)

    def lay_out(self, steps: Steps, panoramas: Panoramas, views: Tensor) -> Layout:
        """Make a token of "stop", and of each of the panorama's."""
        mask = after_stop(panoramas.mask, True)
        positions = np.zeros((*mask.shape, 2 * POSITION_SIZE), np.float32)
        positions[..., :POSITION_SIZE] = steps.positions[:, START, None]
        decision, column = steps.candidates.nonzero()
        positions[decision, 1 + column, POSITION_SIZE:] = steps.positions[decision, steps.candidates[decision, column]]
        return {"packing": Packing.of_mask(mask, views.device), "views": Ragged(views), "positions": Ragged(positions)}

    def embed(self, given: Inputs) -> Tensor:
        packing, views = given["packing"], given["views"]
        tokens = nn.functional.pad(views, (0, 0, 1, packing.length - 1 - views.shape[1]))  # "stop" is zero
        return packing.pack(tokens) + self.position(packing.pack(given["positions"]))


def after_stop(mask: np.ndarray, stop: bool) -> np.ndarray:
    """Put a column for "stop" before a ``[D, tokens]`` mask."""
    return np.concatenate([np.full((len(mask), 1), stop), mask], axis=1)
