from dataclasses import replace

import pytest
import torch

from vlnkit import InstructionGAN, REVERIEDataModule
from vlnkit.demo import write_tiny_llama


@pytest.fixture(scope="session")
def other_llama(tmp_path_factory):
    """A Llama with another width and another vocabulary than ``tiny_llama``'s."""
    texts = ["Climb the stairs, then go to the kitchen and bring me the kettle from the room on the left."]
    return write_tiny_llama(tmp_path_factory.mktemp("other"), texts, hidden_size=128, layers=1, seed=1)


@pytest.fixture(scope="session")
def make_gan(tiny_llama, other_llama):
    """Build a small, seeded speaker. ``stirred`` moves its adapters off 0, as training would."""

    def make(stirred=True, cls=InstructionGAN, **settings):
        torch.manual_seed(0)
        steps = {"generator_steps": 2, "discriminator_steps": 2, "adversarial_steps": 2}
        sizes = {"feature_size": 16, "max_tokens": 12}
        if settings.get("lora_rank") != 0:
            sizes |= {"lora_rank": 4, "lora_alpha": 8.0}
        bases = {"generator": tiny_llama, "discriminator": other_llama, "quantization": None, "base_dtype": "float32"}
        gan = cls(**steps | sizes | bases | settings)
        if stirred:
            gan.require_discriminator()
            for name, weight in gan.named_parameters():
                if "lora_B" in name:
                    torch.nn.init.normal_(weight, std=0.05)
        return gan

    return make


@pytest.fixture(scope="session")
def make_data(demo_root):
    def make(cls=REVERIEDataModule, **settings):
        files = {"view_features": "views.hdf5", "feature_size": 16, "object_lists": "object_lists.json"}
        return cls(demo_root, **files | {"batch_size": 4, "predict_split": "val_unseen"} | settings)

    return make


@pytest.fixture(scope="session")
def batch(make_data):
    """Five training episodes, each of another item, with paths of unequal length."""
    whole = make_data().batch("train")[:35:7]
    items = [replace(item, path=item.path[row % 2 :]) for row, item in enumerate(whole.items)]
    return replace(whole, episodes=[replace(each, item=item) for each, item in zip(whole.episodes, items, strict=True)])
