"""DUET's two branches, over the map and over the panorama, and their fusion."""

import numpy as np
import torch
from torch import Tensor, nn

from vlnkit.agent.context import Text
from vlnkit.agent.graphs import graphs_for
from vlnkit.agent.layers import CrossAttention, EncoderLayer, LayerShape, initialise
from vlnkit.agent.packing import Packing, lengths_to_mask, to_tensor
from vlnkit.agent.panoramas import CANDIDATE, OBJECT, Panoramas
from vlnkit.agent.steps import START, STOP, Scores, Steps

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

    def read(self, text: Text, steps: Steps, tokens: Tensor, packing: Packing, bias: Tensor, kept: Packing) -> Tensor:
        """Run the layers. The last one finishes only the tokens in ``kept``, which it returns packed."""
        episodes, owners = np.unique(steps.episode, return_inverse=True)
        by_episode = packing.regroup(owners)  # all of an episode's decisions read one copy of its instruction
        memory = text.project(self.cross, episodes)
        if by_episode is packing and (graphs := graphs_for(self, packing)):
            return kept.pack(graphs.run(self._run_layers, packing.pad(tokens), bias, *memory))
        return self._run_layers(tokens, packing, bias, *memory, by_episode, kept)

    def _run_layers(
        self,
        tokens: Tensor,
        packing: Packing,
        bias: Tensor,
        memories: Tensor,
        text_bias: Tensor,
        by_episode: Packing | None = None,
        kept: Packing | None = None,
    ) -> Tensor:
        for cross, layer, memory in zip(self.cross, self.layers, memories.unbind(2), strict=True):
            tokens = cross(tokens, by_episode or packing, memory, text_bias)
            tokens = layer(tokens, packing, bias, kept if layer is self.layers[-1] else None)
        return self.norm(tokens)


class MapBranch(Branch):
    """The global branch. Its attention knows the distances between nodes."""

    def __init__(self, shape: LayerShape, layers: int, most_steps: int, offsets: bool) -> None:
        super().__init__(shape, layers, POSITION_SIZE + offsets * OFFSET_SIZE)
        self.offsets = offsets
        self.visit = nn.Embedding(most_steps, shape.width)
        self.distance_bias = nn.Linear(1, 1)

    def embed(self, steps: Steps, nodes: Tensor) -> tuple[Tensor, Packing]:
        """Give the known nodes' input tokens, packed."""
        device, known = nodes.device, steps.known
        packing = Packing.of_mask(known, device)
        positions = (
            np.hstack([steps.positions[known], steps.offsets[known]]) if self.offsets else steps.positions[known]
        )
        tokens = packing.pack(nodes) + self.visit(to_tensor(steps.visit[known], device))
        return tokens + self.position(to_tensor(positions, device)), packing

    def forward(self, text: Text, steps: Steps, nodes: Tensor, kept: Packing) -> Tensor:
        tokens, packing = self.embed(steps, nodes)
        distances = to_tensor(steps.distances, nodes.device)[:, None]
        bias = torch.addcmul(packing.key_bias + self.distance_bias.bias, distances, self.distance_bias.weight)
        return self.read(text, steps, tokens, packing, bias, kept)


class LocalBranch(Branch):
    """The branch over "stop" and the current panorama."""

    def __init__(self, shape: LayerShape, layers: int) -> None:
        super().__init__(shape, layers, 2 * POSITION_SIZE)

    def embed(self, steps: Steps, panoramas: Panoramas, views: Tensor) -> tuple[Tensor, Packing]:
        """Give the input tokens, packed."""
        mask = after_stop(panoramas.mask, True)
        packing = Packing.of_mask(mask, views.device)
        positions = np.zeros((*mask.shape, 2, POSITION_SIZE), np.float32)
        positions[:, :, 0] = steps.positions[:, START, None]
        decision, column = steps.candidates.nonzero()
        positions[decision, 1 + column, 1] = steps.positions[decision, steps.candidates[decision, column]]
        tokens = packing.pack(nn.functional.pad(views, (0, 0, 1, 0)))
        return tokens + self.position(to_tensor(positions[mask], views.device).flatten(1)), packing

    def forward(self, text: Text, steps: Steps, panoramas: Panoramas, views: Tensor, kept: Packing) -> Tensor:
        tokens, packing = self.embed(steps, panoramas, views)
        return self.read(text, steps, tokens, packing, packing.key_bias, kept)


class Policy(nn.Module):
    """Scores "stop", the map's unvisited nodes and the objects. A branch with no layers is left out."""

    def __init__(
        self, shape: LayerShape, map_layers: int, local_layers: int, most_steps: int, offsets: bool, objects: bool
    ) -> None:
        super().__init__()
        self.map_branch = MapBranch(shape, map_layers, most_steps, offsets) if map_layers else None
        self.local_branch = LocalBranch(shape, local_layers) if local_layers else None
        self.fusion = shape.head(inputs=2 * shape.width) if map_layers and local_layers else None
        self.object_head = shape.head() if objects else None
        initialise(self)

    def forward(self, text: Text, steps: Steps, panoramas: Panoramas, views: Tensor, nodes: Tensor) -> Scores:
        device, found = views.device, {}
        choices = Packing.of_mask(steps.choices, device)
        if self.map_branch:
            tokens = self.map_branch(text, steps, nodes, choices)
            found["map_embeddings"] = choices.pad(tokens)
            found["global_logits"] = choices.pad(_logits(self.map_branch.head, tokens))
        if self.local_branch:
            found |= self._read_panoramas(self.local_branch, text, steps, panoramas, views)
        if self.fusion:
            stops = torch.cat([found["map_embeddings"][:, STOP], found["local_embeddings"][:, STOP]], dim=1)
            weight = _logits(self.fusion, stops).sigmoid()[:, None]
            found["global_logits"] = found["global_logits"] * weight
            found["local_logits"] = found["local_logits"] * (1 - weight)

        logits = found["global_logits"] if self.map_branch else torch.zeros((), device=device)
        if self.local_branch:
            logits = logits + (to_tensor(_routing(steps), device) * found["local_logits"][:, None]).sum(dim=2)
        found["logits"] = logits
        # Only now are impossible choices masked: weighting minus infinity would give NaN gradients.
        masks = {"logits": steps.choices, "global_logits": steps.choices}
        masks["local_logits"] = after_stop(steps.candidates > 0, True)
        for name in masks.keys() & found.keys():
            found[name] = found[name].masked_fill(to_tensor(~masks[name], device), -torch.inf)
        return Scores(**found)

    def _read_panoramas(
        self, branch: LocalBranch, text: Text, steps: Steps, panoramas: Panoramas, views: Tensor
    ) -> dict[str, Tensor]:
        device = views.device
        is_move = after_stop(panoramas.kinds == CANDIDATE, True)
        is_object = after_stop(panoramas.kinds == OBJECT, False)
        kept = Packing.of_mask(is_move | is_object, device)
        embeddings = kept.pad(branch(text, steps, panoramas, views, kept))
        moves = embeddings[:, : 1 + steps.candidates.shape[1]]  # they come first. The rest of these is masked later.
        found = {"local_embeddings": embeddings, "local_logits": _logits(branch.head, moves)}
        if self.object_head:
            objects = _logits(self.object_head, Packing.of_mask(is_object, device).pack(embeddings))
            counts = is_object.sum(axis=1)
            shown = lengths_to_mask(counts) if counts.any() else np.zeros((len(steps), 1), bool)
            found["object_logits"] = Packing.of_mask(shown, device).pad(objects, -torch.inf)
        return found


def after_stop(mask: np.ndarray, stop: bool) -> np.ndarray:
    """Put a column for "stop" before a ``[D, tokens]`` mask."""
    return np.hstack([np.full((len(mask), 1), stop), mask])


def _logits(head: nn.Module, tokens: Tensor) -> Tensor:
    with torch.autocast(tokens.device.type, enabled=False):  # half precision would tie close choices
        return head(tokens.float()).squeeze(-1)


def _routing(steps: Steps) -> np.ndarray:
    """Say which local logits each slot takes, ``[D, N, 1 + C]``.

    "Stop" and the neighbours take their own. Any other node is reached by going back, so it takes those of all
    the visited neighbours.
    """
    slots = np.hstack([np.full((len(steps), 1), STOP), steps.candidates])
    own = (slots[:, None] == np.arange(steps.known.shape[1])[:, None]) & after_stop(steps.candidates > 0, True)[:, None]
    backwards = np.take_along_axis(steps.visit, slots, axis=1) > 0
    return np.where(own.any(axis=2, keepdims=True), own, backwards[:, None]).astype(np.float32)
