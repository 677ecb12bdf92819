"""Muon (Jordan et al., 2024), with which small networks from scratch learn in fewer steps than with AdamW."""

from collections.abc import Callable, Iterable
from typing import Any, Literal

import torch
from torch import Tensor, nn

from vlnkit.errors import InputError
from vlnkit.utils.precision import fastest_dtype

OptimizerName = Literal["adamw", "muon"]
MOMENTUM = 0.95
UPDATE_SIZE = 0.4  # root mean square, in learning rates: about twice AdamW's, so that one rate serves both
NEWTON_SCHULZ, ROUNDS = (3.4445, -4.775, 2.0315), 5
LEAST_SIDE = 32  # a thinner matrix is an input, an output or an adapter


class Muon(torch.optim.AdamW):
    """Moves ``matrices`` along their orthogonalised momentum, and all other weights as AdamW does.

    ``torch.optim.Muon`` takes matrices alone, and computes in bf16 also on processors where that is slow.
    """

    def __init__(self, params: Any, matrices: Iterable[Tensor], **adamw: Any) -> None:
        super().__init__(params, **adamw)
        self.matrices = set(matrices)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure and closure()
        gradients = {}
        for group in self.param_groups:
            for weight in group["params"]:
                if weight in self.matrices and weight.grad is not None:
                    self._move(weight, weight.grad, group["lr"], group["weight_decay"])
                    gradients[weight], weight.grad = weight.grad, None  # so that AdamW passes it over
        super().step()
        for weight, gradient in gradients.items():
            weight.grad = gradient
        return loss

    @torch.no_grad()
    def _move(self, weight: Tensor, gradient: Tensor, rate: float, decay: float) -> None:
        if not (state := self.state[weight]):
            state.update(step=torch.zeros(()), momentum=torch.zeros_like(weight))  # AdamW loads none without a step
        state["step"] += 1
        ahead = gradient.lerp(state["momentum"].lerp_(gradient, 1 - MOMENTUM), MOMENTUM)
        weight.mul_(1 - rate * decay).add_(orthogonalise(ahead), alpha=-rate * UPDATE_SIZE * max(weight.shape) ** 0.5)


def orthogonalise(matrix: Tensor) -> Tensor:
    """Bring all of a matrix's singular values near 1."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    linear, cubic, quintic = NEWTON_SCHULZ
    with torch.autocast(matrix.device.type, enabled=False):
        matrix = (matrix / matrix.norm().clamp(min=1e-7)).to(fastest_dtype(matrix.device))
        for _ in range(ROUNDS):
            gram = matrix @ matrix.T
            matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix


def build_optimizer(name: OptimizerName, groups: Any, networks: Iterable[nn.Module], **adamw: Any) -> torch.optim.AdamW:
    """Make AdamW, or Muon for the linear layers of ``networks``."""
    if name == "adamw":
        return torch.optim.AdamW(groups, **adamw)
    if name != "muon":
        raise InputError(f"optimizer is {name!r}. Choose adamw or muon.")
    parts = [part for network in networks for part in network.modules()]
    tables = {part.weight for part in parts if isinstance(part, nn.Embedding)}  # an output layer may share one
    linear = {part.weight for part in parts if isinstance(part, nn.Linear) and min(part.weight.shape) >= LEAST_SIDE}
    return Muon(groups, linear - tables, **adamw)
