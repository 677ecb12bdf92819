"""What the policy answers at a set of decisions.

In shapes, D counts decisions, N map nodes, C candidates, O objects, L a panorama's tokens and H the hidden size.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import torch
from torch import Tensor

from vlnkit.agent.speed.packing import join_tensors


@dataclass(frozen=True)
class Scores:
    """The policy's answer. A logit is minus infinity where there is no such choice. A missing branch gives None.

    Attributes:
        logits: For each slot, both branches fused, ``[D, N]``.
        global_logits: The map branch's, weighted, ``[D, N]``.
        local_logits: The local branch's, weighted, for "stop" and then each candidate, ``[D, 1 + C]``.
        object_logits: For each object at the viewpoint, ``[D, O]``.
        map_embeddings: The map branch's output at the choices, and zero elsewhere, ``[D, N, H]``.
        local_embeddings: The local branch's at "stop", the candidates and the objects, ``[D, 1 + L, H]``.
    """

    logits: Tensor
    global_logits: Tensor | None = None
    local_logits: Tensor | None = None
    object_logits: Tensor | None = None
    map_embeddings: Tensor | None = None
    local_embeddings: Tensor | None = None

    def __getitem__(self, rows: slice) -> Self:
        return type(self)(**{name: value[rows] for name, value in vars(self).items() if value is not None})

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Put the answers to several sets of decisions one after another."""
        names = [field.name for field in fields(cls) if getattr(parts[0], field.name) is not None]
        fills = {name: -torch.inf if name.endswith("logits") else 0.0 for name in names}
        return cls(**{name: join_tensors([getattr(part, name) for part in parts], fills[name]) for name in names})
