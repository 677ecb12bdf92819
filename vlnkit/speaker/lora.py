"""Linear layers of a frozen base that do less converting under a CPU's autocast."""

from typing import Any

import torch
from peft.tuners import lora
from torch import Tensor, nn
from torch.nn import functional


class FrozenLinear:
    """Stands for a linear layer's ``forward``, and converts its frozen weight once. Autocast does so at every use."""

    def __init__(self, layer: nn.Linear) -> None:
        self.layer = layer
        self._copy: Tensor | None = None
        self._source: tuple[object, ...] = ()

    def __call__(self, inputs: Tensor) -> Tensor:
        weight = self.layer.weight
        # A GPU converts quickly, and is short of memory.
        if inputs.is_cpu and torch.is_autocast_enabled("cpu") and not (weight.requires_grad or weight.is_inference()):
            dtype = torch.get_autocast_dtype("cpu")
            source = weight.data_ptr(), weight._version, dtype
            if self._copy is None or self._source != source:
                with torch.inference_mode(False):  # training may use it later
                    self._copy, self._source = weight.to(dtype), source
            weight = self._copy
        return functional.linear(inputs, weight, self.layer.bias)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_copy": None}


class LoraLinear(lora.Linear):
    """PEFT's layer, which under autocast converts its input once, and adds its update within one product."""

    folded: Tensor | None = None

    def fold(self) -> Tensor:
        """Give a copy of the weight with the update added. PEFT's ``unmerge`` would leave rounding errors behind."""
        weight = self.get_base_layer().weight
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            folded = weight.float() + sum(self.get_delta_weight(name) for name in self.active_adapters)
        return folded.to(torch.get_autocast_dtype("cpu"))

    def forward(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if self.merged or self.disable_adapters or not (x.is_cpu and torch.is_autocast_enabled("cpu")):
            return super().forward(x, *args, **kwargs)
        if self.folded is not None:
            return functional.linear(x, self.folded, self.bias)
        rows = x.flatten(0, -2).to(torch.get_autocast_dtype("cpu"))
        result = self.base_layer(rows)
        for name in self.active_adapters:
            low = functional.linear(self.lora_dropout[name](rows), self.lora_A[name].weight)
            result.addmm_(low, self.lora_B[name].weight.to(low.dtype).T, alpha=self.scaling[name])
        return result.unflatten(0, x.shape[:-1])
