"""Train a small follower and a small speaker on a generated data root, with the code of real runs."""

from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Trainer

from vlnkit.agent import WPCLAgent
from vlnkit.data import R2RDataModule
from vlnkit.demo.language_model import write_tiny_llama
from vlnkit.speaker import InstructionGAN
from vlnkit.training.module import VLNModule
from vlnkit.utils.progress import say, track
from vlnkit.utils.reading import read_text

AGENT_STEPS, FURTHER_STEPS = 240, 40


class _ShowProgress(Callback):
    """One bar for a whole run. Lightning's starts again at each epoch."""

    def __init__(self, description: str, steps: int) -> None:
        self._ticks = iter(track(range(steps), description))

    def on_train_start(self, *args: Any) -> None:
        next(self._ticks)

    def on_train_batch_end(self, *args: Any, **kwargs: Any) -> None:
        next(self._ticks, None)


def follower_settings(data: R2RDataModule) -> dict[str, Any]:
    """Give a small follower's arguments for a generated root. The contrastive loss is on, at the paper's weight."""
    tokenizer = data.files.path / "tokenizer"
    return {
        "feature_size": data.scenes.feature_size,
        "tokenizer": str(tokenizer),
        "vocab_size": len(read_text(tokenizer / "vocab.txt").split()),
        "hidden_size": 64,
        "num_heads": 4,
        "feed_forward_size": 128,
        "text_layers": 1,
        "panorama_layers": 0,
        "map_layers": 2,
        "local_layers": 0,
        "norm_first": True,
        "view_layout": "sectors",
        "route_nodes": True,
        "step_limit": 8,
        "dropout": 0.0,
        "feature_dropout": 0.0,
        "history_views": "level",
        "learning_rate": 3e-3,
        "betas": (0.9, 0.98),
        "warmup_steps": 20,
        "schedule": "linear",
    }


def build_agent(data: R2RDataModule, seed: int) -> WPCLAgent:
    """Make that follower, with random weights."""
    torch.manual_seed(seed)
    return WPCLAgent(**follower_settings(data))


def reload_agent(checkpoint: Path) -> WPCLAgent:
    """Load the follower to train it further, at a lower rate."""
    return WPCLAgent.load_from_checkpoint(checkpoint, learning_rate=1e-3, warmup_steps=5)


def build_speaker(data: R2RDataModule, base: Path, seed: int) -> InstructionGAN:
    """Make a speaker on a random Llama, saved to ``base``. It knows no language, so all its weights train."""
    texts = [text for item in data.items(data.train_split) for text in item.references]
    write_tiny_llama(base, texts, heads=4, seed=seed)
    torch.manual_seed(seed)
    return InstructionGAN(
        str(base),
        str(base),
        feature_size=data.scenes.feature_size,
        quantization=None,
        lora_rank=0,
        gradient_checkpointing=False,
        turns=True,
        goal_panorama=True,
        most_objects=3,
        max_tokens=48,
        generator_steps=500,
        discriminator_steps=20,
        adversarial_steps=20,
        generator_lr=3e-3,
        discriminator_lr=1e-3,
        warmup=0.05,
        decay=True,
        adversarial_lr_factor=0.02,
        likelihood_weight=1.0,
    )


def train(module: VLNModule, data: R2RDataModule, steps: int, what: str) -> None:
    """Train for a fixed number of steps. Nothing is selected on the validation splits."""
    say(f"Training {what}")
    progress = _ShowProgress("Steps", steps)
    _trainer(max_steps=steps, limit_val_batches=0, gradient_clip_val=1.0, callbacks=[progress]).fit(module, data)


def validate(module: VLNModule, data: R2RDataModule) -> dict[str, dict[str, float]]:
    """Give each validation split's scores."""
    _trainer().validate(module, data, verbose=False)
    return dict(module.latest_scores)


def predict(module: VLNModule, data: R2RDataModule, out: Path) -> list[Any]:
    """Give the module's predictions, and write them as ``vlnkit predict`` does."""
    module.records_decisions = True  # for the report
    predictions = [prediction for batch in _trainer().predict(module, data) or [] for prediction in batch]
    module.write_predictions(out, predictions, data)
    return predictions


def _trainer(**options: Any) -> Trainer:
    quiet: dict[str, Any] = dict.fromkeys(
        ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False
    )
    return Trainer(accelerator="cpu", devices=1, **quiet, **options)
