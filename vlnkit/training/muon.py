"""Muon (Jordan et al., 2024), with which small networks from scratch learn in fewer steps than with AdamW."""

from collections import defaultdict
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
            alike = defaultdict(list)  # matrices of one shape move together, in a few large operations
            for weight in group["params"]:
                if weight in self.matrices and weight.grad is not None:
                    alike[weight.shape, weight.device].append(weight)
                    gradients[weight], weight.grad = weight.grad, None  # so that AdamW passes it over
            for weights in alike.values():
                self._move(weights, [gradients[weight] for weight in weights], group["lr"], group["weight_decay"])
        super().step()
        for weight, gradient in gradients.items():
            weight.grad = gradient
        return loss

    @torch.no_grad()
    def _move(self, weights: list[Tensor], gradients: list[Tensor], rate: float, decay: float) -> None:
        for weight in weights:
            if not (state := self.state[weight]):
                state.update(step=torch.zeros(()), momentum=torch.zeros_like(weight))  # AdamW loads none without a step
        steps, momenta = ([self.state[weight][name] for weight in weights] for name in ("step", "momentum"))
        torch._foreach_add_(steps, 1)
        torch._foreach_lerp_(momenta, gradients, 1 - MOMENTUM)
        updates = orthogonalise(torch.stack(torch._foreach_lerp(gradients, momenta, MOMENTUM))).to(weights[0].dtype)
        torch._foreach_mul_(weights, 1 - rate * decay)
        torch._foreach_add_(weights, updates.unbind(), alpha=-rate * UPDATE_SIZE * max(weights[0].shape) ** 0.5)


def orthogonalise(matrices: Tensor) -> Tensor:
    """Bring all singular values of ``[matrices, rows, columns]`` near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT.contiguous()).mT
    linear, cubic, quintic = NEWTON_SCHULZ
    with torch.autocast(matrices.device.type, enabled=False):
        norms = torch.linalg.matrix_norm(matrices, keepdim=True)
        matrices = (matrices / norms.clamp(min=1e-7)).to(fastest_dtype(matrices.device))
        for _ in range(ROUNDS):
            gram = matrices @ matrices.mT
            factor = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
            matrices = torch.baddbmm(matrices, factor, matrices, beta=linear)
    return matrices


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
