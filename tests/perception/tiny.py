"""Small models with random weights, of the presets' classes, saved with their processors."""

import timm
import torch
import transformers as hf
from safetensors.torch import load_file, save_file
from timm.models._hub import save_for_hf

from vlnkit.demo import write_tiny_llama
from vlnkit.perception.detectors import UNUSED_WEIGHTS
from vlnkit.perception.image_text import PROMPT

LAYERS = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
VISION = LAYERS | {"image_size": 32, "patch_size": 16}
SQUARE = {"height": 32, "width": 32}
CLIP_SIZES = {"size": {"shortest_edge": 32}, "crop_size": SQUARE}
LABELS = dict(enumerate(["chair", "door, double door", "N/A", "wall", "potted plants"]))


def _save(folder, model, processor):
    model.save_pretrained(folder)
    processor.save_pretrained(folder)


def _timm(folder, name, **sizes):
    model = timm.create_model(name, **sizes)
    model.pretrained_cfg["input_size"] = (3, 32, 32)
    save_for_hf(model, folder, model_args=sizes, safe_serialization=True)


def resnet(folder):
    _timm(folder, "resnet152.tv_in1k", layers=[1, 1, 1, 1], channels=[4, 4, 4, 8])


def vit(folder):
    _timm(folder, "vit_base_patch16_224.orig_in21k_ft_in1k", img_size=32, embed_dim=24, depth=1, num_heads=2)


def clip(folder):
    config = hf.CLIPConfig(text_config=LAYERS, vision_config=VISION, projection_dim=8)
    _save(folder, hf.CLIPModel(config), hf.CLIPImageProcessor(**CLIP_SIZES))


def classifier(folder):
    model = hf.ViTForImageClassification(hf.ViTConfig(**VISION, num_labels=5))
    _save(folder, model, hf.ViTImageProcessor(size=SQUARE))


def encoder(folder):
    _save(folder, hf.ViTModel(hf.ViTConfig(**VISION), add_pooling_layer=False), hf.ViTImageProcessor(size=SQUARE))


def _pyramid(**settings):
    return hf.ResNetConfig(embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4, **settings)


def detr(folder):
    layers = {
        f"{part}_{name}": size for part in ("encoder", "decoder") for name, size in [("layers", 1), ("ffn_dim", 8)]
    }
    config = hf.DetrConfig(
        backbone_config=_pyramid(out_features=["stage4"]),
        d_model=16,
        num_queries=4,
        id2label=LABELS,
        init_std=1.0,
        **layers,
    )
    processor = hf.DetrImageProcessor(size={"shortest_edge": 48, "longest_edge": 64})
    _save(folder, hf.DetrForObjectDetection(config), processor)


def mask2former(folder):
    stages = [f"stage{number}" for number in (1, 2, 3, 4)]
    swin = hf.SwinConfig(embed_dim=8, depths=[1] * 4, num_heads=[1] * 4, window_size=2, out_features=stages)
    sizes = dict.fromkeys(["feature_size", "mask_feature_size", "hidden_dim", "dim_feedforward"], 32)
    config = hf.Mask2FormerConfig(
        backbone_config=swin, encoder_layers=1, decoder_layers=2, num_queries=4, id2label=LABELS, **sizes
    )
    processor = hf.Mask2FormerImageProcessor(size={"height": 64, "width": 64})
    _save(folder, hf.Mask2FormerForUniversalSegmentation(config), processor)
    weights = load_file(folder / "model.safetensors")
    used = {key: tensor for key, tensor in weights.items() if not key.startswith(UNUSED_WEIGHTS)}
    assert len(used) < len(weights)
    save_file(used, folder / "model.safetensors", {"format": "pt"})  # older files have no such layer


def _tokenizer(folder, *special):
    tokenizer = hf.AutoTokenizer.from_pretrained(write_tiny_llama(folder / "text", [PROMPT]))
    tokenizer.add_special_tokens({"pad_token": "<pad>", "extra_special_tokens": ["<image>", *special]})
    ids = {f"{name}_token_id": getattr(tokenizer, f"{name}_token_id") for name in ("bos", "eos", "pad")}
    return tokenizer, LAYERS | ids | {"vocab_size": len(tokenizer), "initializer_range": 0.2}


def _llava(folder, kind, image_processor, **settings):
    tokenizer, text = _tokenizer(folder)
    config = getattr(hf, f"{kind}Config")(
        vision_config=hf.CLIPVisionConfig(**VISION),
        text_config=hf.LlamaConfig(**text),
        image_token_index=tokenizer.convert_tokens_to_ids("<image>"),
        vision_feature_layer=-1,
        **settings,
    )
    patches = {"patch_size": 16, "vision_feature_select_strategy": "default", "num_additional_image_tokens": 1}
    processor = getattr(hf, f"{kind}Processor")(image_processor(**CLIP_SIZES, **settings), tokenizer, **patches)
    _save(folder, getattr(hf, f"{kind}ForConditionalGeneration")(config), processor)


def llava(folder):
    _llava(folder, "Llava", hf.CLIPImageProcessor)


def llava_next(folder):
    _llava(folder, "LlavaNext", hf.LlavaNextImageProcessor, image_grid_pinpoints=[[32, 64], [64, 64]])


def blip2(folder):
    tokenizer, text = _tokenizer(folder)
    config = hf.Blip2Config(
        vision_config=VISION | {"initializer_range": 0.2},
        qformer_config=LAYERS | {"initializer_range": 0.2},
        text_config=hf.OPTConfig(**text, ffn_dim=64, init_std=0.2).to_dict(),
        num_query_tokens=2,
        initializer_range=0.2,
        image_token_index=tokenizer.convert_tokens_to_ids("<image>"),
    )
    processor = hf.Blip2Processor(hf.BlipImageProcessor(size=SQUARE), tokenizer, num_query_tokens=2)
    _save(folder, hf.Blip2ForConditionalGeneration(config), processor)


def idefics(folder):
    tokenizer, text = _tokenizer(folder, "<fake_token_around_image>", "<end_of_utterance>")
    vision = {key.replace("hidden_size", "embed_dim"): size for key, size in VISION.items()}
    sizes = text | {"vocab_size": len(tokenizer) - 3, "additional_vocab_size": 3}
    config = hf.IdeficsConfig(**sizes, vision_config=vision, alpha_initializer="ones")
    processor = hf.IdeficsProcessor(hf.IdeficsImageProcessor(image_size=32), tokenizer)
    _save(folder, hf.IdeficsForVisionText2Text(config), processor)


def build(name, folder):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        globals()[name](folder)
    return folder
