"""First weights for view features that the text encoder itself embedded, as it does captions."""

import torch
from torch import nn

from vlnkit.agent.network.layers import CrossAttention
from vlnkit.agent.network.panorama_encoder import ViewEncoder
from vlnkit.agent.text import PretrainedTextEncoder

SECTOR_SHARES = (0.24, 0.6, 0.24)  # left, ahead and right


@torch.no_grad()
def align_with_text(text_encoder: nn.Module, view_encoder: nn.Module, policy: nn.Module) -> bool:
    """Project views as words are projected, and start keys as queries, so that a view attends to the words it shows.

    Other encoders than vlnkit's, and features of another width than the words', keep their usual first weights.
    Returns whether the weights were aligned.
    """
    if not (isinstance(text_encoder, PretrainedTextEncoder) and isinstance(view_encoder, ViewEncoder)):
        return False
    words, views = (part.get_parameter("0.weight") for part in (text_encoder.projection, view_encoder.view_projection))
    shares = SECTOR_SHARES if view_encoder.layout == "sectors" else (1.0,)
    if views.shape[1] != len(shares) * words.shape[1]:
        return False
    views.copy_(torch.cat([share * words for share in shares], dim=1))
    for cross in policy.modules():
        if isinstance(cross, CrossAttention):
            cross.key_value.weight[: len(words)] = cross.query.weight
    return True
