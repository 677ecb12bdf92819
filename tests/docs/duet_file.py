"""A fine-tuned R2R checkpoint in DUET's layout, with random weights, one head and one layer of each kind."""

import torch

WIDTH, FEATURES = 64, 768
SQUARE, NORM = (WIDTH, WIDTH), (WIDTH,)


def attention(name, inner):
    projections = {f"{name}.{inner}.{part}": SQUARE for part in ("query", "key", "value")}
    return projections | {f"{name}.output.dense": SQUARE, f"{name}.output.LayerNorm": NORM}


def feed_forward(up, down):
    return {f"{up}.dense": SQUARE, f"{down}.dense": SQUARE, f"{down}.LayerNorm": NORM}


def write_duet_checkpoint(path, words):
    text, image = "lang_encoder.layer.0", "img_embeddings"
    layers = {"embeddings.LayerNorm": NORM, "global_encoder.sprel_linear": (1, 1)}
    layers |= attention(f"{text}.attention", "self") | feed_forward(f"{text}.intermediate", f"{text}.output")
    layers |= {f"{image}.img_linear": (WIDTH, FEATURES), f"{image}.loc_linear": (WIDTH, 7)}
    layers |= {f"{image}.{kind}layer_norm": NORM for kind in ("img_", "loc_", "")}
    for branch, position, size in (("global", "gmap", 7), ("local", "vp", 14)):
        layer, position = f"{branch}_encoder.encoder.x_layers.0", f"{branch}_encoder.{position}_pos_embeddings"
        layers |= attention(f"{layer}.visn_self_att", "self") | attention(f"{layer}.visual_attention", "att")
        layers |= feed_forward(f"{layer}.visn_inter", f"{layer}.visn_output")
        layers |= {f"{position}.0": (WIDTH, size), f"{position}.1": NORM}
    for head, inputs in (("global_sap_head", WIDTH), ("local_sap_head", WIDTH), ("sap_fuse_linear", 2 * WIDTH)):
        layers |= {f"{head}.net.0": (WIDTH, inputs), f"{head}.net.2": NORM, f"{head}.net.3": (1, WIDTH)}

    shapes = {f"{name}.weight": shape for name, shape in layers.items()}
    shapes |= {f"{name}.bias": shape[:1] for name, shape in layers.items()}
    rows = {"embeddings.word_embeddings": words, "embeddings.position_embeddings": 512}
    rows |= {"embeddings.token_type_embeddings": 2, f"{image}.nav_type_embedding": 3}
    rows |= {"global_encoder.gmap_step_embeddings": 100}
    shapes |= {f"{name}.weight": (count, WIDTH) for name, count in rows.items()}
    state = {name: 0.1 * torch.randn(shape) for name, shape in shapes.items()}
    panorama_layer = torch.nn.TransformerEncoderLayer(WIDTH, 1, WIDTH)
    panorama = torch.nn.TransformerEncoder(panorama_layer, 1, torch.nn.LayerNorm(WIDTH), enable_nested_tensor=False)
    state |= panorama.state_dict(prefix=f"{image}.pano_encoder.")
    torch.save({"vln_bert": {"state_dict": {f"vln_bert.{name}": value for name, value in state.items()}}}, path)
