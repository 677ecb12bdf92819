"""The panorama encoder."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from vlnkit.agent.network.layers import Encoder, LayerShape, initialise
from vlnkit.agent.panoramas import OBJECT, Panoramas, ViewLayout
from vlnkit.agent.speed.compiling import on_host
from vlnkit.agent.speed.cuda_graphs import autocast_dtype, is_plain, replayable, run_network
from vlnkit.agent.speed.layouts import Inputs, Layout, Ragged
from vlnkit.agent.speed.packing import Packing, with_rounded_count
from vlnkit.training.dropout import Dropout
from vlnkit.world.geometry import COLUMNS, VIEWS

LOCATION_SIZE = 7
BESIDE = np.array([-1, 0, 1])  # a sector's token also shows the sectors to its left and right


@replayable
class ViewEncoder(nn.Module):
    """Embeds a panorama's views and objects with their directions, and lets them attend to one another."""

    def __init__(
        self,
        shape: LayerShape,
        layers: int,
        layout: ViewLayout,
        view_size: int,
        object_size: int,
        feature_dropout: float,
    ) -> None:
        super().__init__()
        self.layout = layout
        view_size *= len(BESIDE) if layout == "sectors" else 1
        self.feature_dropout = Dropout(feature_dropout)
        self.view_projection = shape.projection(view_size)
        self.object_projection = shape.projection(object_size) if object_size not in (0, view_size) else None
        self.location = shape.projection(LOCATION_SIZE)
        self.kinds = nn.Embedding(3, shape.width)
        self.modality = nn.Parameter(torch.zeros(shape.width))
        self.norm, self.dropout = shape.norm(), Dropout(shape.dropout)
        self.encoder = Encoder(replace(shape, norm_first=True, epsilon=1e-5), layers)
        initialise(self)

    @on_host
    def forward(self, panoramas: Panoramas, contrast: nn.Module) -> Tensor:
        """Give every token's embedding, ``[D, L, H]``. The views pass through ``contrast`` first."""
        device, mask, sources = panoramas.device, panoramas.mask, panoramas.sources
        is_object = panoramas.kinds == OBJECT
        count, beside = (COLUMNS, BESIDE) if self.layout == "sectors" else (VIEWS, np.zeros(1, int))
        shown = sources[..., None] + panoramas.handedness[:, None, None] * beside
        layout: Layout = {
            "packing": panoramas.packing,
            "view_features": Ragged(
                panoramas.sector_features if self.layout == "sectors" else panoramas.view_features, 1
            ),
            "view_rows": Ragged(np.arange(len(mask))[:, None, None] * count + shown % count),
            "kinds": Ragged(panoramas.kinds),
            "locations": Ragged(panoramas.locations),
        }
        if is_object.any():
            layout |= {
                "views": Packing.of_mask(mask & ~is_object, device),
                "objects": Packing.of_mask(is_object, device),
                "object_features": Ragged(panoramas.object_features, 1),
                "object_rows": Ragged((is_object.cumsum().reshape(mask.shape) - 1) * is_object),
            }
        linear = isinstance(contrast, nn.Linear) and is_plain(contrast) and is_plain(self.view_projection)
        project = partial(self._project_at_once if linear and self.layout == "sectors" else self._project, contrast)
        found = run_network((self, contrast), partial(self._encode, project), [layout], device)
        return found["tokens"][: len(mask), : mask.shape[1]]

    def _project(self, contrast: nn.Module, features: Tensor, rows: Tensor) -> Tensor:
        """Project the rows of ``features`` that each token shows, ``[tokens, 1 or 3]``, after ``contrast``."""
        return self.view_projection(contrast(features).index_select(0, rows.flatten()).view(len(rows), -1))

    def _project_at_once(self, contrast: Any, features: Tensor, rows: Tensor) -> Tensor:
        """Two linear layers in a row are one. For sectors, multiplying their weights first halves the arithmetic."""
        linear: Any
        linear, norm = self.view_projection
        weight = linear.weight.view(linear.out_features, len(BESIDE), -1).transpose(0, 1).flatten(0, 1)
        shares = functional.linear(with_rounded_count(features), weight @ contrast.weight, weight @ contrast.bias)
        own = rows * len(BESIDE) + torch.arange(len(BESIDE), device=rows.device)
        left, ahead, right = shares.view(-1, linear.out_features).index_select(0, own.T.flatten()).chunk(len(BESIDE))
        return norm(linear.bias + left + ahead + right)

    def _encode(self, project: Callable[[Tensor, Tensor], Tensor], given: Inputs) -> dict[str, Tensor]:
        packing, features = given["packing"], given["view_features"]
        features = features.to(autocast_dtype(features.device) or features.dtype)  # so that dropout has less to do
        rows = (given["views"] if "objects" in given else packing).pack(given["view_rows"])
        tokens = project(self.feature_dropout(features).flatten(0, 1), rows)
        if "objects" in given:
            objects = given["objects"]
            features = self.feature_dropout(given["object_features"]).index_select(
                0, objects.pack(given["object_rows"])
            )
            projected = (self.object_projection or self.view_projection)(features)
            tokens = packing.pack(given["views"].pad(tokens) + objects.pad(projected))
        kinds = (self.kinds.weight + self.modality).index_select(0, packing.pack(given["kinds"]))
        tokens = tokens + self.location(packing.pack(given["locations"])) + kinds
        return {"tokens": packing.pad(self.encoder(self.dropout(self.norm(tokens)), packing))}
