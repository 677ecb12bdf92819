"""The policy: the two branches' scores, and their fusion."""

import numpy as np
import torch
from torch import Tensor, nn

from vlnkit.agent.context import Text
from vlnkit.agent.network.branches import LocalBranch, MapBranch, after_stop
from vlnkit.agent.network.layers import LayerShape, initialise
from vlnkit.agent.panoramas import CANDIDATE, OBJECT, Panoramas
from vlnkit.agent.scores import Scores
from vlnkit.agent.speed.compiling import on_host
from vlnkit.agent.speed.cuda_graphs import replayable, run_network
from vlnkit.agent.speed.layouts import Inputs, Layout, Ragged
from vlnkit.agent.speed.packing import Packing
from vlnkit.env.map_steps import STOP, Steps


@replayable
class Policy(nn.Module):
    """Scores "stop", the nodes that may be chosen, and the objects. A branch with no layers is left out."""

    def __init__(
        self, shape: LayerShape, map_layers: int, local_layers: int, most_steps: int, offsets: bool, objects: bool
    ) -> None:
        super().__init__()
        self.map_branch = MapBranch(shape, map_layers, most_steps, offsets) if map_layers else None
        self.local_branch = LocalBranch(shape, local_layers) if local_layers else None
        self.fusion = shape.head(inputs=2 * shape.width) if map_layers and local_layers else None
        self.object_head = shape.head() if objects else None
        initialise(self)

    @on_host
    def forward(self, text: Text, steps: Steps, panoramas: Panoramas, views: Tensor, nodes: Tensor) -> Scores:
        on_map, around, heads = Layout(), Layout(), Layout(choices=Ragged(steps.choices))
        widths = dict.fromkeys(("logits", "global_logits", "map_embeddings"), steps.known.shape[1])
        if self.map_branch:
            on_map = self.map_branch.with_text(self.map_branch.lay_out(steps, nodes), text, steps, steps.choices)
        if self.local_branch:
            is_object, moves = after_stop(panoramas.kinds == OBJECT, False), after_stop(steps.candidates > 0, True)
            read = after_stop(panoramas.kinds == CANDIDATE, True) | is_object
            around = self.local_branch.with_text(self.local_branch.lay_out(steps, panoramas, views), text, steps, read)
            heads |= {"moves": Ragged(moves), "routing": Ragged(_routing(steps, moves), 3)}
            widths |= {"local_logits": moves.shape[1], "local_embeddings": read.shape[1]}
            if self.object_head:
                counts = is_object.sum(axis=1, keepdims=True)
                numbers = np.arange(max(1, counts.max()))
                columns = (is_object.argmax(axis=1)[:, None] + numbers) * (numbers < counts)  # else "stop", no object
                heads |= {"objects": Packing.of_mask(is_object, views.device), "object_columns": Ragged(columns)}
                widths["object_logits"] = len(numbers)
        found = run_network((self,), self._score, [on_map, around, heads], views.device)
        return Scores(**{name: value[: len(steps), : widths[name]] for name, value in found.items()})

    def _score(self, on_map: Inputs, around: Inputs, heads: Inputs) -> dict[str, Tensor]:
        found = {}
        if self.map_branch:
            tokens = self.map_branch(on_map)
            found["map_embeddings"] = on_map["kept"].pad(tokens)
            found["global_logits"] = on_map["kept"].pad(_logits(self.map_branch.head, tokens))
        if self.local_branch:
            found["local_embeddings"] = embeddings = around["kept"].pad(self.local_branch(around))
            found["local_logits"] = _logits(self.local_branch.head, embeddings[:, : heads["moves"].shape[1]])
            if self.object_head:
                objects = heads["objects"].pad(_logits(self.object_head, heads["objects"].pack(embeddings)), -torch.inf)
                found["object_logits"] = objects.gather(1, heads["object_columns"])
        if self.fusion:
            stops = torch.cat([found["map_embeddings"][:, STOP], found["local_embeddings"][:, STOP]], dim=1)
            weight = _logits(self.fusion, stops).sigmoid()[:, None]
            found["global_logits"] = found["global_logits"] * weight
            found["local_logits"] = found["local_logits"] * (1 - weight)

        found["logits"] = found.get("global_logits", 0)
        if self.local_branch:
            found["logits"] = found["logits"] + (heads["routing"] * found["local_logits"][:, None]).sum(dim=2)
        # Only now are impossible choices masked: weighting minus infinity would give NaN gradients.
        for name, mask in (("logits", "choices"), ("global_logits", "choices"), ("local_logits", "moves")):
            if name in found:
                found[name] = found[name].where(heads[mask], -torch.inf)
        return found


def _logits(head: nn.Module, tokens: Tensor) -> Tensor:
    with torch.autocast(tokens.device.type, enabled=False):  # half precision would tie close choices
        return head(tokens.float()).squeeze(-1)


def _routing(steps: Steps, moves: np.ndarray) -> np.ndarray:
    """Say which local logits each slot takes, ``[D, N, 1 + C]``.

    "Stop" and the neighbours take their own. Any other node is reached by going back, so it takes those of all
    the visited neighbours.
    """
    slots = np.hstack([np.full((len(steps), 1), STOP), steps.candidates])
    own = (slots[:, None] == np.arange(steps.known.shape[1])[:, None]) & moves[:, None]
    backwards = steps.visit[np.arange(len(steps))[:, None], slots] > 0
    return np.where(own.any(axis=2, keepdims=True), own, backwards[:, None])
