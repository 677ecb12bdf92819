"""The names that DUET, ScaleVLN, LXMERT and BERT give to the follower's weights."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from vlnkit.errors import InputError, some

State = dict[str, Tensor]

PREFIXES = re.compile(r"^(?:(?:module|vln_bert|bert|lxmert)\.)*")
KINDS = "embeddings.token_type_embeddings.weight"
FUSED = {"query_key_value": ("query", "key", "value"), "key_value": ("key", "value")}
# Applied in turn. A name that ends in "<part>" is one of several that make up a fused layer.
RENAMES = [
    (r"\.gamma$", ".weight"),
    (r"\.beta$", ".bias"),
    (r"^embeddings\.(word|position)_embeddings", r"text_encoder.\1s"),
    (r"^embeddings\.LayerNorm", "text_encoder.norm"),
    (r"^(?:lang_)?encoder\.layer\.", "text_encoder.encoder.layers."),
    (r"^img_embeddings\.", "view_encoder."),
    (r"\.img_linear", ".view_projection.0"),
    (r"\.img_layer_norm", ".view_projection.1"),
    (r"\.obj_linear", ".object_projection.0"),
    (r"\.obj_layer_norm", ".object_projection.1"),
    (r"\.loc_linear", ".location.0"),
    (r"\.loc_layer_norm", ".location.1"),
    (r"\.nav_type_embedding", ".kinds"),
    (r"\.layer_norm", ".norm"),
    (r"\.pano_encoder", ".encoder"),
    (r"\.self_attn\.in_proj_", ".attention.query_key_value."),
    (r"\.self_attn\.out_proj", ".attention.out"),
    (r"\.norm1", ".attention.norm"),
    (r"\.linear1", ".feed_forward.up"),
    (r"\.linear2", ".feed_forward.out"),
    (r"\.norm2", ".feed_forward.norm"),
    (r"^global_encoder\.", "policy.map_branch."),
    (r"^local_encoder\.", "policy.local_branch."),
    (r"\.(?:gmap|vp)_pos_embeddings", ".position"),
    (r"\.gmap_step_embeddings", ".visit"),
    (r"\.sprel_linear", ".distance_bias"),
    (r"^policy\.(\w+)\.encoder\.x_layers\.(\d+)\.lang_", r"masked_words.layers.\1.\2."),
    (r"\.encoder\.x_layers\.(\d+)\.visual_attention\.", r".cross.\1."),
    (r"\.encoder\.x_layers\.(\d+)\.visn_", r".layers.\1."),
    (r"\.att\.query", ".query"),
    (r"\.att\.(key|value)\.(\w+)", r".key_value.\2<\1>"),
    (r"(\.cross\.\d+|\.attention|\.self_att)\.output\.dense", r"\1.out"),
    (r"(\.cross\.\d+|\.attention|\.self_att)\.output\.LayerNorm", r"\1.norm"),
    (r"\.self_att\.", ".attention."),
    (r"\.self\.(query|key|value)\.(\w+)", r".query_key_value.\2<\1>"),
    (r"\.inter(?:mediate)?\.dense", ".feed_forward.up"),
    (r"\.output\.dense", ".feed_forward.out"),
    (r"\.output\.LayerNorm", ".feed_forward.norm"),
    (r"^global_sap_head\.net", "policy.map_branch.head"),
    (r"^local_sap_head\.net", "policy.local_branch.head"),
    (r"^sap_fuse_linear\.net", "policy.fusion"),
    (r"^og_head\.net", "policy.object_head"),
    (r"^(?:mlm_head|cls)\.predictions\.transform\.dense", "masked_words.transform.0"),
    (r"^(?:mlm_head|cls)\.predictions\.transform\.LayerNorm", "masked_words.transform.2"),
    (r"^(?:mlm_head|cls)\.predictions\.bias", "masked_words.bias"),
    (r"^image_classifier\.net", "masked_regions.view_head"),
    (r"^obj_classifier\.net", "masked_regions.object_head"),
]
UNUSED = re.compile(r"position_ids$|predictions\.decoder\.")  # a constant, and a copy of the word embeddings


def flat_state(checkpoint: Mapping[str, Any]) -> State:
    """Give a file's tensors, without the wrappers and prefixes that depend on how it was saved."""
    for wrapper in ("vln_bert", "state_dict"):
        if isinstance(checkpoint.get(wrapper), Mapping):
            checkpoint = checkpoint[wrapper]
    return {PREFIXES.sub("", str(key)): value for key, value in checkpoint.items() if isinstance(value, Tensor)}


def duet_state(checkpoint: Mapping[str, Any]) -> State:
    """Give the tensors of a DUET checkpoint, and none for any other file."""
    state = flat_state(checkpoint)
    return state if any(key.startswith("global_encoder.") for key in state) else {}


def convert(state: State, source: object) -> State:
    """Give the tensors under vlnkit's names. Names that mean nothing to vlnkit stay as they are."""
    converted: State = {}
    parts: dict[str, State] = defaultdict(dict)
    for key, tensor in state.items():
        if key == KINDS:
            converted["text_encoder.modality"], converted["view_encoder.modality"] = tensor[0], tensor[-1]
        elif not UNUSED.search(key):
            for pattern, replacement in RENAMES:
                key = re.sub(pattern, replacement, key)
            name, _, part = key.removesuffix(">").partition("<")
            (parts[name] if part else converted)[part or name] = tensor
    for name, found in parts.items():
        needed = FUSED[name.split(".")[-2]]
        if lacking := [part for part in needed if part not in found]:
            raise InputError(f"{source} lacks the {some(lacking)} part of {name}. The file is incomplete.")
        converted[name] = torch.cat([found[part] for part in needed])
    return converted


def duet_settings(checkpoint: Mapping[str, Any], source: object) -> dict[str, Any]:
    """Read a follower's sizes off a DUET checkpoint. The number of heads leaves no trace in it."""
    state = duet_state(checkpoint)
    if not state:
        raise InputError(f"{source} is not a DUET checkpoint: it has no global_encoder among {some(checkpoint)}.")

    def shape(key: str) -> torch.Size:
        if key not in state:
            raise InputError(f"{source} lacks {key}. The file is incomplete.")
        return state[key].shape

    def layers(prefix: str) -> int:
        return len({key.removeprefix(prefix).split(".")[0] for key in state if key.startswith(prefix)})

    vocab_size, hidden_size = shape("embeddings.word_embeddings.weight")
    feature_size = shape("img_embeddings.img_linear.weight")[1]
    object_size = feature_size if any(key.startswith("og_head.") for key in state) else 0
    if "img_embeddings.obj_linear.weight" in state:
        object_size = shape("img_embeddings.obj_linear.weight")[1]
    return {
        "feature_size": feature_size,
        "object_feature_size": object_size,
        "hidden_size": hidden_size,
        "feed_forward_size": shape("global_encoder.encoder.x_layers.0.visn_inter.dense.weight")[0],
        "text_layers": layers("lang_encoder.layer."),
        "panorama_layers": layers("img_embeddings.pano_encoder.layers."),
        "map_layers": layers("global_encoder.encoder.x_layers."),
        "local_layers": layers("local_encoder.encoder.x_layers."),
        "vocab_size": vocab_size,
        "text_positions": shape("embeddings.position_embeddings.weight")[0],
        "step_embeddings": shape("global_encoder.gmap_step_embeddings.weight")[0],
    }
