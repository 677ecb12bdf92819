"""What lasts for one rollout: the instructions' encodings, the nodes' embeddings, and a subclass's own state."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from vlnkit.agent.panoramas import Panoramas
from vlnkit.agent.speed.layouts import fit_to_device
from vlnkit.agent.speed.packing import Packing, to_tensor
from vlnkit.data.batch import Batch
from vlnkit.env.map_steps import STOP, Steps
from vlnkit.utils.padding import join_padded

Choosing = Literal["greedy", "sample", "teacher"]
Mode = Literal[Choosing, "dagger"]
SPARE_STEPS = 4


class Text:
    """A batch's encoded instructions. Each layer projects them to keys and values once, not at every step.

    Attributes:
        states: ``[episodes, tokens, H]``.
        mask: True for real tokens, ``[episodes, tokens]``.
    """

    def __init__(self, states: Tensor, mask: np.ndarray | Tensor) -> None:
        self.states = states
        self.mask = mask.bool().cpu().numpy() if isinstance(mask, Tensor) else mask
        self.packing = Packing.of_mask(self.mask, states.device)
        self._projected: dict[tuple[nn.Module, bool], tuple[np.ndarray, Tensor, Packing]] = {}

    def project(self, layers: nn.ModuleList, episodes: np.ndarray) -> tuple[Tensor, Packing]:
        """Give keys and values ``[episodes, tokens, layers, 2 * H]``, and where the real tokens are among them.

        ``episodes`` must ascend, and ``layers`` are a branch's cross-attention.
        """
        key, device = (layers, torch.is_grad_enabled()), self.states.device
        if key not in self._projected or not set(episodes.tolist()) <= set(self._projected[key][0].tolist()):
            packing = fit_to_device(self.packing)
            tokens = packing.pack(self.states)
            memory = torch.stack([layer.get_submodule("key_value")(tokens) for layer in layers], dim=1)
            self._projected[key] = np.arange(len(self.mask)), packing.spread(memory), self.packing
        held, memory, _ = self._projected[key]
        if len(episodes) < len(held):  # finished episodes leave, and take their padding with them
            length = self.mask[episodes].nonzero()[1].max() + 1
            memory = memory[:, :length].index_select(0, to_tensor(np.searchsorted(held, episodes), device))
            self._projected[key] = episodes, memory, Packing.of_mask(self.mask[episodes, :length], device)
        return self._projected[key][1:]


class NodeEmbedder:
    """Embeds each map node from the panoramas so far.

    A visited node is the mean of its latest panorama, and an unvisited one the mean of the candidate tokens that
    showed it. With ``routes``, a visited node also keeps how it looked on the way there, and "stop" is the
    current node.
    """

    def __init__(self, episodes: int, routes: bool) -> None:
        self.routes = routes
        # For each episode and step, the agent's own node and then its candidates: slots, and rows of the bank.
        self._slots, self._rows = np.zeros((2, episodes, 0, 0), int)
        self._bank: Tensor | None = None

    def update(self, steps: Steps, tokens: Tensor, mask: np.ndarray) -> Tensor:
        """Add the decisions' panoramas, ``[D, L, H]``, and give their maps' nodes, ``[D, N, H]``."""
        device, slots = tokens.device, np.hstack([steps.here[:, None], steps.candidates])
        real = to_tensor(mask[..., None], device)
        means = tokens.where(real, 0).sum(dim=1, keepdim=True) / real.sum(dim=1, keepdim=True)
        seen = torch.cat([means, tokens[:, : slots.shape[1] - 1]], dim=1).flatten(0, 1)
        before = 0 if self._bank is None else len(self._bank)
        self._bank = seen if self._bank is None else torch.cat([self._bank, seen])

        if steps.time.max() >= self._slots.shape[1] or slots.shape[1] > self._slots.shape[2]:
            room = np.empty((0, steps.time.max() + 1 + SPARE_STEPS, slots.shape[1]))
            self._slots, self._rows = join_padded([self._slots, room]), join_padded([self._rows, room])
        self._slots[steps.episode, steps.time, : slots.shape[1]] = slots
        self._rows[steps.episode, steps.time, : slots.shape[1]] = before + np.arange(slots.size).reshape(slots.shape)

        nodes, rows, weights = self._shares(steps)
        shares = self._bank.index_select(0, to_tensor(rows, device)) * to_tensor(weights, device)[:, None]
        embeddings = shares.new_zeros(steps.known.size, shares.shape[1]).index_add_(0, to_tensor(nodes, device), shares)
        return embeddings.unflatten(0, steps.known.shape)

    def _shares(self, steps: Steps) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """List which row of the bank adds to which flattened node, with what weight."""
        slots, size = self._slots[steps.episode], steps.known.shape[1]
        past = np.arange(slots.shape[1])[:, None] <= steps.time[:, None, None]
        decision, time, column = np.nonzero((slots > 0) & past)
        slot = slots[decision, time, column]
        visit, own = steps.visit[decision, slot], column == 0
        used = np.where(own, time + 1 == visit, (visit == 0) | (self.routes & (time < visit)))
        nodes, rows, own = (
            (decision * size + slot)[used],
            self._rows[steps.episode[decision], time, column][used],
            own[used],
        )
        weights = np.where(own, 1.0, 1 / np.bincount(nodes, ~own)[nodes].clip(min=1))
        if not self.routes:
            return nodes, rows, weights
        current = nodes % size == steps.here[nodes // size]
        stops = nodes[current] // size * size + STOP
        return np.append(nodes, stops), np.append(rows, rows[current]), np.append(weights, weights[current])


@dataclass
class Context:
    """One rollout's state, which every hook is given.

    Attributes:
        mode: How the moves are picked. In a DAgger walk it is ``sample``, so hooks act there as in any sampled walk.
        memory: Free for a subclass's own state. Index it by ``steps.episode``, since finished episodes drop out.
        seen: The panoramas of each pass, and which of their rows are this rollout's. It is kept in training.
    """

    batch: Batch
    mode: Choosing
    text: Text
    node_embedder: NodeEmbedder
    memory: dict[Any, Any] = field(default_factory=dict)
    encoded_poses: dict[tuple[Any, ...], Tensor] = field(default_factory=dict, repr=False)
    seen: list[tuple[Panoramas, slice]] = field(default_factory=list, repr=False)

    def part(self, rows: slice, mode: Choosing) -> "Context":
        """Start a rollout of some of the episodes, whose instructions are not encoded again."""
        batch, mask = self.batch[rows], self.text.mask[rows]
        length = mask.nonzero()[1].max() + 1
        text = Text(self.text.states[rows, :length], mask[:, :length])
        return Context(batch, mode, text, NodeEmbedder(len(batch), self.node_embedder.routes))
