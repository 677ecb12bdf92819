"""The panorama encoder."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from vlnkit.agent.layers import Dropout, Encoder, LayerShape, initialise
from vlnkit.agent.packing import Packing, to_tensor
from vlnkit.agent.panoramas import OBJECT, Layout, Panoramas
from vlnkit.world.geometry import COLUMNS, ROWS

LOCATION_SIZE = 7
BESIDE = np.array([-1, 0, 1])  # a sector's token also shows the sectors to its left and right


class ViewEncoder(nn.Module):
    """Embeds a panorama's views and objects with their directions, and lets them attend to one another."""

    def __init__(
        self, shape: LayerShape, layers: int, layout: Layout, view_size: int, object_size: int, feature_dropout: float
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

    def forward(self, panoramas: Panoramas, contrast: nn.Module) -> Tensor:
        """Give every token's embedding, ``[D, L, H]``. The views pass through ``contrast`` first."""
        device, mask = panoramas.device, panoramas.mask
        is_object = panoramas.kinds[mask] == OBJECT
        tokens = self.view_projection(self._view_tokens(panoramas, contrast))
        if is_object.any():
            objects = (self.object_projection or self.view_projection)(self.feature_dropout(panoramas.object_features))
            places = np.argsort(is_object, kind="stable")
            tokens = Packing(places, (1, len(places)), device).pad(torch.cat([tokens, objects]))[0]
        kinds = (self.kinds.weight + self.modality).index_select(0, to_tensor(panoramas.kinds[mask], device))
        tokens = tokens + self.location(to_tensor(panoramas.locations[mask], device)) + kinds
        return panoramas.packing.pad(self.encoder(self.dropout(self.norm(tokens)), panoramas.packing))

    def _view_tokens(self, panoramas: Panoramas, contrast: nn.Module) -> Tensor:
        shows_view = panoramas.mask & (panoramas.kinds != OBJECT)
        features, sources = panoramas.view_features, panoramas.sources[shows_view][:, None]
        if self.layout == "sectors":
            features, sources = features.unflatten(1, (ROWS, COLUMNS)).mean(dim=1), (sources + BESIDE) % COLUMNS
        rows = shows_view.nonzero()[0][:, None] * features.shape[1] + sources
        features = contrast(self.feature_dropout(features).flatten(0, 1))
        return features.index_select(0, to_tensor(rows.ravel(), panoramas.device)).view(len(rows), -1)
