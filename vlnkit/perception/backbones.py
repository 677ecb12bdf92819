"""Image backbones from timm and transformers, each with its own preprocessing."""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torchvision import transforms
from torchvision.transforms import v2

from vlnkit.errors import InputError
from vlnkit.perception.presets import BackboneChoice, portable_name
from vlnkit.utils.hugging_face import load_incomplete, load_model, load_pretrained
from vlnkit.utils.precision import fastest_autocast
from vlnkit.utils.reading import read_json

# What an image processor does to pixels. Its other settings come and go with the version of transformers.
PROCESSING = ("size", "crop_size", "crop_pct", "resample", "rescale_factor", "image_mean", "image_std")
PROCESSING_STEPS = ("do_resize", "do_center_crop", "do_rescale", "do_normalize")


class Backbone:
    """Turns images into features.

    Attributes:
        source: All that decides the features, for a store to record.
    """

    def __init__(
        self, choice: BackboneChoice, model: nn.Module, preprocessing: dict[str, Any], device: torch.device
    ) -> None:
        self.name, self.output = choice.name, choice.output
        self.source = {
            "input": "images",
            "backbone": portable_name(choice.name),
            "weights": _exact_digest(model),
            "output": choice.output,
            "preprocessing": preprocessing,
        }
        self.model: Any = model.eval().to(device)

    def prepare(self, images: Tensor) -> Any:
        """Resize and normalise uint8 images ``[n, 3, height, width]``."""
        raise NotImplementedError

    def forward(self, prepared: Any) -> Tensor:
        """Run the bare model, giving ``[n, width]``."""
        raise NotImplementedError

    @torch.inference_mode()
    def embed(self, images: Tensor, batch_size: int = 36, half: bool = False) -> np.ndarray:
        """Give the float32 features of uint8 images, computed in 16 bits if ``half`` and that is faster."""
        features = []
        for batch in images.split(batch_size):
            prepared = self.prepare(batch)
            with fastest_autocast(images.device, half):
                features.append(self.forward(prepared).float())
        rows = torch.cat(features).cpu().numpy()
        if not np.isfinite(rows).all():
            raise InputError(f"{self.name} gave NaN or infinity. Run it without --half, or check its weights.")
        return rows


class TimmBackbone(Backbone):
    """A timm model. Its features are what its classifier reads."""

    def __init__(self, choice: BackboneChoice, address: str, device: torch.device) -> None:
        import timm

        try:
            model = timm.create_model(address, pretrained=True)
        except (OSError, RuntimeError, ValueError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise InputError(f"Cannot load {choice.name}: {cause}\nCheck the name and your connection.") from error
        if choice.output == "projected" or (choice.output == "logits" and not model.num_classes):
            raise InputError(f"{choice.name} has no {choice.output} output. Use --output pooled.")
        config = timm.data.resolve_model_data_config(model)
        super().__init__(choice, model, config, device)
        self.resize = timm.data.create_transform(**config, normalize=False)
        if isinstance(first := self.resize.transforms[0], transforms.Resize):
            # The newer class resizes bytes as Pillow does, and many times faster than by way of floats.
            self.resize.transforms[0] = v2.Resize(first.size, first.interpolation)
        self.mean, self.std = (255 * torch.tensor(config[key], device=device)[:, None, None] for key in ("mean", "std"))

    def prepare(self, images: Tensor) -> Tensor:
        return self.resize(images).float().sub_(self.mean).div_(self.std)

    def forward(self, prepared: Tensor) -> Tensor:
        states = self.model.forward_features(prepared)
        pooled = self.model.forward_head(states, pre_logits=True)
        return torch.cat([pooled, self.model.forward_head(states)], dim=1) if self.output == "logits" else pooled


class TransformersBackbone(Backbone):
    """A transformers model: a classifier, the image half of a dual encoder such as CLIP, or a bare encoder."""

    def __init__(self, choice: BackboneChoice, device: torch.device) -> None:
        from transformers import AutoConfig, AutoImageProcessor, AutoModel, AutoModelForImageClassification

        config = load_pretrained(AutoConfig, choice.name)
        self.processor = load_pretrained(AutoImageProcessor, choice.name)
        self.classifies = any("ForImageClassification" in name for name in config.architectures or ())
        if self.classifies:
            model = load_model(AutoModelForImageClassification, choice.name, unused=(), dtype=torch.float32)
        else:
            if hasattr(config, "mask_ratio"):
                config.mask_ratio = 0.0  # or a masked autoencoder hides random patches
            model, lacks_pooler = load_incomplete(AutoModel, choice.name, config=config, dtype=torch.float32)
            if lacks_pooler:
                model.pooler = None  # it would be random
        offered = {"pooled": True, "projected": hasattr(model, "get_image_features"), "logits": self.classifies}
        if not offered[choice.output]:
            raise InputError(f"{choice.name} has no {choice.output} output. Use --output pooled.")
        super().__init__(choice, model, processing(self.processor), device)

    def prepare(self, images: Tensor) -> Any:
        return self.processor(images, return_tensors="pt", input_data_format="channels_first").to(images.device)

    def forward(self, prepared: Any) -> Tensor:
        if self.output == "projected":
            return self.model.get_image_features(**prepared).pooler_output
        if self.classifies:
            return self._classify(prepared)
        encoded = getattr(self.model, "vision_model", self.model)(**prepared)
        if (pooled := encoded.get("pooler_output")) is not None:
            return pooled.flatten(1)
        states = encoded.last_hidden_state
        if states.ndim == 4:
            return states.mean(dim=(2, 3))
        has_class_token = any(name.endswith("cls_token") for name, _ in self.model.named_parameters())
        return states[:, 0] if has_class_token else states.mean(dim=1)

    def _classify(self, prepared: Any) -> Tensor:
        """Give what the last linear layer reads. A classifier's files seldom hold the bare encoder's pooler."""
        head = [module for module in self.model.modules() if isinstance(module, nn.Linear)][-1]
        read: list[Tensor] = []
        with head.register_forward_pre_hook(lambda _, inputs: read.extend(inputs)):
            logits = self.model(**prepared).logits
        return torch.cat([*read, logits], dim=1) if self.output == "logits" else read[0]


def load_backbone(choice: BackboneChoice, device: torch.device) -> Backbone:
    """Load a timm model by its name or from its folder, or else a transformers model."""
    import timm

    name, config = choice.name.removeprefix("hf-hub:"), Path(choice.name, "config.json")
    if config.is_file():
        if "pretrained_cfg" in read_json(config, dict[str, Any], "model configuration"):
            return TimmBackbone(choice, f"local-dir:{name}", device)
    elif timm.is_model(short := name.removeprefix("timm/")):
        return TimmBackbone(BackboneChoice(short, choice.output), short, device)
    elif name != choice.name:
        return TimmBackbone(choice, choice.name, device)
    return TransformersBackbone(choice, device)


def processing(processor: Any) -> dict[str, Any]:
    """Say what an image processor of transformers does."""
    settings = processor.to_dict()
    return {key: settings[key] for key in PROCESSING_STEPS + PROCESSING if settings.get(key) not in (None, False)}


def _exact_digest(model: nn.Module) -> str:
    """Tell apart the weights that have gone by one name. Stored files hold this value, so it must not change."""
    digests = (hashlib.sha256(weight.detach().contiguous().numpy().data).digest() for weight in model.parameters())
    return hashlib.sha256(b"".join(sorted(digests))).hexdigest()[:16]
