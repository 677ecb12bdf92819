"""Show in TensorBoard what a module does with the same few episodes at each validation."""

import textwrap
from dataclasses import replace
from typing import Any

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import TensorBoardLogger

from vlnkit.data.batch import Batch
from vlnkit.errors import InputError
from vlnkit.training.module import VLNModule
from vlnkit.viz.figures import plot_episode
from vlnkit.world.episode import Trajectory


class LogPictures(Callback):
    """Logs a follower's walks as maps, or a speaker's instructions beside their references.

    Args:
        episodes: How many to show from each validation split, evenly spaced.
    """

    def __init__(self, episodes: int = 4) -> None:
        if episodes < 1:
            raise InputError("LogPictures needs episodes to be at least 1.")
        self.episodes = episodes

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage != "fit" or getattr(trainer, "fast_dev_run", False):
            return
        if not _boards(trainer):
            raise InputError(
                "LogPictures needs a TensorBoardLogger. Install tensorboard, and give the Trainer "
                "logger=TensorBoardLogger(DIR), or --trainer.logger TensorBoardLogger --trainer.logger.save_dir DIR."
            )
        if not (isinstance(pl_module, VLNModule) and pl_module.datamodule):
            raise InputError("LogPictures needs a vlnkit module and DataModule, from which it takes its episodes.")

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert isinstance(pl_module, VLNModule)
        data, boards = pl_module.datamodule, _boards(trainer)
        if trainer.sanity_checking or not (trainer.is_global_zero and data and boards):
            return
        for split in data.validation_splits():
            whole = data.batch(split, per_item=pl_module.data_needs.describes_items)
            batch = replace(whole, episodes=whole.episodes[:: max(len(whole) // self.episodes, 1)][: self.episodes])
            with trainer.precision_plugin.val_step_context():
                predictions = pl_module.predict_step(batch, 0)
            log = _log_instructions if pl_module.data_needs.describes_items else _log_walks
            for board in boards:
                log(board.experiment, batch, predictions, trainer.global_step)


def _boards(trainer: Trainer) -> list[TensorBoardLogger]:
    return [logger for logger in trainer.loggers if isinstance(logger, TensorBoardLogger)]


def _log_walks(writer: Any, batch: Batch, walks: list[Trajectory], step: int) -> None:
    for episode, house, walk in zip(batch.episodes, batch.houses, walks, strict=True):
        writer.add_figure(f"{batch.split}/walks/{episode.instr_id}", plot_episode(episode, house, walk), step)


def _log_instructions(writer: Any, batch: Batch, descriptions: list[tuple[str, list[str]]], step: int) -> None:
    for item, (_, sentences) in zip(batch.items, descriptions, strict=True):
        parts = {"Generated": sentences, "References": item.references}
        text = "\n\n".join(f"**{name}**\n\n" + "\n\n".join(map(_verbatim, texts)) for name, texts in parts.items())
        writer.add_text(f"{batch.split}/instructions/{item.id}", text, step)


def _verbatim(text: str) -> str:
    """Make an indented block, in which TensorBoard reads no Markdown and no HTML."""
    return textwrap.indent(textwrap.fill(" ".join(text.split()), 100), " " * 4)
